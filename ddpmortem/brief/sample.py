"""Chooses a bounded part of the logs to read: the files that differ, and in each the places where things happen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ddpmortem.brief.pieces import in_turns
from ddpmortem.correlate.logs import LogSection
from ddpmortem.diagnose.state.job_state import JobState
from ddpmortem.ingest.lines.kinds import without_digits

_MOST_FILES = 32
_MOST_BYTES = 16 << 20
_MIDDLE_WINDOWS = 8
_FEW_BYTES = 4 << 20
"""Logs that are this small together are all read, in however many files."""


class Window(NamedTuple):
    section: LogSection
    offset: int
    data: bytes
    """Whole lines."""


class Sample:
    def __init__(self, state: JobState, ranks: Sequence[int]) -> None:
        """`ranks` stand for the groups of ranks, the smallest group first."""
        self._state = state
        self.texts = [s for s in state.attempt.sections if s.stop > s.start and s.log.source.kind != "record"]
        self.first_errors: dict[LogSection, int] = {}
        for error in state.fatal:
            section, offset = error.seen.section, error.seen.event.offset
            self.first_errors[section] = min(offset, self.first_errors.get(section, offset))
        self.sections = self._chosen(ranks)
        self.windows = list(self._windows())

    def _chosen(self, ranks: Sequence[int]) -> list[LogSection]:
        state, history = self._state, self._state.attempt.history
        alike: dict[bytes, list[LogSection]] = defaultdict(list)
        for section in sorted(self.texts, key=lambda section: section.size):
            alike[without_digits(section.log.source.name)].append(section)
        # Among the files of like ranks, one that is longer or shorter has something to tell.
        extremes = in_turns([files[-1], files[0]] for files in sorted(alike.values(), key=len))
        of_errors = (error.seen.section for error in state.ranked_errors[:4])
        of_ranks = (section for rank in ranks for section in history.files_with(rank)[:3])
        offered = [*in_turns([of_errors, history.main_files(), of_ranks, extremes]), *self.texts]
        texts = set(self.texts)
        most = 8 * _MOST_FILES if sum(section.size for section in texts) <= _FEW_BYTES else _MOST_FILES
        return [section for section in dict.fromkeys(offered) if section in texts][:most]

    def _windows(self) -> Iterator[Window]:
        room, shares = _MOST_BYTES, {}
        for done, section in enumerate(sorted(self.sections, key=lambda section: section.size)):
            shares[section] = min(section.size, room // (len(self.sections) - done))
            room -= shares[section]
        for section in self.sections:
            for start, stop in self._spans(section, shares[section]):
                data = self._state.attempt.reader.bytes_at(section.log.source, start, stop - start)
                first = 0 if start == section.start else data.replace(b"\r", b"\n").find(b"\n") + 1 or len(data)
                last = len(data) if stop == section.stop else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
                yield Window(section, start + first, data[first:last])

    def _spans(self, section: LogSection, share: int) -> list[tuple[int, int]]:
        """A quarter each for the start, the end, what led to the first error, and even samples between."""
        start, stop, quarter = section.start, section.stop, share // 4
        if share >= stop - start:
            return [(start, stop)]
        error = self.first_errors.get(section, stop - quarter)
        middles = (start + (stop - start) * (n + 1) // (_MIDDLE_WINDOWS + 1) for n in range(_MIDDLE_WINDOWS))
        spans = [(start, start + quarter), (stop - quarter, stop), (error - quarter * 3 // 4, error + quarter // 4)]
        joined: list[tuple[int, int]] = []
        for low, high in sorted([*spans, *((middle, middle + quarter // _MIDDLE_WINDOWS) for middle in middles)]):
            if joined and low <= joined[-1][1]:
                low, high = joined[-1][0], max(high, joined.pop()[1])
            joined.append((max(low, start), min(high, stop)))
        return joined
