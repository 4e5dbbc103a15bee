"""Cuts a log into blocks that can be parsed in any order, and a block into rows."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from ddpmortem.correlate.attempt import Attempt
from ddpmortem.correlate.logs import Log, LogSection
from ddpmortem.correlate.ranks.labels import short_host
from ddpmortem.facts.events import BadLoss, Exit, Line, Raised
from ddpmortem.facts.sources import Span
from ddpmortem.ingest.formats.training.progress import parse_progress
from ddpmortem.ingest.journals.wording import journal_lines
from ddpmortem.ingest.lines.prefixes import clean, split_prefix
from ddpmortem.report.masking import mask_below, mask_line

_TRACEBACK_REACH = 1 << 14
_LARGEST_BLOCK = 1 << 19
_WORTH_SIFTING = 1 << 20
_LONGEST_LINE = 1 << 16
_PROBE_BYTES = (1 << 10, 1 << 13, 1 << 16)
_CLOCK = re.compile(rb":\d\d:\d\d")
_TERMINATOR = re.compile(rb"\r\n|[\r\n]")
_OPENS = re.compile(r"Traceback \(most recent call last\)|^During handling of the above|^The above exception was the")
_BAR = re.compile(r"(?:it/s|s/it)[^\[\]]*\]\s*$")
_ERROR = re.compile(
    r"(?:^|[\s\[:])[EF]\d{3,4} \d\d:|\[[EF] \w+\.|\b(?:ERROR|FATAL|CRITICAL)\b|\berror:"
    r"|(?:Error|Exception)(?::|$)|Fatal Python"
    r"|terminate called|Segmentation fault|\bKilled\b|Exception raised from|frame #\d+: |\bXid\b"
)
_WARNING = re.compile(r"(?:^|[\s\[:])W\d{3,4} \d\d:|\[W \w+\.|\bWARN(?:ING)?\b|[Ww]arning:")
_LEVEL_REACH = 300
_LONGEST_TRACEBACK = 1000


class Severity(IntEnum):
    INFO = 0
    WARNING = 1
    ERROR = 2


@dataclass(eq=False, slots=True)
class Row:
    part: "Part"
    offset: int
    feeds: int
    """Line feeds between the start of its block and it."""
    block_start: int
    rank: int | None
    host: str | None
    head: str
    text: str
    known_severity: Severity | None = None
    time: float = 0.0
    """Corrected. A line without a time of its own has that of the line before it."""
    is_stamped: bool = False
    above: str | None = None
    """The text of the line before it, where that was parsed with it."""

    @property
    def masked_text(self) -> str:
        if self.above is None:
            self.above = self.part.attempt.reader.text_above(self.part.log.source, self.offset)
        return mask_line(mask_below(self.above, self.text))

    @property
    def whole(self) -> str:
        return self.head + self.text

    @property
    def severity(self) -> Severity:
        if self.known_severity is None:
            start = self.whole[:_LEVEL_REACH]
            is_warning = _WARNING.search(start) is not None
            self.known_severity = Severity(1 if is_warning else 2 if _ERROR.search(start) else 0)
        return self.known_severity

    @property
    def is_numbered(self) -> bool:
        return self.block_start in self.part.numbers

    @property
    def number(self) -> int | None:
        """As `grep -n` counts. The first call for a block reads."""
        first = self.part.number_at(self.block_start)
        return None if first is None else first + self.feeds


Clock = Callable[[Log, Line], float | None]


class Part:
    """What one attempt wrote to one file."""

    def __init__(self, attempt: Attempt, section: LogSection, clock: Clock, block_bytes: int) -> None:
        self.attempt, self.section, self.log = attempt, section, section.log
        self.name = section.log.source.name
        self.blocks = -(-section.size // block_bytes)
        self.block_bytes = block_bytes
        self.ends_at: Callable[[], float] = lambda: 0.0
        """When its writer was last heard from in any file."""
        self._clock = clock
        self._signs: dict[frozenset[int], list[re.Pattern[bytes]]] = {}
        self.numbers: dict[int, int | None] = {}

    def read(self, start: int, stop: int) -> bytes:
        return self.attempt.reader.bytes_at(self.log.source, start, stop - start)

    def number_at(self, offset: int) -> int | None:
        if offset not in self.numbers:
            self.numbers[offset] = self.log.line_number(self.attempt.reader, offset)
        return self.numbers[offset]

    @cached_property
    def _raised(self) -> list[int]:
        return sorted(event.offset for event in self.section.events if type(event.fact) is Raised)

    @cached_property
    def _faults(self) -> set[int]:
        return {event.offset for event in self.section.events if type(event.fact) in (Raised, Exit, BadLoss)}

    def _is_edge(self, block: int) -> bool:
        """Blocks do not meet shortly before an exception, where they would cut its traceback."""
        if block <= 0 or block >= self.blocks or block * self.block_bytes % _LARGEST_BLOCK == 0:
            return True
        offset = self.section.start + block * self.block_bytes
        following = bisect_left(self._raised, offset)
        return following == len(self._raised) or self._raised[following] - offset > _TRACEBACK_REACH

    def around(self, block: int) -> range:
        """The blocks that are parsed together with this one."""
        first, last = block, block + 1
        while not self._is_edge(first):
            first -= 1
        while not self._is_edge(last):
            last += 1
        return range(first, last)

    def start_of(self, block: int) -> int:
        """The first start of a line in it."""
        offset = self.section.start + block * self.block_bytes
        if block <= 0 or offset >= self.section.stop:
            return min(offset, self.section.stop)
        for reach in (1024, _LONGEST_LINE):
            data = self.read(offset - 1, offset + reach)
            feed = data.find(b"\n")
            if feed >= 0:
                return min(offset + feed, self.section.stop)
        found = _TERMINATOR.search(data)
        return min(offset - 1 + found.end() if found else offset, self.section.stop)

    def block_of(self, offset: int) -> int:
        block = max(0, min((offset - self.section.start) // self.block_bytes, self.blocks - 1))
        while block > 0 and self.start_of(block) > offset:
            block -= 1
        return block

    def time_from(self, offset: int) -> float | None:
        """The first time stated soon after an offset."""
        reaches = (min(offset + reach, self.section.stop) for reach in _PROBE_BYTES)
        return next(filter(None, (self._probe(offset, stop, 1) for stop in reaches)), None)

    def time_until(self, offset: int) -> float | None:
        reaches = (max(offset - reach, self.section.start) for reach in _PROBE_BYTES)
        return next(filter(None, (self._probe(start, offset, -1) for start in reaches)), None)

    def _probe(self, start: int, stop: int, direction: int) -> float | None:
        """Parses only lines that show a clock, since a merge probes every file several times."""
        for raw in self.read(start, stop).split(b"\n")[::direction]:
            if _CLOCK.search(raw, 0, 400):
                text = clean(raw[:400])
                if time := self._clock(self.log, Line(start, split_prefix(text)[0], "", text)):
                    return time
        return None

    def _signs_of(self, ranks: frozenset[int]) -> list[re.Pattern[bytes]]:
        """Every number by which a line of this file can name one of the ranks."""
        if ranks not in self._signs:
            ids, writers = self.attempt.ids, {event.writer for event in self.section.events}
            own = [writer for writer in writers if ids.rank_of(self.log, writer) in ranks]
            numbers = {*ranks, *(n for writer in own for n in (writer.task, writer.pid, writer.local))}
            if any(writer.local is not None for writer in writers):
                numbers |= {rank % max(ids.node_size, 1) for rank in ranks}
            digits = (b"%d" % number for number in numbers if number is not None)
            self._signs[ranks] = [re.compile(rb"%s(?<![1-9.]%s)(?!\.?\d)" % (each, each)) for each in digits]
        return self._signs[ranks]

    def _lines(self, start: int, data: bytes, ranks: frozenset[int] | None) -> Iterator[Line]:
        """In a large file that many ranks share, the lines that cannot be these ranks' are not parsed."""
        if self.log.source.kind == "record":
            yield from journal_lines(start, data)
            return
        spans = {(0, len(data))}
        is_large = self.section.size > _WORTH_SIFTING
        if ranks and len(ranks) <= 2 and is_large and self.attempt.ids.own_file_rank(self.log) is None:
            places = (found.start() for sign in self._signs_of(ranks) for found in sign.finditer(data))
            spans = {(data.rfind(b"\n", 0, at) + 1, data.find(b"\n", at) + 1 or len(data)) for at in places}
        for first, last in sorted(spans):
            yield from self.attempt.reader.lines(self.log.source, Span(start + first, start + last))

    def rows(self, blocks: range, in_time: bool, ranks: frozenset[int] | None = None) -> list[Row]:
        """In the order of the file, or else in corrected time with each traceback in one piece.

        Rows of others than `ranks` may be left out.
        """
        start, stop = self.start_of(blocks.start), self.start_of(blocks.stop)
        data, ids = self.read(start, stop), self.attempt.ids
        rows: list[Row] = []
        together: list[list[Row]] = []
        open_tracebacks: dict[object, list[Row]] = {}
        position = feeds = 0
        for line in self._lines(start, data, ranks):
            feeds += data.count(b"\n", position, line.offset - start)
            position, writer = line.offset - start, line.writer
            if not line.head and line.text.isspace():
                continue
            if rows and rows[-1].feeds == feeds and _BAR.search(line.text) and _BAR.search(rows[-1].text):
                rows[-1].text = line.text  # a terminal shows only the last state of a progress bar
                continue
            rank = ids.rank_of(self.log, writer)
            named = writer.host or writer.node
            host = ids.hosts.get(-1 if rank is None else rank) or (short_host(named) if named else None)
            row = Row(self, line.offset, feeds, start, rank, host, line.head, line.text)
            # The time in torchrun's summary is that of a rank's end, not of the line.
            if not line.text.startswith("  time ") and (time := self._clock(self.log, line)) is not None:
                row.time, row.is_stamped = time, True
            if line.offset in self._faults:
                row.known_severity = Severity.ERROR
            if rows and rows[-1].feeds == feeds - 1:
                row.above = rows[-1].text
            rows.append(row)
            _group(row, (writer.node, writer.task, writer.local, writer.rank), together, open_tracebacks)
        self._fill_times(together, start, stop)
        if not in_time:
            return rows
        return [row for group in sorted(together, key=lambda group: group[0].time) for row in group]

    def _fill_times(self, groups: list[list[Row]], start: int, stop: int) -> None:
        last_stamped = max((n for n, group in enumerate(groups) if group[0].is_stamped), default=-1)
        time = stamped = None
        if groups and not groups[0][0].is_stamped:
            time = self.time_until(start) if start > self.section.start else None
            time = time or self.time_from(start) or 0.0
        for number, group in enumerate(groups):
            first = group[0]
            if first.is_stamped:
                stamped = first
                # Some loggers print whole seconds, so the order of the file outranks a small step back.
                time = time if time is not None and 0 < time - first.time < 1 else first.time
            elif number > last_stamped and stop == self.section.stop and first.severity is Severity.ERROR:
                time = max(time or 0.0, self.ends_at())  # stderr was quiet while stdout went on
            elif len(group) > 1 and number < last_stamped and not _is_fresh(stamped):
                time = max(time or 0.0, next(later[0].time for later in groups[number:] if later[0].is_stamped) - 0.001)
            for row in group:
                row.time = time or 0.0


def _is_fresh(stamped: Row | None) -> bool:
    """Whether a traceback can be dated by this line before it. A start-up line may be hours older."""
    return stamped is not None and (stamped.severity is Severity.ERROR or parse_progress(stamped.text) is not None)


def _group(row: Row, writer: object, groups: list[list[Row]], open_tracebacks: dict[object, list[Row]]) -> None:
    """A traceback takes its writer's indented lines, and ends with the first other one, which is the exception."""
    if _OPENS.search(row.text) and not row.text.startswith(" " * 4):
        row.known_severity = Severity.ERROR
        if writer not in open_tracebacks:
            groups.append(open_tracebacks.setdefault(writer, []))
        open_tracebacks[writer].append(row)
        return
    if len(open_tracebacks.get(writer, ())) > _LONGEST_TRACEBACK:
        del open_tracebacks[writer]
    traceback = open_tracebacks.get(writer)
    is_frame = row.text.startswith(" ") or not row.text
    has_ended = traceback is not None and _has_ended(traceback)
    if traceback is None or (not is_frame and row.is_stamped and not traceback[0].is_stamped):
        groups.append([row])
    elif has_ended and (row.is_stamped or (row.text and row.rank is None)):
        del open_tracebacks[writer]
        groups.append([row])
    else:
        row.known_severity = row.known_severity if has_ended else Severity.ERROR
        traceback.append(row)


def _has_ended(traceback: list[Row]) -> bool:
    last = next((row.text for row in reversed(traceback) if row.text and not row.text.startswith(" ")), "")
    return bool(last) and not _OPENS.search(last)
