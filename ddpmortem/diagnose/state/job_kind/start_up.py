"""Had the job got going? What fails at the first collective is set-up, and the same error much later is a fault."""

from collections import Counter
from itertools import islice
from typing import Any

from ddpmortem.correlate.logs import RankEvent
from ddpmortem.diagnose.state.ends.process_ends import ProcessEnds
from ddpmortem.facts.events import Announced, Timeout
from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.facts.phrases import ranks_phrase
from ddpmortem.facts.sources import Span
from ddpmortem.ingest.formats.remarks import is_scripts_own

_SETTING_UP = lazy_regex(
    r"init_process_group|init_distributed\w*|new_group|_verify_\w+_across_\w+|_sync_module_states|_ddp_init_helper"
    r"|_broadcast_model|_sync_params_and_buffers|init_device_mesh|ncclCommInitRank|init_worker_distributed_environment"
)
_FIRST_CALLS, _MANY_CALLS = 2, 100
_ERRORS = 64
_TRIES, _TRYING_SECONDS = 3, 30
_LINES_READ_ON = 100


def job_stage(ends: ProcessEnds) -> dict[str, str]:
    """`stage` is `start` or `running`. A log without steps may be an excerpt, so either takes proof."""
    calls = max((seen.fact.seq or 0 for seen in ends.attempt.all(Timeout)), default=0)
    if calls > _MANY_CALLS or ends.attempt.history.has_trained():
        return {"stage": "running"}
    frames = (frame for error in ends.fatal[:_ERRORS] for frame in error.frames)
    is_start = 0 < calls <= _FIRST_CALLS or any(_SETTING_UP.fullmatch(frame.function) for frame in frames)
    return {"stage": "start"} if is_start else {}


def unjoined(ends: ProcessEnds) -> dict[str, str]:
    """Where each rank says that it joins, which ones never did, and which did so twice."""
    attempt = ends.attempt
    joins = [seen for seen in attempt.all(Announced) if seen.fact.joins]
    if not joins or not attempt.ids.world_is_declared or attempt.history.last_step() is not None:
        return {}
    times: Counter[int | None] = Counter()
    for seen in joins:
        times[seen.fact.rank] += seen.event.count
    absent = [rank for rank in range(attempt.ids.world) if rank not in times]
    if not absent or not (ends.fatal or _ends_log(joins[-1], ends)):
        return {}
    twice = sorted(rank for rank, count in times.items() if rank is not None and count > 1)
    values = {"never_joined": ranks_phrase(absent, capital=True), "joining": str(attempt.ids.world)}
    return values | ({"joined_twice": ranks_phrase(twice)} if twice else {})


def endless_connecting(ends: ProcessEnds) -> dict[str, str]:
    """The log ends while c10d tries the master again and again."""
    tries = [error for error in ends.minor if error.role == "harmless" and "master" in error.values]
    if sum(error.seen.event.count for error in tries) < _TRIES or ends.attempt.history.last_step() is not None:
        return {}
    first, last = (ends.attempt.timestamps.time(error.seen.event) for error in (tries[0], tries[-1]))
    is_long = first is None or last is None or last - first >= _TRYING_SECONDS
    return tries[-1].values if is_long and _ends_log(tries[-1].seen, ends) else {}


def _ends_log(seen: RankEvent[Any], ends: ProcessEnds) -> bool:
    lines = ends.attempt.reader.lines(seen.section.log.source, Span(seen.event.offset, seen.section.stop), size=1 << 13)
    later = list(islice(lines, 1, _LINES_READ_ON + 1))
    return len(later) < _LINES_READ_ON and not any(line.text.strip() and is_scripts_own(line) for line in later)
