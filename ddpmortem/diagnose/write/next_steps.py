"""What to switch on or collect when the evidence does not settle it, for this PyTorch version and backend."""

import re

from ddpmortem.catalog.remedies import term
from ddpmortem.correlate.tool_files import is_json_metrics
from ddpmortem.diagnose.state.doings.recorded import all_ranks_ended
from ddpmortem.diagnose.state.ends.errors import UNRECOGNIZED
from ddpmortem.diagnose.state.job_kind.start_up import endless_connecting, unjoined
from ddpmortem.diagnose.state.job_state import JobState
from ddpmortem.facts.claims import Claim
from ddpmortem.facts.events import Counters, Timeout
from ddpmortem.facts.recorded import Recorded, Supervised, Watched
from ddpmortem.ingest.formats.collectives.c10d import backend_in
from ddpmortem.record.releases import release_of
from ddpmortem.report.masking import mask

_ALL_LOGS = "Collect the output of every rank and node (torchrun --log-dir logs --tee 3), and analyze it together."
_RUN = "Rerun as {}: it saves every rank's output, stack and collectives."
_IS_IT_RUNNING = (
    "If the job still runs, `ddpmortem snapshot` on its node checks it (or `py-spy dump --pid PID`, twice)."
)
_PRINT_STEPS = "Next time, start it as {}, or set PYTHONUNBUFFERED=1 and print each step."
_SNAPSHOT = "While it hangs, run `ddpmortem snapshot` on its node: it names the rank that is stuck, and the line."
_STACKS = "Or add `py-spy dump --pid PID` of each rank, taken while it hangs: the one that differs is at fault."
_WATCH_LONGER = "To rule out slow work, watch for longer: `ddpmortem snapshot --seconds 60`."
_NETWORK = "All ranks joined, so look at the network: rerun with NCCL_DEBUG=INFO, and add each node's `dmesg -T`."
_NO_RANK_RECORDED = (
    "`ddpmortem run` recorded no rank. Either none started, or their Python did not get PYTHONPATH, as in a container: "
    "then call `ddpmortem.record.start()` in the script."
)
_GLOO = (
    "Gloo writes no flight-recorder dump by itself. With PyTorch 2.8 or later, set TORCH_FR_BUFFER_SIZE=2000 and, on "
    "an error, write torch._C._distributed_c10d._dump_fr_trace() to a file whose name ends with the rank."
)
_DESYNC = "Rerun with {0}DESYNC_DEBUG=1 {0}ASYNC_ERROR_HANDLING=1: the timeout then names the lagging ranks."
_RECORDER = (
    "Rerun with TORCH_NCCL_TRACE_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1 "
    "TORCH_NCCL_DEBUG_INFO_TEMP_FILE=/shared/dir/trace_ and add the dumps"
)
_NO_RESTARTS = ". Set `--max-restarts 0` too: in this PyTorch, a dump aborts the ranks of the next restart."
_ANY_RELEASE = " (NCCL, PyTorch 2.3 or later; up to 2.6, only without elastic restarts)."


def torch_version(state: JobState) -> tuple[int, int] | None:
    """As stated, or the earliest that prints what the logs hold."""
    attempt = state.attempt
    if stated := re.match(r"(\d+)\.(\d+)", attempt.settings.get("torch", "")):
        return int(stated[1]), int(stated[2])
    timeouts = attempt.all(Timeout)
    if attempt.all(Counters):
        return 2, 3
    if timeouts and backend_in(timeouts[0].event.head):
        return (2, 2) if any(seen.event.writer.rank is not None for seen in timeouts) else (2, 1)
    return None


def recorder_values(state: JobState) -> dict[str, str]:
    """The job's profile, and what `ddpmortem run` can do in its release of torch."""
    values = state.profile.values
    version = state.attempt.settings.get("torch") or values.get("torch", "")
    return values | ({"records_memory": "yes"} if release_of(version).oom_observer else {})


def _for_a_hang(state: JobState) -> str:
    version, stated = torch_version(state), state.attempt.settings.get("torch")
    if state.backend == "gloo":
        return _GLOO
    if version is not None and version < (2, 2):
        return _DESYNC.format("NCCL_")
    if not stated:
        return _RECORDER + _ANY_RELEASE
    release = release_of(stated)
    if not release.variables:
        return _DESYNC.format("TORCH_NCCL_")
    return _RECORDER + (_NO_RESTARTS if release.dump_signal_stays else ".")


def _for_silence(state: JobState) -> list[str]:
    attempt = state.attempt
    if (attempt.metrics or attempt.sections) and all(is_json_metrics(attempt.reader, s.log) for s in attempt.sections):
        return ["Metrics show how training went, but not how the job ended. For that, add its logs."]
    if jobs := state.accounting.undecided:
        return [f"The sacct table lists {jobs} jobs, and nothing says which this is. Give `sacct -j JOB` instead."]
    has_no_log = all(section.log.is_tool_file for section in attempt.sections)
    if state.survival.clean_end.shown or has_no_log or all_ranks_ended(state):
        return []
    ended = "If it has ended, ask the scheduler how (`sacct -j JOB`, `kubectl describe pod`), and add `dmesg -T`."
    if attempt.all(Watched):
        return ["The snapshot shows the job making progress. If it stays quiet, take another, or print each step."]
    if attempt.all(Recorded):
        return ["The recorder saw no stall and no exit: the job still runs, or was killed outright.", ended]
    start_up = unjoined(state) | endless_connecting(state)
    if start_up and (remedy := term("stuck_at_start", state.profile.values | start_up)):
        return [mask(remedy.text), _IS_IT_RUNNING]
    doing = state.last_lines.of_job
    if doing and (remedy := term("if_stuck", state.profile.values | {"activity": doing.activity.name})):
        there = f"The logs just stop, while the job was {doing.activity.doing}. If it hangs there: {remedy.text}"
        return [there, _IS_IT_RUNNING, ended]
    stopped = f"The logs just stop: the job may have hung, or be running silently. {_IS_IT_RUNNING}"
    return [stopped, _PRINT_STEPS.format(_recorded_launch(state)), ended]


def _recorded_launch(state: JobState) -> str:
    command = term("recorded_launch", state.profile.values)
    assert command is not None
    return command.text


def _by_hand(state: JobState, root: Claim) -> list[str]:
    attempt = state.attempt
    steps, wanted = [], state.traits_of(root).collect
    is_partial = not attempt.ids.world_is_known or len(attempt.heard) < attempt.ids.world
    is_open = (not root.ranks and not root.hosts) or root.confidence == "possible"
    if is_partial and is_open and "all_logs" in wanted:
        steps.append(_ALL_LOGS)
    if "everyone" in root.values and state.backend == "nccl" and not attempt.dumps:
        return [_NETWORK, _for_a_hang(state)]
    if is_open and "collectives" in wanted:
        missing = attempt.ids.world - len(state.alignment.dumped)
        if not attempt.dumps:
            steps.append(_for_a_hang(state))
        elif missing > 0:
            steps.append(f"{missing} of {attempt.ids.world} dumps are missing: look on each node's local disk.")
        elif not attempt.all(Recorded) or root.victims:
            steps.append(_NETWORK)
    if "crash_stack" in wanted and not root.stack:
        steps.append("Rerun with PYTHONFAULTHANDLER=1, so that the crash prints the Python stack.")
    return steps


def next_steps(state: JobState, root: Claim | None) -> list[str]:
    attempt = state.attempt
    if root is None:
        return _for_silence(state)
    if root.cause == UNRECOGNIZED and "exception" not in root.values:
        return ["The traceback is truncated. Add its last lines, which name the error."]
    if "no_stacks" in root.values and (how := term("memory_stacks", recorder_values(state) | root.values)):
        return [f"The snapshot has no stack for most of the memory. To see which lines hold it, {how.text}."]
    if attempt.all(Watched) and not state.fatal:
        if len(attempt.all(Watched)) < attempt.ids.world and not root.ranks:
            return ["Take a snapshot on the job's other nodes too, and analyze them together."]
        return [_WATCH_LONGER] if root.confidence == "possible" else []
    if root.values.keys() & {"late", "alone", "departed"} and root.confidence != "possible":
        return []
    by_hand = _by_hand(state, root)
    lacks_stack = "stacks" in state.traits_of(root).collect and not root.stack and "everyone" not in root.values
    record = _NO_RANK_RECORDED if attempt.all(Supervised) else _RUN.format(_recorded_launch(state))
    commands = [record] if (by_hand or lacks_stack) and not attempt.all(Recorded) else []
    commands += [_SNAPSHOT] if lacks_stack else []
    # With dumps in hand, the rest is on other disks or in the network, which is quicker to look at than a rerun.
    steps = by_hand + commands if attempt.dumps else commands + by_hand
    return [*steps, _STACKS] if lacks_stack else steps
