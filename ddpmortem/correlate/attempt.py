"""Everything known about one attempt of a job, indexed for the detectors."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from ddpmortem.correlate.calendar import Calendar
from ddpmortem.correlate.history import History, Spoken
from ddpmortem.correlate.identity import Identities
from ddpmortem.correlate.logs import F, Log, Sighting, Stretch, place_of, with_notes
from ddpmortem.correlate.restarts import split_attempts
from ddpmortem.facts.claims import Quote
from ddpmortem.facts.digests import DumpDigest, TextDigest
from ddpmortem.facts.events import Announced, Setting
from ddpmortem.facts.signatures import ScanSpec
from ddpmortem.facts.sources import Source
from ddpmortem.facts.traces import TraceDigest
from ddpmortem.ingest.read import Reader
from ddpmortem.ingest.scan import Digest

_ZONE_STEP = 900
_CLOCK_DOUBT = 2.0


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
    stretches: list[Stretch]
    dumps: list[Dump]
    traces: list[TraceDigest]
    spec: ScanSpec
    reader: Reader
    calendar: Calendar
    max_ranks: int

    @cached_property
    def ids(self) -> Identities:
        spelled = {group.members for dump in self.dumps if (group := dump.digest.groups.get("0"))}
        sizes = [members.count(",") + 1 for members in spelled if len(members) > 2]
        sizes += [trace.world_size or 0 for trace in self.traces]
        ranks = {dump.rank for dump in self.dumps} | {trace.rank for trace in self.traces if trace.rank is not None}
        world = max((size for size in sizes if size <= self.max_ranks), default=0)
        ids = Identities(self.stretches, world, {rank for rank in ranks if rank < self.max_ranks}, self.max_ranks)
        self._place_folders(ids)
        if not ids.world_is_declared:
            ids.widen(History(self.stretches, ids, self.reader, self.spec.step_pattern).recent_ranks())
        return ids

    def _place_folders(self, ids: Identities) -> None:
        """A node's log-dir folder in which no prefix names a rank may still have progress lines that do."""
        history = History(self.stretches, ids, self.reader, self.spec.step_pattern)
        unplaced: dict[str, list[Stretch]] = defaultdict(list)
        for stretch in self.stretches:
            if stretch.log.place.local is not None and stretch.stop and ids.own_file_rank(stretch.log) is None:
                unplaced[stretch.log.place.origin].append(stretch)
        claims: dict[Log, int] = {}
        for stretches in unplaced.values():
            tags = ((s.log, step.line.speaker.tag) for s in stretches[:4] for step in islice(history.steps(s), 1))
            claims |= dict(islice(((log, tag) for log, tag in tags if tag is not None), 1))
        bases = [tag - (log.place.local or 0) for log, tag in claims.items()]
        if len(set(bases)) == len(bases) and (any(bases) or len(unplaced) == 1):
            for log, tag in claims.items():
                ids.learn_base(log, tag)

    @cached_property
    def history(self) -> History:
        return History(self.stretches, self.ids, self.reader, self.spec.step_pattern)

    def all(self, kind: type[F]) -> list[Sighting[F]]:
        """In the order of the files, and within each of the lines."""
        return self.ids.sightings.get(kind, [])

    def sightings_of(self, rank: int) -> list[Sighting[Any]]:
        own = [sighting for found in self.ids.sightings.values() for sighting in found if sighting.rank == rank]
        return own + [sighting for sighting in self.all(Announced) if sighting.fact.rank == rank]

    @cached_property
    def heard(self) -> set[int]:
        """Ranks with a line that the scan kept, recent progress, a file of their own, a dump or a trace."""
        ranks = {sighting.rank for found in self.ids.sightings.values() for sighting in found}
        ranks |= {self.ids.own_file_rank(stretch.log) for stretch in self.stretches if stretch.stop}
        ranks |= {dump.rank for dump in self.dumps} | {trace.rank for trace in self.traces}
        ranks |= {seen.fact.rank for seen in self.all(Announced)}
        if len(ranks - {None}) < self.ids.world or not self.ids.world_is_known:
            ranks |= self.history.recent_ranks().keys()
        return {rank for rank in ranks if rank is not None and rank < self.max_ranks}

    @cached_property
    def settings(self) -> dict[str, str]:
        return {sighting.fact.name: sighting.fact.value for sighting in self.all(Setting)}

    def quote(self, seen: Sighting[Any] | Spoken) -> Quote:
        line = seen.line if isinstance(seen, Spoken) else seen.event
        return seen.stretch.log.quote(self.reader, line.offset, line.text)

    def time(self, seen: Sighting[Any]) -> float | None:
        """When it was written, or else the last time stated before it."""
        time = self.calendar.time(seen.event)
        return self.calendar.time_before(seen.stretch.log, seen.event.offset) if time is None else time

    def seconds_between(self, first: Sighting[Any], second: Sighting[Any]) -> float | None:
        """By the lines' own times, with a difference of zones between their files taken out."""
        a, b = self.calendar.time(first.event), self.calendar.time(second.event)
        if a is None or b is None:
            return None
        starts = [self.calendar.time_after(seen.stretch.log, seen.stretch.start) for seen in (first, second)]
        apart = starts[1] - starts[0] if starts[0] is not None and starts[1] is not None else 0
        zones = round(apart / _ZONE_STEP) * _ZONE_STEP
        # Files begin together. A whole number of quarter hours between their first lines is a zone.
        began_late = a == starts[0] or b == starts[1]
        return b - a - (zones if abs(zones) >= 2 * _ZONE_STEP and abs(apart - zones) < 120 and not began_late else 0)

    def is_before(self, first: Sighting[Any], second: Sighting[Any]) -> bool:
        """Whether that is sure, from their places in one stream or from clearly different times."""
        if first.stretch is second.stretch and first.event.speaker.node == second.event.speaker.node:
            return first.event.offset < second.event.offset
        return (self.seconds_between(first, second) or 0) > _CLOCK_DOUBT

    @cached_property
    def period(self) -> tuple[float, float] | None:
        """The first and last time in the job's own output."""
        largest = sorted(self.stretches, key=lambda stretch: stretch.start - stretch.stop)
        times = []
        for stretch in islice((s for s in largest if s.stop and not is_kernel_log(self.reader, s.log)), 3):
            ends = (
                self.calendar.time_after(stretch.log, stretch.start),
                self.calendar.time_before(stretch.log, stretch.stop),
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


_KERNEL_STAMP = re.compile(rb"\[(?: *\d+\.\d{6}|\w{3} \w{3} [ \d]\d [\d:]{8} \d{4})\] ")


def attempts_of(
    scanned: Sequence[tuple[Source, Digest]], spec: ScanSpec, reader: Reader, max_ranks: int
) -> list[Attempt]:
    logs = [Log(source, digest) for source, digest in scanned if isinstance(digest, TextDigest)]
    calendar = Calendar(logs, reader)
    attempts = [
        Attempt(number, with_notes(stretches), [], [], spec, reader, calendar, max_ranks)
        for number, stretches in enumerate(split_attempts(logs, spec, reader, calendar))
    ]
    for source, digest in scanned:
        if isinstance(digest, TextDigest):
            continue
        number = place_of(source.name).attempt
        attempt = attempts[-1 if number is None or number >= len(attempts) else number]
        if isinstance(digest, TraceDigest):
            attempt.traces.append(digest)
        elif (
            isinstance(digest, DumpDigest)
            and digest.rank is not None
            and digest.rank < max_ranks
            and not digest.problem
        ):
            attempt.dumps.append(Dump(source, digest, digest.rank))
    return attempts
