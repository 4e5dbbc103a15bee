"""Joins every clue of one attempt into global ranks and their hosts. What stays unknown is None."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from ddpmortem.correlate.logs import Log, LogSection, RankEvent
from ddpmortem.correlate.ranks import shape
from ddpmortem.correlate.ranks.labels import Node, RankLabels, agreed, node_of, short_host
from ddpmortem.facts.events import NOBODY, Address, Announced, CommInit, Event, Exit, LineSource, Timeout

Process = tuple[str, int]
"""A host, which may be empty, and a pid."""
_USUAL_NODE_SIZE = 8
_MOST_ON_A_HOST = 1024


class Identities:
    def __init__(self, sections: Sequence[LogSection], known_world: int, known_ranks: set[int], max_ranks: int) -> None:
        """`known_world` and `known_ranks` are what dumps and traces say."""
        self._max_ranks = max_ranks
        self.labels = labels = RankLabels(sections, max_ranks)
        self.assumed_single_node = False
        self.absurd = {log for log, writer in labels.everyone if (writer.rank or 0) >= max_ranks}
        self._file_ranks = self._learn_file_ranks()
        declared = max(known_world, shape.declared_size(labels))
        self._processes, widest = self._world_communicator(declared)
        pairs = list(self._local_pairs())
        self._bases = agreed((node, rank - local) for node, rank, local in pairs if rank >= local)
        self._processes |= self._named_processes()
        self.node_size = shape.node_size(labels, pairs)
        ranks = {rank for _, rank in labels.stated}
        ranks.update(known_ranks, self._processes.values(), self._file_ranks.values(), (rank for _, rank, _ in pairs))
        self.single_node = shape.is_single_node(labels, pairs, ranks, self.node_size)
        declared, files = max(declared, widest), len(set(self._file_ranks.values()))
        found = shape.world_of(labels, declared, ranks, self.node_size, self.single_node, files)
        self.world, self.world_is_known, self.world_is_exact = found
        self.world_is_declared = 0 < self.world == declared

    node_of = staticmethod(node_of)

    def widen(self, progress_lines: Counter[int]) -> None:
        """Ranks that print only progress count too. An unbroken row of them, each heard twice, is the world."""
        top = max(progress_lines, default=-1) + 1
        is_row = 1 < top == len(progress_lines) and min(progress_lines.values()) > 1 and top >= self.world
        self.world_is_exact = is_row or (self.world_is_exact and top <= self.world)
        self.world_is_known = is_row or (self.world_is_known and (top <= self.world or self.labels.tasks_are_ranks))
        self.world = max(self.world, top)

    def learn_base(self, log: Log, rank: int) -> None:
        """A log-dir file's own lines name its rank."""
        if log.path_info.local is not None and log.path_info.local <= rank < self._max_ranks:
            self._bases.setdefault(("files", log.path_info.origin), rank - log.path_info.local)
            self.world = max(self.world, rank + 1)

    @cached_property
    def rank_events(self) -> dict[type, list[RankEvent[Any]]]:
        """Every event by the kind of its fact, with its rank. Ask only when all has been learnt."""
        section = writer = rank = None
        for seen in self.labels.in_order:
            if seen.event.writer is not writer or seen.section is not section:
                section, writer = seen.section, seen.event.writer
                rank = self.rank_of(section.log, writer)
            seen.rank = rank
        return self.labels.rank_events

    def rank_of(self, log: Log, writer: LineSource) -> int | None:
        rank = self.labels.stated_rank(log, writer)
        if rank is None and writer.pid is not None:
            rank = self.rank_of_process(writer.host or writer.node, writer.pid)
        if rank is None:
            rank = self._file_ranks.get(log)
        if rank is None:
            rank = self._from_local_or_tag(log, writer)
        return rank if rank is None or rank < self._max_ranks else None

    def _from_local_or_tag(self, log: Log, writer: LineSource) -> int | None:
        labels = self.labels
        local = labels.local(log, writer)
        rank = None if local is None else self.rank_of_local(node_of(log, writer), local)
        if rank is None and writer.tag is not None and labels.tags_are_global:
            may_be_local = writer.tag == local and not self.single_node and not labels.tags_exceed_locals
            return None if may_be_local or (self.world_is_declared and writer.tag >= self.world) else writer.tag
        return rank

    def rank_of_local(self, node: Node, local: int) -> int | None:
        if node in self._bases:
            return self._bases[node] + local
        self.assumed_single_node |= self.single_node and not self._bases
        return local if self.single_node else None

    def rank_of_process(self, host: str | None, pid: int) -> int | None:
        rank = self._processes.get((short_host(host), pid)) if host else None
        return self._pids.get(pid) if rank is None and (not host or short_host(host) not in self._pid_hosts) else rank

    @cached_property
    def _pids(self) -> dict[int, int]:
        return agreed((pid, rank) for (_, pid), rank in self._processes.items())

    @cached_property
    def _pid_hosts(self) -> set[str]:
        return {host for host, _ in self._processes}

    def ranks_of_exit(self, log: Log, event: Event, exit: Exit) -> list[int]:
        if exit.tasks:
            return [task for task in exit.tasks if task < self._max_ranks] if self.labels.tasks_are_ranks else []
        rank = exit.rank
        if rank is None and exit.pid is not None:
            rank = self.rank_of_process(event.writer.node, exit.pid)
        if rank is None and exit.local is not None:
            rank = self.rank_of_local(node_of(log, event.writer), exit.local)
        if rank is None and exit.by.wraps_one_command:
            rank = self.rank_of(log, event.writer)
        return [rank] if rank is not None and rank < self._max_ranks else []

    def own_file_rank(self, log: Log) -> int | None:
        """The rank of a file that only one process writes to."""
        return self.rank_of(log, NOBODY) if log.path_info.local is not None or log in self._file_ranks else None

    def _learn_file_ranks(self) -> dict[Log, int]:
        named, spoken = {}, {}
        for log, writers in self.labels.writers.items():
            ranks = {s.rank for s in writers if s.rank is not None}
            if log in self.labels.launcher_logs or len(ranks) > 1 or log.path_info.local is not None:
                continue
            if log.path_info.rank is not None:
                named[log] = ranks.pop() if ranks else log.path_info.rank
            elif ranks and not any(s.task is not None or s.local is not None for s in writers):
                spoken[log] = ranks.pop()
        # One file in which one rank speaks may still be everybody's; a set of such files is not.
        found = named | (spoken if len(set(spoken.values())) > 1 else {})
        return {log: rank for log, rank in found.items() if rank < self._max_ranks}

    def _introductions(self) -> Iterator[tuple[Log, Event, Exit | Announced]]:
        yield from self.labels.said(Exit)
        yield from self.labels.said(Announced)

    def _local_pairs(self) -> Iterator[shape.Pair]:
        labels = self.labels
        for log, writer, local in labels.locals:
            rank = labels.stated_rank(log, writer) if writer.rank is not None else None
            rank = self._processes.get((short_host(writer.host or ""), writer.pid or 0)) if rank is None else rank
            if rank is not None:
                yield node_of(log, writer), rank, local
        for log, event, _ in labels.said(Timeout) if labels.locals and labels.tags_are_global else ():
            tag, own = event.writer.tag, labels.local(log, event.writer)
            is_bare = labels.stated_rank(log, event.writer) is None
            if is_bare and tag is not None and own is not None and own <= tag < self._max_ranks:
                yield node_of(log, event.writer), tag, own
        for log, event, fact in self._introductions():
            own = labels.local(log, event.writer) if fact.local is None and type(fact) is Announced else fact.local
            if fact.rank is not None and own is not None and own <= fact.rank < self._max_ranks:
                yield node_of(log, event.writer), fact.rank, own

    def _world_communicator(self, declared: int) -> tuple[dict[Process, int], int]:
        """The ranks in NCCL's widest communicator and its size, if that is the world."""
        inits = [(event.writer, init) for _, event, init in self.labels.said(CommInit) if init.size <= self._max_ranks]
        widest = max((init.size for _, init in inits), default=0)
        members = ((s, init) for s, init in reversed(inits) if init.size == widest > init.group_rank)
        ranks = {(short_host(s.host or ""), s.pid or 0): init.group_rank for s, init in members}
        # Two processes with the same number mean that there is a wider one.
        is_world = widest == declared or (widest > declared and len(set(ranks.values())) == len(ranks))
        return (ranks, widest) if is_world else ({}, 0)

    def _named_processes(self) -> dict[Process, int]:
        found = {}
        for log, event, fact in self._introductions():
            base = self._bases.get(node_of(log, event.writer)) if type(fact) is Announced else None
            rank = base + fact.local if fact.rank is None and base is not None and fact.local is not None else fact.rank
            if fact.pid and rank is not None and rank < self._max_ranks:
                found[short_host(fact.host or event.writer.node or ""), fact.pid] = rank
        for s, rank in self.labels.stated:
            if s.pid is not None:
                found[short_host(s.host or s.node or ""), s.pid] = rank
        return found

    @cached_property
    def hosts(self) -> dict[int, str]:
        """By rank. A prefix's name for a pod, a container or a machine serves only where the job names no host."""
        known = self._spread(self._stated_hosts())
        ranks_of: dict[str, set[int]] = defaultdict(set)
        for log, s in self.labels.everyone:
            if s.node and (rank := self.rank_of(log, s)) is not None:
                ranks_of[short_host(s.node)].add(rank)
        for (name, _), rank in self._processes.items():
            if name in self._label_names:
                ranks_of[name].add(rank)
        labelled: dict[int, str] = {}
        for name, ranks in sorted(ranks_of.items()):
            hosts = {known[rank] for rank in ranks if rank in known}
            # A lone name may be that of a machine that only gathered the output of others.
            spans_nodes = len({rank // max(self.node_size, _USUAL_NODE_SIZE) for rank in ranks}) > 1
            if len(hosts) <= 1 and not (len(ranks_of) == 1 and (spans_nodes or hosts - {name})):
                labelled |= dict.fromkeys(ranks, min(hosts, default=name))
        return self._spread(labelled | known) if labelled else known

    @cached_property
    def _label_names(self) -> set[str]:
        return {short_host(s.node) for _, s in self.labels.everyone if s.node}

    def _stated_hosts(self) -> dict[int, str]:
        unsure = {"", "localhost", *self._label_names}
        found = {rank: host for (host, _), rank in self._processes.items() if host not in unsure}
        for log, s in self.labels.everyone:
            if s.host and (rank := self.rank_of(log, s)) is not None and rank not in found:
                found[rank] = short_host(s.host)
        for log, event, fact in self._introductions():
            if fact.host and short_host(fact.host) != "localhost":
                ranks = self.ranks_of_exit(log, event, fact) if isinstance(fact, Exit) else [fact.rank]
                known = (rank for rank in ranks if rank is not None and rank < self._max_ranks)
                found |= dict.fromkeys(known, short_host(fact.host))
        return self._hosts_by_task() | found

    def _spread(self, found: dict[int, str]) -> dict[int, str]:
        """Adds the ranks that share a node with one whose host is known."""
        if self.single_node and self.world <= _MOST_ON_A_HOST and len(names := set(found.values())) == 1:
            return dict.fromkeys(range(self.world), names.pop()) | found
        # Nodes are equal as a rule, so a rank shares the host of those in its block.
        size = self.node_size
        if size > 1 and all(base % size == 0 for base in self._bases.values()):
            blocks = agreed((rank // size, host) for rank, host in found.items())
            if len(blocks) == len({rank // size for rank in found}):
                return {rank: blocks[rank // size] for rank in range(self.world) if rank // size in blocks} | found
        return found

    def _hosts_by_task(self) -> dict[int, str]:
        """srun names the host of each task that failed, and a task that is a launcher has a node's ranks."""
        exits = (exit for _, _, exit in self.labels.said(Exit))
        names = {("task", task): short_host(exit.host) for exit in exits if exit.host for task in exit.tasks}
        bases = ((self._bases[node], name) for node, name in names.items() if node in self._bases)
        return {base + local: name for base, name in bases for local in range(self.node_size)}

    @cached_property
    def addresses(self) -> dict[str, str]:
        """Hosts by the address that NCCL bound to."""
        said = [(address.ip, event.writer.host) for _, event, address in self.labels.said(Address)]
        said += [(init.ip, event.writer.host) for _, event, init in self.labels.said(CommInit) if init.ip]
        return agreed((ip, short_host(host)) for ip, host in said if host)

    @cached_property
    def devices(self) -> dict[int, CommInit]:
        """By rank: the line that names its GPU."""
        return {seen.rank: seen.fact for seen in self.rank_events.get(CommInit, ()) if seen.rank is not None}
