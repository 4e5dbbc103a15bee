"""Which events say that a process, a launcher or a whole job is over."""

from enum import Enum, auto
from itertools import takewhile

from msgspec import Struct

from ddpmortem.facts.events import Event, Exit, Link, Mark, Matched, Raised, Timeout
from ddpmortem.facts.launchers import LAUNCHERS
from ddpmortem.facts.signatures import ScanSpec
from ddpmortem.facts.traits import CONNECTION_ERROR

_OUTERMOST = ("<module>", "_run_module_as_main", "_bootstrap")
_GIVING_UP = tuple(name for launcher in LAUNCHERS.values() for name in launcher.gives_up_with)
_WAYS_TO_FAIL = 4
"""Kinds of exception in one run: its cause, a failed clean-up, and two that the other ranks then suffer."""


class Over(Enum):
    """What an event shows to have ended."""

    TRAINING = auto()
    """It finished well, though the script may go on to something else."""
    PERHAPS = auto()
    """An error that a process may have lived through."""
    PROCESS = auto()
    LAUNCHER = auto()
    """With all its children. Other nodes may live on."""
    JOB = auto()


class End(Struct, frozen=True, gc=False):
    event: Event
    over: Over
    who: frozenset[int] = frozenset()
    """The ranks or tasks whose Python ended, where the event names them."""

    @property
    def is_final(self) -> bool:
        return self.over in (Over.LAUNCHER, Over.JOB)


def before_last_failure(ends: list[End], spec: ScanSpec) -> list[int]:
    """For a file that shows fewer runs than the job had. A part that fails in many ways holds several."""
    raised = [
        (end.event.offset, link)
        for end in ends
        if type(end.event.fact) is Raised and not end.is_final
        for link in [link for link in end.event.fact.links if link.type][:1]
    ]
    if len({link.type for _, link in raised}) <= _WAYS_TO_FAIL:
        return []
    # The victims of a run speak last, and must stay with its cause.
    own = [(offset, link.type) for offset, link in raised if not _is_victims(link, spec)]
    return [offset for offset, _ in takewhile(lambda error: error[1] == own[-1][1], reversed(own))][-1:]


def _is_victims(link: Link, spec: ScanSpec) -> bool:
    if link.hits:
        return spec.signatures[link.hits[0].signature].role == "symptom"
    return CONNECTION_ERROR.search(link.type) is not None


def before_second_deaths(ends: list[End]) -> list[int]:
    """Cuts at the first error of each run in which a rank dies that had died before.

    Only tracebacks count, because the tasks whose exits srun reports may be whole nodes.
    """
    cuts: list[int] = []
    died_of: dict[int, tuple[str, ...]] = {}
    is_reported, first_since = False, None
    for end in ends:
        if end.is_final:
            is_reported, first_since = True, None
        elif end.over is Over.PROCESS and type(fact := end.event.fact) is Raised:
            if is_reported and first_since is None:
                first_since = end.event.offset
            # Chained exception hooks print one death twice.
            if any(rank in died_of and (is_reported or died_of[rank] != fact.lines) for rank in end.who):
                cuts.append(first_since or end.event.offset)
                died_of, is_reported, first_since = {}, False, None
            died_of |= dict.fromkeys(end.who, fact.lines)
    return cuts


def end_in(event: Event, spec: ScanSpec) -> End | None:
    fact = event.fact
    if type(fact) is Raised:
        return _raised(event, fact)
    if type(fact) is Exit:
        return (
            End(event, Over.PROCESS, frozenset(fact.tasks)) if fact.by.reports_each_task else End(event, Over.LAUNCHER)
        )
    if type(fact) is Timeout:
        return End(event, Over.PROCESS)
    if type(fact) is Mark:
        over = {"finished": Over.TRAINING, "signalled": Over.LAUNCHER}.get(fact.what)
        return over and End(event, over)
    if type(fact) is Matched:
        signature = spec.signatures[fact.hits[0].signature]
        if signature.traits.ends_job:
            return End(event, Over.JOB)
        if signature.role in ("cause", "symptom") and not fact.says_it_continues:
            return End(event, Over.PROCESS if fact.is_last_words else Over.PERHAPS)
    return None


def _raised(event: Event, raised: Raised) -> End | None:
    if any(link.type.endswith(_GIVING_UP) for link in raised.links):
        return End(event, Over.LAUNCHER)
    # A caught exception's traceback starts at the `try`.
    is_from_top = any(link.frames[0].function in _OUTERMOST for link in raised.links if link.frames)
    if raised.origin != "main" or (raised.whole and not is_from_top):
        return None
    who = event.writer.task if event.writer.rank is None else event.writer.rank
    return End(event, Over.PROCESS if raised.is_hooked else Over.PERHAPS, frozenset(() if who is None else (who,)))
