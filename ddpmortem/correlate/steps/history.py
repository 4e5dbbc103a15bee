"""Steps, losses and last words of ranks. No anchor marks them, so they are read on demand, from the end."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from heapq import nlargest
from itertools import islice

from ddpmortem.correlate.logs import LogSection
from ddpmortem.correlate.ranks.identity import Identities
from ddpmortem.correlate.steps.epochs import restarting_epoch
from ddpmortem.correlate.steps.last_steps import Tail, advance, furthest
from ddpmortem.correlate.steps.step_lines import RankLine, Step, steps_in
from ddpmortem.facts.events import LARGEST_NODE
from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.facts.sources import Span
from ddpmortem.ingest.formats.remarks import BATCH_WORDS, remark_in
from ddpmortem.ingest.formats.training.progress import EPOCH_WORDS, WORDS
from ddpmortem.ingest.lines.kinds import without_digits
from ddpmortem.ingest.progress_filter import ProgressFilter
from ddpmortem.ingest.read import Reader

__all__ = ["History", "RankLine", "Step"]

_MAIN_FILES = 12
_FEW_FILES = 48
"""Up to so many are all read in depth. Among more, a first look tells which need it."""
_RECENT_LINES = 200
_HEADING_BYTES = 600
_MANY_SIZES, _SHORT_LINE = 256, 24
_SPARE_LINES = 1000
_FIRST_BYTES = 4 << 20
_LAST_BYTES = 1 << 20
_LAST_BYTES_PER_RANK = 8000
_NATIVE_LINE = lazy_regex(rb"frame #\d| ProcessGroupNCCL\.cpp:")


class History:
    def __init__(
        self, sections: Sequence[LogSection], ids: Identities, reader: Reader, step_pattern: str | None
    ) -> None:
        # A journal's fields and quoted source are not the job's words.
        self._sections = [
            s for s in sections if s.stop > s.start and s.log.source.kind != "record" and not s.log.is_tool_file
        ]
        self._ids = ids
        self._reader = reader
        self._step_pattern = step_pattern
        self._words = None if step_pattern else WORDS
        self.may_be_progress = None if step_pattern else ProgressFilter()
        self._last: dict[int | None, Step | None] = {}
        self._tails: dict[LogSection, Tail] = {}
        self._ends: dict[LogSection, list[Step]] = {}
        self._batches: dict[LogSection, dict[int | None, int]] = {}
        self._stepless: set[tuple[bytes, int]] = set()
        self._own: dict[int | None, list[LogSection]] = {}

    def files_of(self, rank: int | None) -> list[LogSection]:
        """The files that only this rank writes to; for None, the shared ones."""
        if not self._own:
            for section in self._sections:
                self._own.setdefault(self._ids.own_file_rank(section.log), []).append(section)
        return self._own.get(rank, [])

    def steps(self, section: LogSection, start: int | None = None) -> Iterator[Step]:
        span = Span(section.start if start is None else start, section.stop)
        lines = self._reader.lines(section.log.source, span, self._words, wanted=self.may_be_progress)
        return steps_in(section, lines, self._ids, self._step_pattern)

    def steps_backwards(self, section: LogSection, stop: int | None = None) -> Iterator[Step]:
        stop = section.stop if stop is None else stop
        lines = self._reader.lines_backwards(section.log.source, section.start, stop, self._words, self.may_be_progress)
        return steps_in(section, lines, self._ids, self._step_pattern, backwards=True)

    def last_step(self, rank: int | None = None) -> Step | None:
        """The last step that a rank logged, or for None that the job did."""
        if rank not in self._last:
            sections = self._unlike_files() if rank is None else self.files_with(rank)
            self._last[rank] = furthest(step for section in sections for step in self._latest(section, rank))
        return self._last[rank]

    def has_trained(self) -> bool:
        """Whether the job logged a step past the first, or a loss, which some log without a step."""
        if (last := self.last_step()) is not None:
            return bool(last.progress.step) or last.progress.loss is not None
        return any(tail.has_met_loss for tail in self._tails.values())

    def recent_ranks(self) -> Counter[int]:
        """How many of the last progress lines in the shared files each rank printed."""
        found = Counter[int]()
        rankless = set()
        for section in self.files_of(None):
            if self._is_many and _likeness(section) in rankless:
                continue
            ranks = [step.rank for step in self._end_of(section) if step.rank is not None]
            found.update(ranks)
            if not ranks:
                rankless.add(_likeness(section))
        return found

    def step_before(self, section: LogSection, offset: int) -> int | None:
        """The step that was current at a line which names none."""
        numbers = (step.progress.step for step in islice(self.steps_backwards(section, offset), 200))
        return next((number for number in numbers if number is not None), None)

    def step_for(self, ranks: Sequence[int]) -> int | None:
        found = self._line_for(ranks)
        return found.progress.step if found else None

    def epoch_for(self, ranks: Sequence[int]) -> int | None:
        """The epoch of the step that `step_for` gives, if steps restart in each epoch."""
        found = self._line_for(ranks)
        return self.epoch_of(found) if found else None

    def epoch_of(self, step: Step) -> int | None:
        """None unless steps restart in each epoch."""
        section, stop = step.section, step.line.offset
        start = max(section.start, stop - _FIRST_BYTES)
        lines = self._reader.lines_backwards(section.log.source, start, stop, EPOCH_WORDS, _may_be_heading)
        headings = steps_in(section, lines, self._ids, self._step_pattern, backwards=True)
        return restarting_epoch(step, headings, partial(self.steps, section), partial(self.steps_backwards, section))

    def _line_for(self, ranks: Sequence[int]) -> Step | None:
        return next(filter(None, map(self.last_step, ranks)), None) or self.last_step()

    @property
    def _is_many(self) -> bool:
        return len(self._sections) > _FEW_FILES

    def _latest(self, section: LogSection, rank: int | None) -> list[Step]:
        if section not in self._tails:
            if self._is_many and _likeness(section) in self._stepless:
                return []
            self._tails[section] = Tail(self.steps_backwards(section))
        found = self._tails[section].latest(rank)
        if not found and not self._tails[section].latest(None):
            self._stepless.add(_likeness(section))
        return found

    def _end_of(self, section: LogSection) -> list[Step]:
        """Its last progress lines, about two for each rank that shares it. The more files, the fewer besides."""
        if section not in self._ends:
            spare = _SPARE_LINES // len(self._sections) if self._is_many else _RECENT_LINES
            steps = self._ends[section] = []
            ranks = set()
            per_rank = 2 if self._ids.own_file_rank(section.log) is None else 0
            for step in self.steps_backwards(section):
                steps.append(step)
                ranks.add(step.rank)
                if len(steps) > spare + per_rank * len(ranks):
                    break
        return self._ends[section]

    def _unlike_files(self) -> Iterable[LogSection]:
        """One of each set of files that end at the same steps."""
        if not self._is_many:
            return self._sections
        unlike: dict[object, LogSection] = {}
        alike = {_likeness(section): section for section in reversed(self._sections)}
        if len(alike) > _MANY_SIZES:  # a rank that logged one step more has a whole line more
            alike = {(name, size // _SHORT_LINE): section for (name, size), section in alike.items()}
        for section in alike.values():
            if end := self._end_of(section):
                unlike[frozenset(map(advance, end))] = section
        return reversed(unlike.values())

    def files_with(self, rank: int) -> list[LogSection]:
        shared = self.files_of(None)
        if len(shared) > _FEW_FILES:
            blocks = {max(rank + distance, 0) // LARGEST_NODE for distance in (-LARGEST_NODE // 2, LARGEST_NODE // 2)}
            shared = list(dict.fromkeys(s for block in sorted(blocks) for s in self._shared_by_block.get(block, ())))
        return self.files_of(rank) + shared

    @cached_property
    def _shared_by_block(self) -> dict[int, list[LogSection]]:
        """A rank that said nothing of note writes where its neighbours do: to their files and the twins of those."""
        by_origin: dict[str, list[LogSection]] = defaultdict(list)
        for section in self.files_of(None):
            by_origin[section.log.path_info.origin].append(section)
        found: dict[int, list[LogSection]] = defaultdict(list)
        ids = self._ids
        for sections in by_origin.values():
            ranks = {ids.rank_of(s.log, writer) for s in sections for writer in ids.labels.writers[s.log]} - {None}
            ranks = ranks or {step.rank for section in sections for step in self._end_of(section)}
            for block in {rank // LARGEST_NODE for rank in ranks if rank is not None}:
                found[block] += sections
        return found

    def stated_batches(self, section: LogSection) -> dict[int | None, int]:
        """How many batches each rank says, near the start, that it has."""
        if section not in self._batches:
            span = Span(section.start, min(section.stop, section.start + _FIRST_BYTES))
            lines = [*self._reader.lines(section.log.source, span, BATCH_WORDS)]
            stated = ((line, remark_in(line).batches) for line in reversed(lines))
            rank_of = partial(self._ids.rank_of, section.log)
            self._batches[section] = {rank_of(line.writer): count for line, count in stated if count is not None}
        return self._batches[section]

    def main_files(self) -> list[LogSection]:
        """Where one rank logs for all, it is the first or the last, and its file is among the largest."""
        shared = self.files_of(None)
        ends = [*self.files_of(0), *self.files_of(self._ids.world - 1), *shared[:2], *shared[-2:]]
        return list(dict.fromkeys(self._largest + ends))

    @cached_property
    def _largest(self) -> list[LogSection]:
        return nlargest(_MAIN_FILES, self._sections, key=lambda section: section.size)

    def last_words(self, rank: int | None, count: int = 3) -> list[RankLine]:
        """A rank's last lines in each file, or for None the last lines of the job's main files."""
        found: list[RankLine] = []
        for section in self.main_files() if rank is None else self.files_with(rank):
            own = (said for said in self.lines_before(section, section.stop) if rank in (None, said.rank))
            found += islice(own, count)
        return found

    def lines_before(self, section: LogSection, stop: int) -> Iterator[RankLine]:
        """The last lines above an offset, the latest first, less those of NCCL and of native stacks."""
        world, log = self._ids.world, section.log
        start = max(section.start, stop - _LAST_BYTES - _LAST_BYTES_PER_RANK * world)
        lines = islice(self._reader.lines_backwards(log.source, start, stop, wanted=_is_not_librarys), 3000 + 4 * world)
        return (RankLine(section, line, self._ids.rank_of(log, line.writer)) for line in lines if line.text.strip())


def _may_be_heading(raw: bytes) -> bool:
    return len(raw) < _HEADING_BYTES


def _is_not_librarys(raw: bytes) -> bool:
    return b" NCCL INFO " not in raw and not _NATIVE_LINE.search(raw)


def _likeness(section: LogSection) -> tuple[bytes, int]:
    """Ranks print the same lines but for their numbers, so among thousands of files one speaks for those like it."""
    return without_digits(section.log.source.name), section.size
