"""Which of the progress lines at the end of a log says how far training came."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ddpmortem.correlate.steps.step_lines import Step

_LOOK_FURTHER = 64
"""Ranks flush late, and an evaluation's bar may follow the training bar."""
_LINES_PER_WRITER = 200
_LINES_WITHOUT_STEP = 20_000


class Tail:
    """One walk back through a file, which goes only as far as the questions so far need."""

    def __init__(self, backwards: Iterator[Step]) -> None:
        self._walk = backwards
        self._numbered = self._unnumbered = 0
        self.has_met_loss = False
        self._counters: set[tuple[int | None, int | None, bool]] = set()
        self._writers: set[int | None] = set()
        self._latest: dict[int | None, list[tuple[int, Step]]] = defaultdict(list)

    def latest(self, rank: int | None) -> list[Step]:
        """The last line of each counter that the rank keeps, or for None that any does."""
        found = self._latest[rank]
        while not (found and self._numbered > found[0][0] + _LOOK_FURTHER) and self._read_one():
            pass
        return [step for place, step in found if place <= found[0][0] + _LOOK_FURTHER]

    def _read_one(self) -> bool:
        # No rank trains on for this long without the others.
        is_far = self._numbered > 2000 + _LINES_PER_WRITER * len(self._writers)
        step = None if is_far or self._unnumbered > _LINES_WITHOUT_STEP else next(self._walk, None)
        if step is None:
            return False
        self.has_met_loss |= step.progress.loss is not None
        if step.progress.step is None:
            self._unnumbered += 1
            self._numbered += bool(self._writers)
            return True
        self._numbered += 1
        self._writers.add(step.rank)
        counter = step.rank, step.progress.total, step.progress.loss is None
        if counter not in self._counters:
            self._counters.add(counter)
            for asker in {step.rank, None}:
                self._latest[asker].append((self._numbered, step))
        return True


def furthest(latest: Iterable[Step]) -> Step | None:
    """Of lines that `Tail` gave. A step printed with its loss outranks an unnamed bar that does not run ahead of it."""
    steps = list(latest)
    printed = max((step.progress.step or 0 for step in steps if step.progress.loss is not None), default=None)
    newest: dict[object, Step] = {}
    for step in steps:
        progress = step.progress
        if printed is None or not step.is_unnamed_bar or printed <= (progress.step or 0) < (progress.total or 0):
            newest.setdefault((step.section, step.rank, progress.total), step)
    return max(newest.values(), key=advance, default=None)


def advance(step: Step) -> tuple[int, int, int]:
    progress = step.progress
    return progress.total or 0, progress.epoch or 0, progress.step or 0
