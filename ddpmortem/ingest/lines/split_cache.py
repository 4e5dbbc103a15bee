"""A short way through the lines that all ranks of a large job print alike but for their numbers.

No prefix depends on which digit stands in it, so what `prefixes` finds in one such line holds for all of its shape.
"""

from functools import lru_cache

from msgspec.structs import replace

from ddpmortem.facts.events import NOBODY, LineSource
from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.ingest.lines.prefixes import clean, find_tag, is_settled, records, split_logger, split_prefix

SplitLine = tuple[LineSource, str, int, int]
"""The writer with any tag, the line, and where its prefixes and its logger's own words end."""

ZEROED_DIGITS = bytes.maketrans(b"123456789", b"000000000")
_LONGEST = 1000
_ADDRESS = lazy_regex(rb" 0x[0-9a-f]+(?= )")
_LABEL = lazy_regex(
    r"(?: {0,6}(\d+): )?(?:\[(?:default|rank(?=\d+\]:\[rank))(\d+)\]:)?(?:\[rank(\d+)\]: ?)?"
    r"(?:([\w.-]+):(\d+):\d+ \[\d+\] )?"
)


def shape_of(text: str) -> bytes:
    return text.encode(errors="replace").translate(ZEROED_DIGITS)


def split_usual(raw: bytes) -> SplitLine | None:
    """None if the line needs cleaning, holds several records or has a rarer prefix."""
    if not 0 < len(raw) <= _LONGEST:
        return None
    # NCCL's addresses differ in letters too. They stand behind all that a layout points at.
    head, mark, rest = raw.partition(b"] NCCL INFO ")
    layout = _layout_of((head + mark + _ADDRESS.sub(b" 0x", rest) if mark else raw).translate(ZEROED_DIGITS))
    if layout is None:
        return None
    start, cut, label, tag = layout
    line = raw.decode()
    writer = _writer_in(line[label])
    if tag is not None and not is_settled(writer):
        writer = replace(writer, tag=int(line[tag]))
    return writer, line, start, cut


@lru_cache(maxsize=2048)
def _layout_of(shape: bytes) -> tuple[int, int, slice, slice | None] | None:
    """The two ends, and where the writer and the tag stand."""
    line = clean(shape)
    if len(line) != len(shape) or not shape.isascii() or '", line ' in line:
        return None
    (lane, prefix, body), *fused = records(line)
    writer, cut, from_nccl = split_logger(body, lane)
    label = prefix + body[:cut] if from_nccl else _naming_part(prefix)
    if not from_nccl and "] NCCL INFO " in line:  # its shape lacks addresses that may stand before a tag
        return None
    if fused or not _LABEL.fullmatch(label) or _writer_in(label) != writer:
        return None
    message = len(prefix) + cut
    found = None if from_nccl else find_tag(line[message:])
    tag = slice(message + found.start(1), message + found.end(1)) if found else None
    return len(prefix), message, slice(len(label)), tag


def _naming_part(prefix: str) -> str:
    """Less any prefixes at its end that name nobody, such as a time."""
    found = _LABEL.match(prefix)
    return found[0] if found and split_prefix(prefix[found.end() :])[0] == NOBODY else prefix


@lru_cache(maxsize=2048)  # A larger one fills with ranks that are heard once, and slows down the rest.
def _writer_in(label: str) -> LineSource:
    found = _LABEL.fullmatch(label)
    assert found is not None
    task, local, rank, host, pid = found.groups()
    return LineSource(
        None,
        None if task is None else int(task),
        None if local is None else int(local),
        None if rank is None else int(rank),
        host,
        None if pid is None else int(pid),
    )
