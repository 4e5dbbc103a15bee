"""An attempt with its errors named and weighed: what all detectors start from."""

from functools import cached_property

from ddpmortem.catalog.loader import Catalog
from ddpmortem.correlate.alignment import Alignment
from ddpmortem.correlate.attempt import Attempt
from ddpmortem.correlate.waits import align
from ddpmortem.diagnose.exits import exits_in, unexplained
from ddpmortem.diagnose.kernel_lines import belongs_to_job, is_from_kernel
from ddpmortem.diagnose.survival import Survival
from ddpmortem.diagnose.troubles import PEER_LOST, TIMEOUT, Trouble, among, troubles_in
from ddpmortem.facts.events import Mark


class Scene:
    def __init__(self, attempt: Attempt, catalog: Catalog) -> None:
        self.attempt = attempt
        self.catalog = catalog
        self.exits = exits_in(attempt)
        self.survival = Survival(attempt, self.exits)
        self.troubles = [
            t
            for t in troubles_in(attempt)
            if t.rank is not None or not is_from_kernel(t, attempt) or belongs_to_job(t, attempt)
        ]
        self.survival.mark(self.troubles)
        self.troubles += unexplained(self.exits, self.troubles)
        self.fatal: list[Trouble] = []
        self.minor: list[Trouble] = []
        for trouble in self.troubles:
            is_fatal = trouble.role in ("cause", "symptom") and not trouble.survived
            (self.fatal if is_fatal else self.minor).append(trouble)
        self.timeouts = among(self.fatal, TIMEOUT)
        self.lost_peers = among(self.fatal, PEER_LOST)

    @cached_property
    def alignment(self) -> Alignment:
        return align(self.attempt)

    @cached_property
    def timed_out(self) -> dict[int, Trouble]:
        return _first_by_rank([trouble for trouble in self.timeouts if not trouble.is_hearsay])

    @cached_property
    def lost_peer(self) -> dict[int, Trouble]:
        return {rank: t for rank, t in _first_by_rank(self.lost_peers).items() if rank not in self.timed_out}

    @cached_property
    def complained(self) -> dict[int, Trouble]:
        """The first fatal error that each rank printed."""
        return _first_by_rank(
            [t for t in self.fatal if not t.is_hearsay and (t.raised or not t.bare) and not t.is_a("scheduler")]
        )

    @cached_property
    def left(self) -> set[int]:
        """Ranks that reached the end of their program without an error."""
        marks = self.attempt.all(Mark)
        said = {mark.rank for mark in marks if mark.fact.what in ("left", "finished") and mark.rank is not None}
        failed = {end.rank for end in self.exits.failed}
        return (said | self.exits.clean) - self.complained.keys() - failed

    def hosts_of(self, ranks: list[int]) -> list[str]:
        hosts = self.attempt.ids.hosts
        return sorted({hosts[rank] for rank in ranks if rank in hosts})

    @cached_property
    def backend(self) -> str | None:
        attempt = self.attempt
        named = [dump.digest.backend for dump in attempt.dumps[:4]] + [trace.backend for trace in attempt.traces[:4]]
        if backend := next(filter(None, named), None):
            return backend
        text = " ".join(
            t.seen.event.head + (t.link.hit_text if t.link else t.seen.event.text) for t in self.fatal[:50]
        ).lower()
        if "nccl" in text or "NCCL" in attempt.settings or attempt.ids.devices:
            return "nccl"
        return "gloo" if "gloo" in text or "monitoredbarrier" in text else None


def _first_by_rank(troubles: list[Trouble]) -> dict[int, Trouble]:
    found: dict[int, Trouble] = {}
    for trouble in troubles:
        if trouble.rank is not None:
            known = found.setdefault(trouble.rank, trouble)
            # The traceback says more than the line that was logged just before it.
            if known.raised is None and trouble.raised is not None and trouble.cause == known.cause:
                found[trouble.rank] = trouble
    return found
