"""Reads the steps and times around a place where one attempt may give way to the next."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from ddpmortem.correlate.attempts.endings import End, end_in
from ddpmortem.correlate.logs import Log, LogSection
from ddpmortem.correlate.timestamp_reader import TimestampReader
from ddpmortem.facts.events import Line
from ddpmortem.facts.signatures import ScanSpec
from ddpmortem.facts.sources import Span
from ddpmortem.ingest.formats.training import progress
from ddpmortem.ingest.progress_filter import ProgressFilter
from ddpmortem.ingest.read import Reader

SHUTDOWN_SECONDS = 90
NEARBY_BYTES = 64_000
_FIRST_READ = 1 << 13


class LoggedStep(NamedTuple):
    line: Line
    epoch: int
    step: int

    def is_past(self, other: "LoggedStep") -> bool:
        return (self.epoch, self.step) > (other.epoch, other.step)


class Moment(NamedTuple):
    offset: int
    time: float


class Probe:
    def __init__(self, spec: ScanSpec, reader: Reader, timestamps: TimestampReader) -> None:
        self.spec, self.reader, self.timestamps = spec, reader, timestamps
        self._filter = None if spec.step_pattern else ProgressFilter()
        self._words = None if spec.step_pattern else progress.WORDS
        self._ends: dict[LogSection, list[End]] = {}
        # A file with many runs is searched more than once, around the same places.
        self.first_time, self.last_time = cache(self._first_time), cache(self._last_time)

    def ends(self, section: LogSection) -> list[End]:
        if section not in self._ends:
            self._ends[section] = [end for event in section.events if (end := end_in(event, self.spec))]
        return self._ends[section]

    def lines(self, log: Log, start: int, stop: int) -> Iterator[Line]:
        return self.reader.lines(log.source, Span(start, stop), size=_FIRST_READ)

    def line_end(self, log: Log, offset: int) -> int:
        while data := self.reader.bytes_at(log.source, offset, 4096):
            if length := data.replace(b"\r", b"\n").find(b"\n") + 1:
                return offset + length
            offset += len(data)
        return offset

    def steps(self, log: Log, start: int, stop: int) -> Iterator[LoggedStep]:
        return self._positions(self.reader.lines(log.source, Span(start, stop), self._words, _FIRST_READ, self._filter))

    def steps_backwards(self, log: Log, start: int, stop: int) -> Iterator[LoggedStep]:
        return self._positions(self.reader.lines_backwards(log.source, start, stop, self._words, self._filter))

    def _positions(self, lines: Iterable[Line]) -> Iterator[LoggedStep]:
        for line in lines:
            found = progress.parse_progress(line.text, self.spec.step_pattern)
            if found is not None and found.step is not None:
                yield LoggedStep(line, found.epoch or 0, found.step)

    def logs_loss(self, log: Log, start: int) -> bool:
        lines = self.reader.lines(log.source, Span(start, start + NEARBY_BYTES), self._words)
        found = (progress.parse_progress(line.text, self.spec.step_pattern) for line in lines)
        return any(said.loss is not None for said in found if said)

    def _first_time(self, log: Log, start: int, stop: int) -> Moment | None:
        return next(self._moments(self.lines(log, start, min(stop, start + NEARBY_BYTES))), None)

    def _last_time(self, log: Log, start: int, stop: int) -> Moment | None:
        return next(self._moments(self.reader.lines_backwards(log.source, max(start, stop - NEARBY_BYTES), stop)), None)

    def _moments(self, lines: Iterable[Line]) -> Iterator[Moment]:
        return (Moment(line.offset, time) for line in lines if (time := self.timestamps.time(line)) is not None)

    def first_later(self, log: Log, start: int, stop: int, moment: float) -> int:
        """Where the times pass a moment. Lines without one, such as a traceback, belong to what precedes them."""

        def is_later(offset: int) -> bool:
            time = self.timestamps.time_after(log, offset)
            time = self.timestamps.time_before(log, offset) if time is None else time
            return time is None or time > moment

        near = bisect_left(range(stop), True, start, key=is_later)
        if near in (start, stop):
            return near
        before = max(start, near - 200)
        moments = self._moments(self.lines(log, before, min(stop, near + NEARBY_BYTES)))
        return next((found.offset for found in moments if found.offset > before and found.time > moment), near)
