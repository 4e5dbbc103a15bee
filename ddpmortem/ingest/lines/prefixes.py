"""Splits a line into what launchers, collectors and loggers put in front of it, and the message."""

import re
from functools import lru_cache

from msgspec.structs import replace

from ddpmortem.facts.events import LARGEST_NODE, NOBODY, Line, LineSource
from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.inputs.wrappers.known_prefixes import KNOWN_PREFIX

_ESCAPE = lazy_regex(r"\x1b(?:\[[0-9;?]*[ -/]*[@-~]|\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)|[()][A-Z0-9])|\^\[\[[0-9;]*m")
_LOGGER = (
    r"\[[IWEF](?:\d{3,4} [\d:.]{8,18})? [\w./-]{1,200}:\d{1,6}\] ?"
    r"|[VIWECF]\d{4} [\d:.]{8,15} {1,8}\d{1,20} [^\s\]]{1,300}:\d{1,6}\] ?"
)
_NCCL = r"(?P<host>[\w.-]{1,80}):(?P<pid>\d{1,9}):\d{1,9} \[\d{1,3}\] "
_RECORD = lazy_regex(rf"{_LOGGER}|(?:\[[\d: .-]{{8,30}}\] )?{_NCCL}")
_NCCL_ANYWHERE = lazy_regex(rf"(?<![\w.-]){_NCCL}")
# Where another process began to write in the middle of a line.
_FUSED = lazy_regex(
    r"\[(?:rank|default)\d{1,12}\]:|\[[IWEF](?:\d{3,4} [\d:.]{8,18})? \w{1,60}\.[ch]pp:\d"
    r"|(?<![\d:])[WE]\d{4} \d\d:\d\d:\d\d\.|(?:WARNING|ERROR):torch\.distributed|slurmstepd[:-]|srun: "
    r"|\[\d{1,9},\d{1,7}\]<std(?:out|err)>|(?<=\d)\d{4}-\d\d-\d\d[T ]\d\d:\d\d:"
)
# A year that is glued to a number would pass for more of its digits.
_GLUED_DATE = lazy_regex(r"-(?<=\d{5}-)\d\d-\d\d[T ]\d\d:\d\d:")
_BAR_END = lazy_regex(r"\d+/\d+ \[[\d:]{4,9}<[^\[\]]{1,400}\]|\dit \[[\d:]{4,9}, [^\[\]]{1,200}\]")
_TAG = lazy_regex(
    r"(?<![\w-])(?:\[GPU ?|(?<!local )(?<!Local )(?<!Process )(?<!node )(?<!from )(?:(?:global_|GLOBAL_|world_)?"
    r"(?:[Rr]ank|RANK))[ =:_#-]{0,2})"
    r"(\d{1,7})(?![\d.]\d|\w| GPU \d)"
)
_TAG_REACH = 120
_LOGGER_CHARS = 60
# The prefixes of nearly every line in a large job, ending where a logger's own start shows that no more follow.
_USUAL = lazy_regex(
    r"(?: {0,6}\d{1,7}: )?(?:\[rank\d{1,12}\]:){0,2}(?=\[[IWE]\d{3}|  what\(\)|[\w.-]{1,80}:\d+:\d+ \[)"
)


def clean(raw: bytes) -> str:
    """The line as a terminal would show it."""
    text = raw.decode("utf-8", "replace")
    if text.isprintable():
        return _ESCAPE.sub("", text) if "^[[" in text else text
    return _ESCAPE.sub("", text).replace("\0", "").replace("\ufeff", "").replace("\xa0", " ")


def split_prefix(line: str) -> tuple[LineSource, int]:
    """Who the launchers' prefixes say is speaking, and where they end."""
    if usual := _USUAL.match(line):
        return _writer_of(usual[0]), usual.end()
    return _any_prefixes(line)


@lru_cache(maxsize=1 << 16)
def _writer_of(prefixes: str) -> LineSource:
    return _any_prefixes(prefixes)[0]


def _any_prefixes(line: str) -> tuple[LineSource, int]:
    writer, end = NOBODY, 0
    while (found := KNOWN_PREFIX.match(line, end)) and found.end() > end and end < 500:
        # A second process group doubles torch's own prefix.
        is_doubled = writer.rank is not None and line.endswith("]: ", 0, end) and line.endswith(found[0], 0, end)
        end = found.end()
        if found.lastgroup is not None and not is_doubled:
            writer = _behind(writer, found[0])
    return writer, end


@lru_cache(maxsize=1 << 16)
def _behind(outer: LineSource, prefix: str) -> LineSource:
    found = KNOWN_PREFIX.match(prefix) or KNOWN_PREFIX.match(prefix + " ")
    assert found is not None
    parts = {name: value for name, value in found.groupdict().items() if value is not None}
    if rank := parts.get("rank") or parts.get("rendered_rank") or parts.get("template"):
        # With `--role rank` the tee prefix looks like torch's own; the inner one is global.
        local = outer.local if outer.local is not None or outer.rank is None else outer.rank
        return replace(outer, rank=int(rank), local=int(parts["template_local"]) if "template" in parts else local)
    if local_rank := parts.get("local") or parts.get("role_local") or parts.get("role_host_local"):
        return replace(outer, local=int(local_rank), node=parts.get("role_host", outer.node))
    if task := parts.get("task") or parts.get("mpi"):
        host, pid = parts.get("mpi_host") or parts.get("algo"), parts.get("mpi_pid")
        # A pod that runs srun or mpirun only passes on what the tasks print elsewhere.
        return replace(outer, node=None, task=int(task), host=host, pid=int(pid) if pid else None)
    if pid := parts.get("ray_pid"):
        rank = parts.get("ray_rank")
        return replace(outer, pid=int(pid), node=parts.get("ray_ip"), rank=int(rank) if rank else outer.rank)
    return replace(outer, node=next(iter(parts.values())))


def parse_line(offset: int, raw: bytes, inherited: LineSource = NOBODY) -> list[Line]:
    """Each record in a raw line, with its writer."""
    lines = []
    for lane, prefix, body in records(clean(raw), inherited):
        writer, cut, from_nccl = split_logger(body, lane)
        lines.append(Line(offset, writer if from_nccl else tagged(writer, body[cut:]), prefix + body[:cut], body[cut:]))
    return lines


def records(line: str, inherited: LineSource = NOBODY) -> list[tuple[LineSource, str, str]]:
    """The writer, prefix and rest of each record in a line, since ranks that share a stream fuse theirs."""
    found: list[tuple[LineSource, str, str]] = []
    while True:
        writer, end = split_prefix(line)
        if inherited is not NOBODY and writer.task is None and writer.node is None:
            local = inherited.local if writer.local is None else writer.local
            writer = replace(writer, node=inherited.node, task=inherited.task, local=local)
        start = _next_record(line, end) if len(found) < 64 else None
        found.append((writer, line[:end], line[end:start]))
        if start is None:
            return found
        inherited, line = writer, line[start:]


def _next_record(line: str, start: int) -> int | None:
    # These searches are slow, so each runs only where a plain test allows a match.
    if ("/s" in line or "s/it" in line) and (bar := _BAR_END.search(line, start)) and line[bar.end() :].strip():
        return bar.end()
    past_logger = start + _LOGGER_CHARS if line.startswith(("[E", "[W", "[I"), start) else start
    has_logger = line.find("pp:", past_logger) > 0 or (".py:" in line and line.find("] ", past_logger) > 0)
    has_launcher = ":torch.d" in line or "slurm" in line or "srun" in line or line.find("]<std", start) > 0
    if not (has_logger or has_launcher or line.find("]:", start) > 0 or _GLUED_DATE.search(line, start)):
        return None
    fused = _FUSED.search(line, start + 1)
    return fused.start() if fused else None


def split_logger(body: str, writer: LineSource) -> tuple[LineSource, int, bool]:
    """Adds NCCL's host and pid to the writer. Also where the logger's own start ends, and whether it is NCCL's."""
    found = _RECORD.match(body)
    if found is None and "] NCCL " in body:
        found = _NCCL_ANYWHERE.search(body, 0, 2000)
    if found is None:
        return writer, 0, False
    if found["host"] is None:
        return writer, found.end(), False
    return replace(writer, host=found["host"], pid=int(found["pid"])), found.end(), True


def tagged(writer: LineSource, text: str) -> LineSource:
    """Adds the rank that a message claims for itself, as in `[Rank 3]` or `rank=3`."""
    if is_settled(writer) or not (found := find_tag(text)):
        return writer
    return replace(writer, tag=int(found[1]))


def is_settled(writer: LineSource) -> bool:
    """Whether its prefix can only be a global rank, so that a tag would add nothing."""
    return writer.rank is not None and (writer.rank >= LARGEST_NODE or writer.local is not None)


def find_tag(text: str) -> re.Match[str] | None:
    return _TAG.search(text, 0, _TAG_REACH) if "ank" in text or "ANK" in text or "[GPU" in text else None
