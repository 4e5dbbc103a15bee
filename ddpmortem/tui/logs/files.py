"""Finds the files that a rank wrote to, and the place of a cited line."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice

from ddpmortem.correlate.attempt import Attempt
from ddpmortem.correlate.clocks import Clocks
from ddpmortem.correlate.logs import Log, LogSection, whole_of
from ddpmortem.facts.events import Line, Raised
from ddpmortem.facts.sources import Span
from ddpmortem.ingest.lines.chunks import CHUNK_BYTES, line_feeds_in
from ddpmortem.report.masking import mask
from ddpmortem.tui.logs.rows import Part, Row

_MANY_FILES = 64
_SAMPLED_RANKS = 16
_SAMPLED_BYTES = 2 << 20
_VARIES = re.compile(r"(?:0x[0-9a-f]+|\d+(?:\.\d+)?(?:e[+-]?\d+)?)| +")


def template(text: str) -> str:
    """A line less its numbers."""
    return _VARIES.sub("#", text[:200]).replace("-#", "#")


class LogFiles:
    def __init__(self, attempt: Attempt, clocks: Clocks) -> None:
        self._attempt, self._clocks = attempt, clocks

    def _time(self, log: Log, line: Line) -> float | None:
        time = self._attempt.timestamps.time(line)
        return None if time is None else time - self._clocks.line_offset(log, line.writer)

    def parts(self, ranks: Collection[int] | None) -> list[Part]:
        """The files in which these ranks may speak; for None, all."""
        history = self._attempt.history
        if ranks is None:
            sections = [section for section in self._attempt.sections if section.stop > section.start]
        else:
            sections = [section for rank in [*sorted(ranks), None] for section in history.files_of(rank)]
        # A merge holds one block of every file.
        size = 1 << 11 if len(sections) > _MANY_FILES else 1 << 14
        parts = [Part(self._attempt, section, self._time, size) for section in sections]
        for part in parts:
            part.ends_at = partial(self._last_heard, part.section)
        return sorted(parts, key=lambda part: any(type(event.fact) is Raised for event in part.section.events))

    def _last_heard(self, section: LogSection) -> float:
        twins = (twin for twin in self._twins[section.log.path_info] if twin is not section)
        times = [Part(self._attempt, twin, self._time, 1).time_until(twin.stop) for twin in islice(twins, 4)]
        return max(filter(None, times), default=0.0)

    @cached_property
    def _twins(self) -> dict[object, list[LogSection]]:
        """Standard output and error of the same processes."""
        found: dict[object, list[LogSection]] = defaultdict(list)
        for section in self._attempt.sections:
            found[section.log.path_info].append(section)
        return dict(found)

    def file(self, name: str, attempts: Sequence[Attempt], corrected: bool = True) -> Part | None:
        """A whole file, whichever attempts wrote it. Correcting clocks takes a moment on a large job."""
        logs = [section.log for attempt in attempts for section in attempt.sections]
        as_reported = (log for log in logs if mask(log.source.name) == name)
        log = next((log for log in logs if log.source.name == name), None) or next(as_reported, None)
        if log is None:
            return None
        whole = whole_of(log)
        return Part(self._attempt, whole, self._time if corrected else lambda log, line: None, 1 << 14)

    def shared_templates(self, ranks: Sequence[int]) -> frozenset[str]:
        """What every rank says, judged in a large job by the start and end of some ranks' files."""
        chosen = {*ranks[:: -(-len(ranks) // _SAMPLED_RANKS) or 1], *ranks[-4:]}
        sections = [part.section for part in self.parts(chosen)[: 4 * _SAMPLED_RANKS]]
        reach = _SAMPLED_BYTES // max(2 * len(sections), 1)
        said: dict[int | None, set[str]] = defaultdict(set)
        for section in sections:
            for line in self._ends(section, reach):
                said[self._attempt.ids.rank_of(section.log, line.writer)].add(template(line.text))
        said.pop(None, None)
        return frozenset(set.intersection(*said.values()) if len(said) > 1 else ())

    def _ends(self, section: LogSection, reach: int) -> Iterator[Line]:
        reader, source = self._attempt.reader, section.log.source
        middle = section.stop if section.size <= 2 * reach else section.start + reach
        yield from reader.lines(source, Span(section.start, middle))
        yield from reader.lines_backwards(source, max(middle, section.stop - reach), section.stop)


def offset_of(part: Part, number: int | None, text: str) -> int:
    """Where a cited line starts. In a document without line numbers, the first line with the cited text."""
    if number is None:
        lines = islice(part.attempt.reader.lines(part.log.source, Span(0, part.section.stop)), 5000)
        return next((line.offset for line in lines if _clue(text) in line.head + line.text), 0)
    position, feeds = max((pair for pair in part.log.counted_lines() if pair[1] < number - 1), default=(0, 0))
    while feeds < number - 1 and (data := part.read(position, position + CHUNK_BYTES)):
        if (held := line_feeds_in(data)) >= number - 1 - feeds:
            return position + len(data) - len(data.split(b"\n", number - 1 - feeds)[-1])
        position, feeds = position + len(data), feeds + held
    return position


def cited_among(rows: Sequence[Row], text: str) -> int:
    """One line of a file may hold several ranks' records. `rows` starts with its first."""
    number = rows[0].number if rows else None
    same = (n for n, row in enumerate(rows[:64]) if row.number == number and _clue(text) in row.whole)
    return next(same, 0)


def _clue(quote: str) -> str:
    return max(re.split(r"…|\[masked]", quote), key=len).strip()[:60]
