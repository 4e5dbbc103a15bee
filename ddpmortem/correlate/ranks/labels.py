"""Who speaks in an attempt's logs, and what each kind of number means there."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, TypeVar

from ddpmortem.correlate.logs import F, Log, LogSection, RankEvent
from ddpmortem.facts.events import LARGEST_NODE, NOBODY, Counters, Event, Exit, LineSource, Mark, Stopping, Timeout
from ddpmortem.facts.lazy_regex import lazy_regex

Node = tuple[str, object]
"""Where local ranks count from 0: a host label, a launcher's task, or the files of one launcher."""
K = TypeVar("K")
V = TypeVar("V")
_FOREIGN_PREFIX = lazy_regex(r"\[rank\d+\]:(?! |$|\[[IWEF]|\[\d{4}-|\[rank\d|[VIWEC]\d{4} )")
_LOGGER_START = lazy_regex(r"W\d{4} [\d:.]+ +\d+")
_WRITER_OF = attrgetter("writer")
_LOG_EVENT_FACT = attrgetter("section.log", "event", "fact")


@lru_cache(maxsize=1 << 14)
def short_host(name: str) -> str:
    return name if name.replace(".", "").isdecimal() else name.partition(".")[0]


def agreed(pairs: Iterable[tuple[K, V]]) -> dict[K, V]:
    """Each key that has only one value."""
    found: dict[K, V] = {}
    disputed = {key for key, value in pairs if found.setdefault(key, value) != value}
    return {key: value for key, value in found.items() if key not in disputed}


def node_of(log: Log, writer: LineSource) -> Node:
    if writer.node is not None:
        return "node", short_host(writer.node)
    task = log.path_info.task if writer.task is None else writer.task
    return ("task", task) if task is not None else ("files", log.path_info.origin)


class RankLabels:
    def __init__(self, sections: Sequence[LogSection], max_ranks: int) -> None:
        self.max_ranks = max_ranks
        self.rank_events: dict[type, list[RankEvent[Any]]] = defaultdict(list)
        """By the kind of their fact. Their ranks are for `Identities` to fill in."""
        self.writers: dict[Log, tuple[LineSource, ...]] = {}
        self.in_order: list[RankEvent[Any]] = []
        for section in sections:
            self.writers[section.log] = tuple(dict.fromkeys(map(_WRITER_OF, section.events)))
            for event in section.events:
                seen = RankEvent(section, event, event.fact, None)
                self.in_order.append(seen)
                self.rank_events[type(event.fact)].append(seen)
        self.everyone = [(log, writer) for log, found in self.writers.items() for writer in found or (NOBODY,)]
        self.launcher_logs = {log for log, _, _ in self.said(Stopping)}
        self.launcher_logs |= {log for log, _, exit in self.said(Exit) if exit.by.starts_ranks}
        self.launcher_logs |= {log for log, _, mark in self.said(Mark) if mark.what == "signalled" or mark.launcher}
        self.tasks_are_ranks = not self.launcher_logs and all(
            s.task is None or s.rank in (None, s.task) for _, s in self.everyone
        )
        highest = max((exit.rank or 0 for _, _, exit in self.said(Exit) if exit.summary), default=0)
        self._role_tee: dict[Log, int] = {}
        """The logs in which a lone `[rankN]:` is a launcher's, each with a number that no local rank reaches."""
        self._torn: set[LineSource] = set()
        # A rank too high to be local, with no second prefix, leaves no doubt.
        doubtful = {
            log for log, s in self.everyone if s.rank is not None and (s.rank < LARGEST_NODE or s.local is not None)
        }
        for section in sections:
            if section.log in doubtful:
                self._learn_prefixes(section, highest)
        self.stated = [(s, rank) for log, s in self.everyone if (rank := self.stated_rank(log, s)) is not None]
        """Everyone whose prefix gives a global rank."""
        self.locals = [
            (log, s, local)
            for log, s in self.everyone
            if (s.local is not None or log.path_info.local is not None or self._role_tee)
            and (local := self.local(log, s)) is not None
        ]
        """Everyone whose local rank is known."""
        self.tags_exceed_locals = any(local < (s.tag or 0) for _, s, local in self.locals)

    def _learn_prefixes(self, section: LogSection, highest_in_summary: int) -> None:
        writers, events = self.writers[section.log], section.events
        if not (doubled := _doubled(writers, events)):
            if _has_rank_role(writers, events, highest_in_summary):
                self._role_tee[section.log] = LARGEST_NODE
        elif _is_mostly_doubled(events):
            # A progress bar may part torch's prefix from the launcher's. No node has as many ranks as precede another.
            bases = ((s.rank or 0) - (s.local or 0) for s in doubled)
            highest = max(s.local or 0 for s in doubled)
            self._role_tee[section.log] = min((base for base in bases if base > highest), default=LARGEST_NODE)
        else:
            self._torn |= doubled

    def said(self, kind: type[F]) -> Iterator[tuple[Log, Event, F]]:
        return map(_LOG_EVENT_FACT, self.rank_events.get(kind, ()))

    def stated_rank(self, log: Log, writer: LineSource) -> int | None:
        """The global rank, where a prefix gives it outright."""
        rank = None
        if writer.rank is not None and (writer.local is not None or writer.rank >= self._role_tee.get(log, 0)):
            rank = writer.rank
        elif self.tasks_are_ranks:
            rank = log.path_info.task if writer.task is None else writer.task
        return rank if rank is None or rank < self.max_ranks else None

    def local(self, log: Log, writer: LineSource) -> int | None:
        if writer.local is not None:
            return None if self._torn and writer in self._torn else writer.local
        is_launchers = writer.rank is not None and writer.rank < self._role_tee.get(log, 0)
        return writer.rank if is_launchers else log.path_info.local

    def launchers(self) -> int:
        """Each node's torchrun greets once. Lines in two files may be copies, unless their times or pids differ."""
        banners = [(log, event) for log, event, mark in self.said(Mark) if mark.launcher == "torchrun"]
        in_one_file = max(Counter(log for log, _ in banners).values(), default=0)
        return max(in_one_file, len({found[0] for _, e in banners if (found := _LOGGER_START.search(e.head))}))

    @cached_property
    def tags_are_global(self) -> bool:
        """`[Rank 0]` counts within a group. Several processes that call themselves so give that away."""
        runs: dict[tuple[Log, int | None], set[tuple[int | None, int | None]]] = defaultdict(set)
        for log, event, timeout in self.said(Timeout):
            if event.writer.rank is None or (
                event.writer.local is None and event.writer.rank < self._role_tee.get(log, 0)
            ):
                if timeout.group not in (None, "0"):
                    return False
                if timeout.telling == "first":
                    runs[log, timeout.group_rank].add((timeout.seq, timeout.ran_ms))
        if any(counters.group != "0" for _, event, counters in self.said(Counters) if event.writer.rank is None):
            return False
        return all(len(found) < 3 and len({seq for seq, _ in found}) == len(found) for found in runs.values())


def _doubled(writers: Sequence[LineSource], events: list[Event]) -> set[LineSource]:
    """Those whose lines bear two different `[rankN]:` prefixes."""
    paired = {s for s in writers if s.rank is not None and s.local is not None and s.local != s.rank}
    return {e.writer for e in events if e.head.count("[rank") > 1 and e.writer in paired} if paired else set()


def _is_mostly_doubled(events: list[Event]) -> bool:
    """A launcher's prefix precedes each of torch's own, but that of a rank which another cut into only a few."""
    own = [e.writer for e in events if e.writer.rank is not None and (".cpp:" in e.head or e.head.endswith("]: "))]
    return sum(writer.local is not None for writer in own) * 3 >= len(own)


def _has_rank_role(writers: Sequence[LineSource], events: list[Event], highest_in_summary: int) -> bool:
    """Whether torchrun's `--role rank` put a local `[rankN]:` on every line, which looks like torch's own."""
    ranked = [writer for writer in writers if writer.rank is not None]
    highest = max((writer.rank or 0 for writer in ranked), default=-1)
    if not 0 <= highest < LARGEST_NODE or any(writer.local not in (None, writer.rank) for writer in ranked):
        return False
    # torch's own prefix stands before its logger or before a space, and no group counts higher than the world.
    is_foreign = any(_FOREIGN_PREFIX.search(event.head + event.text[:8]) for event in events)
    says_more = any(
        e.writer.rank is not None and (e.writer.tag or 0) > highest and type(e.fact) is Timeout for e in events
    )
    return says_more or (is_foreign and (highest_in_summary > highest or any((s.tag or 0) > highest for s in ranked)))
