"""A scanned text file, what its path says about who wrote it, and the part of it that one attempt wrote."""

from itertools import accumulate
from operator import attrgetter
from typing import Generic, TypeVar

from msgspec import Struct

from ddpmortem.facts.claims import Quote
from ddpmortem.facts.digests import TextDigest
from ddpmortem.facts.events import NOBODY, Event, Fact
from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.facts.sources import Source, Span
from ddpmortem.ingest.lines.prefixes import clean
from ddpmortem.ingest.read import Reader
from ddpmortem.inputs.names import NOT_OF_A_MATRIX, unpacked_name

_LOG_DIR = lazy_regex(r"(?:^|(.*)/)attempt_(\d{1,6})/(?:(\d{1,5})/)?[^/]+$")
_RANK = lazy_regex(
    rf"(?i)(?<![a-z])(?:(local|node|machine|group)[_-]?)?(?=rank){NOT_OF_A_MATRIX}rank[_.=-]?(\d{{1,7}})(?!\d)"
)
_SUBMITIT = lazy_regex(r"(?:^|/)\d+(?:_\d+)?_(\d{1,6})_log\.(?:out|err)$")
# How c10d, Gloo and RAS give a line's own rank, which counts within a group.
_CLAIMED_RANK = lazy_regex(r'(?:\bRank |"rank": ?)(\d{1,9})(?=[\],]| -- | has | is running | successfully)')
_OFFSET = attrgetter("offset")


class PathInfo(Struct, frozen=True, gc=False):
    """What a path tells."""

    origin: str
    """The same for the files of one launcher or process: a log-dir run folder, or `x.out` and `x.err`."""
    attempt: int | None = None
    local: int | None = None
    rank: int | None = None
    task: int | None = None


def path_info_of(name: str) -> PathInfo:
    if "attempt_" in name and (tree := _LOG_DIR.search(name)):
        rank = None if tree[3] else path_info_of(name.rpartition("/")[2]).rank
        return PathInfo(f"{tree[1] or ''}/", int(tree[2]), int(tree[3]) if tree[3] else None, rank)
    origin = _without_stream(name)
    if "_log." in name and (task := _SUBMITIT.search(name)):
        return PathInfo(origin, task=int(task[1]))
    for kind, number in reversed(_RANK.findall(name)):
        if not kind:
            return PathInfo(origin, rank=int(number))
        if kind.lower() == "local":
            return PathInfo(_RANK.sub("", origin), local=int(number))
    return PathInfo(origin)


def _without_stream(name: str) -> str:
    name = unpacked_name(name)
    if name.endswith((".log", ".txt")):
        name = name[: -len(".log")]
    if not name.endswith(("out", "err")):
        return name
    name = name[: -len("out")].removesuffix("std")
    return name[:-1] if name.endswith((".", "_", "-")) else name


class Log(Struct, eq=False, gc=False):
    source: Source
    digest: TextDigest
    path_info: PathInfo
    is_tool_file: bool = False
    """It holds a report on the node or the job, and none of the job's own output."""

    def counted_lines(self) -> list[tuple[int, int]]:
        """Offsets, each with the number of line feeds before it, as far as the scan counted them."""
        ranges = self.digest.line_feeds
        return list(zip((end for end, _ in ranges), accumulate(feeds for _, feeds in ranges), strict=True))

    def line_number(self, reader: Reader, offset: int) -> int | None:
        if self.source.kind not in ("text", "record"):
            return None
        return reader.line_number(self.source, offset, self.counted_lines())

    def quote(self, reader: Reader, offset: int, text: str, rank: int | None = None) -> Quote:
        """`rank` is the global rank whose line it is."""
        number = self.line_number(reader, offset)
        if self.digest.rewrapped and number is not None:
            text = _part_on_line(text, clean(reader.saved_line(self.source, number)))
        claimed = _CLAIMED_RANK.search(text)
        return Quote(self.source.name, number, text.strip(), rank if claimed and int(claimed[1]) != rank else None)


def log_of(source: Source, digest: TextDigest) -> Log:
    """It puts the events in the order of their lines."""
    digest.events.sort(key=_OFFSET)
    return Log(source, digest, path_info_of(source.stream))


def _part_on_line(text: str, line: str) -> str:
    """A rejoined line is quoted only as far as the line that is cited."""
    start = line.find(text.lstrip("… ")[:12])
    return text if text in line else line[max(start, 0) :].rstrip() + "…"


class LogSection(Struct, eq=False, gc=False):
    log: Log
    start: int
    stop: int
    events: list[Event]

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def span(self) -> Span:
        return Span(self.start, self.stop)


def whole_of(log: Log) -> LogSection:
    return LogSection(log, 0, log.digest.size, log.digest.events)


def with_notes(sections: list[LogSection]) -> list[LogSection]:
    """Makes each note an event of the first section that holds it. The other ranks only repeat it."""
    told: set[str] = set()
    for section in sections:
        new = []
        for offset, text, fact in section.log.digest.notes:
            if text not in told and section.start <= offset < section.stop:
                told.add(text)
                new.append(Event(offset, NOBODY, "", text, fact))
        if new:
            section.events = sorted(section.events + new, key=_OFFSET)
    return sections


F = TypeVar("F", bound=Fact)


class RankEvent(Struct, Generic[F], eq=False, gc=False):
    """An event with the file that it is in and, where known, the global rank that wrote it."""

    section: LogSection
    event: Event
    fact: F
    rank: int | None
