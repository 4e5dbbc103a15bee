"""Everything known about one attempt of a job, indexed for the rules."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from ddpmortem.correlate.attempts.split import split_attempts
from ddpmortem.correlate.logs import F, Log, LogSection, RankEvent, log_of, path_info_of, whole_of, with_notes
from ddpmortem.correlate.ranks.identity import Identities
from ddpmortem.correlate.steps.history import History, RankLine
from ddpmortem.correlate.timestamp_reader import TimestampReader
from ddpmortem.correlate.tool_files import is_tool_file
from ddpmortem.facts.claims import Quote
from ddpmortem.facts.curves import MetricsDigest
from ddpmortem.facts.digests import DumpDigest, TextDigest
from ddpmortem.facts.events import Announced, Setting
from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.facts.memory import MemoryDigest
from ddpmortem.facts.signatures import ScanSpec
from ddpmortem.facts.sources import Source
from ddpmortem.facts.traces import TraceDigest
from ddpmortem.ingest.read import Reader
from ddpmortem.ingest.scan import Digest


@dataclass(eq=False, slots=True)
class Dump:
    source: Source
    digest: DumpDigest
    rank: int

    def quote(self, text: str) -> Quote:
        return Quote(self.source.name, None, text)


@dataclass(eq=False)
class Attempt:
    number: int
    sections: list[LogSection]
    dumps: list[Dump]
    traces: list[TraceDigest]
    spec: ScanSpec
    reader: Reader
    timestamps: TimestampReader
    max_ranks: int
    metrics: list[tuple[Source, MetricsDigest]] = field(default_factory=list)
    files: Sequence[Source] = ()
    """All of the job's, read or not."""
    snapshots: list[MemoryDigest] = field(default_factory=list)

    @cached_property
    def ids(self) -> Identities:
        if not self._ids_by_events.world_is_declared:
            self._ids_by_events.widen(self.history.recent_ranks())
        return self._ids_by_events

    @cached_property
    def _ids_by_events(self) -> Identities:
        spelled = {group.members for dump in self.dumps if (group := dump.digest.groups.get("0"))}
        sizes = [members.count(",") + 1 for members in spelled if len(members) > 2]
        sizes += [trace.world_size or 0 for trace in self.traces]
        ranks = {dump.rank for dump in self.dumps} | {trace.rank for trace in self.traces if trace.rank is not None}
        world = max((size for size in sizes if size <= self.max_ranks), default=0)
        ids = Identities(self.sections, world, {rank for rank in ranks if rank < self.max_ranks}, self.max_ranks)
        self._place_folders(ids)
        return ids

    def _place_folders(self, ids: Identities) -> None:
        """A node's log-dir folder in which no prefix names a rank may still have progress lines that do."""
        history = History(self.sections, ids, self.reader, self.spec.step_pattern)
        unplaced: dict[str, list[LogSection]] = defaultdict(list)
        for section in self.sections:
            if section.log.path_info.local is not None and section.stop and ids.own_file_rank(section.log) is None:
                unplaced[section.log.path_info.origin].append(section)
        claims: dict[Log, int] = {}
        for sections in unplaced.values():
            tags = ((s.log, step.line.writer.tag) for s in sections[:4] for step in islice(history.steps(s), 1))
            claims |= dict(islice(((log, tag) for log, tag in tags if tag is not None), 1))
        bases = [tag - (log.path_info.local or 0) for log, tag in claims.items()]
        if len(set(bases)) == len(bases) and (any(bases) or len(unplaced) == 1):
            for log, tag in claims.items():
                ids.learn_base(log, tag)

    @cached_property
    def history(self) -> History:
        return History(self.sections, self._ids_by_events, self.reader, self.spec.step_pattern)

    def all(self, kind: type[F]) -> list[RankEvent[F]]:
        """In the order of the files, and within each of the lines."""
        return self.ids.rank_events.get(kind, [])

    @cached_property
    def heard(self) -> set[int]:
        """Ranks with a line that the scan kept, recent progress, a file of their own, a dump or a trace."""
        ranks = {seen.rank for found in self.ids.rank_events.values() for seen in found}
        ranks |= {self.ids.own_file_rank(section.log) for section in self.sections if section.stop}
        ranks |= {dump.rank for dump in self.dumps} | {trace.rank for trace in self.traces}
        ranks |= {seen.fact.rank for seen in self.all(Announced)}
        if len(ranks - {None}) < self.ids.world or not self.ids.world_is_known:
            ranks |= self.history.recent_ranks().keys()
        return {rank for rank in ranks if rank is not None and rank < self.max_ranks}

    @cached_property
    def settings(self) -> dict[str, str]:
        return {seen.fact.name: seen.fact.value for seen in self.all(Setting)}

    def quote(self, seen: RankEvent[Any] | RankLine) -> Quote:
        line = seen.line if isinstance(seen, RankLine) else seen.event
        return seen.section.log.quote(self.reader, line.offset, line.text, seen.rank)

    def time(self, seen: RankEvent[Any]) -> float | None:
        """When it was written, or else the last time stated before it."""
        time = self.timestamps.time(seen.event)
        return self.timestamps.time_before(seen.section.log, seen.event.offset) if time is None else time

    @cached_property
    def period(self) -> tuple[float, float] | None:
        """The first and last time in the job's own output."""
        own = (section for section in self.sections if not section.log.is_tool_file)
        largest = sorted(own, key=lambda section: -section.size)
        times = []
        for section in islice((s for s in largest if s.stop and not is_kernel_log(self.reader, s.log)), 3):
            ends = (
                self.timestamps.time_after(section.log, section.start),
                self.timestamps.time_before(section.log, section.stop),
            )
            times += [time for time in ends if time is not None]
        return (min(times), max(times)) if times else None


def is_kernel_log(reader: Reader, log: Log) -> bool:
    head = reader.bytes_at(log.source, 0, 200).lstrip()
    return (
        b" kernel: " in head
        or head.startswith(b"kernel: ")
        or (head[:1] == b"[" and _KERNEL_STAMP.match(head) is not None)
    )


_KERNEL_STAMP = lazy_regex(rb"\[(?: *\d+\.\d{6}|\w{3} \w{3} [ \d]\d [\d:]{8} \d{4})\] ")


def attempts_of(
    scanned: Sequence[tuple[Source, Digest]], spec: ScanSpec, reader: Reader, max_ranks: int
) -> list[Attempt]:
    logs = []
    for source, digest in scanned:
        if isinstance(digest, TextDigest):
            logs.append(log := log_of(source, digest))
            log.is_tool_file = is_tool_file(log, reader)
    timestamps = TimestampReader(logs, reader)
    split = split_attempts([log for log in logs if not log.is_tool_file], spec, reader, timestamps)
    split[-1] += [whole_of(log) for log in logs if log.is_tool_file]
    attempts = [
        Attempt(number, with_notes(sections), [], [], spec, reader, timestamps, max_ranks)
        for number, sections in enumerate(split)
    ]
    for source, digest in scanned:
        if isinstance(digest, TextDigest):
            continue
        number = path_info_of(source.name).attempt
        attempt = attempts[-1 if number is None or number >= len(attempts) else number]
        if isinstance(digest, TraceDigest):
            attempt.traces.append(digest)
        elif isinstance(digest, MemoryDigest) and digest.file:
            attempt.snapshots.append(digest)
        elif isinstance(digest, MetricsDigest):
            attempt.metrics.append((source, digest))
        elif (
            isinstance(digest, DumpDigest)
            and digest.rank is not None
            and digest.rank < max_ranks
            and not digest.problem
        ):
            attempt.dumps.append(Dump(source, digest, digest.rank))
    return attempts
