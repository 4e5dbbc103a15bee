"""Lines of ProcessGroupNCCL, Gloo's monitored barrier, TORCH_DISTRIBUTED_DEBUG and the DDP logger."""

import re
from functools import lru_cache
from typing import Literal

from ddpmortem.facts.events import (
    Announced,
    Counters,
    DdpTiming,
    DesyncReport,
    Fact,
    Fingerprint,
    Laggards,
    Mark,
    Mismatch,
    Running,
    Timeout,
)
from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.facts.operations import operation
from ddpmortem.ingest.formats.line_parser import number, numbers, reads

WATCHDOG_FRAMES = ("ncclCommWatchdog", "ProcessGroupNCCL::Watchdog::run", "WorkNCCL::checkTimeout")
AFTER_TIMEOUT = "] Some NCCL operations have failed or timed out."
"""The watchdog adds this to every timeout."""
AFTER_TIMEOUT_IN_FULL = (
    f"{AFTER_TIMEOUT} Due to the asynchronous nature of CUDA kernels, "
    "subsequent GPU operations might run on corrupted/incomplete data."
)
THREAD_END = "Process group watchdog thread terminated with exception: "
_GROUP = lazy_regex(r"\[PG (?:ID \d+ PG GUID )?(\w{1,64}) ?(?:\(([^()]{0,200})\))? Rank (\d{1,9})\]")
_GROUP_RANK = lazy_regex(r"Rank (\d{1,9})\] (?:Watchdog c|C|Work )")
# A number counts only with the character after it, so that a cut line yields none rather than a wrong one.
_WORK = lazy_regex(
    r"(?:SeqNum=(\d{1,20}), )?(?:OpType=(\w{1,40}), )?(?:TensorShape=\[[^\]]{0,200}\], )?"
    r"(?:NumelIn=(\d{1,20}), )?(?:NumelOut=(\d{1,20}), )?(?:Timeout\(ms\)=(\d{1,20})\))?(?: ran for (\d{1,20}) )?"
)
_WORK_CHARS = 500
_FAILED_WORK = lazy_regex(r"(?:at NCCL work|at work|work sequence id): (\d{1,20})")
_COUNTERS = lazy_regex(r"ast enqueued (?:NCCL )?work: (-?\d{1,20}),.{0,60}? completed (?:NCCL )?work: (-?\d{1,20})")
_FINGERPRINT = lazy_regex(
    r"Rank (\d{1,9})(?: is running(?: inconsistent)?|\] Running) collective: CollectiveFingerPrint\("
    r"(?:SequenceNumber=(\d{1,20}),? ?)?OpType=([A-Z_]{1,40})(?:, TensorShape=\[([^\]]{0,200})\])?"
    r"(?:, TensorDtypes=(\w{1,20}))?"
)
_ABSENT = lazy_regex(r"Ranks? ([\d, ]{1,8000}) failed to pass monitoredBarrier")
_REPORTER = lazy_regex(r"\[(\d{1,9})\] Timeout at collective: \w{1,40}, #(\d{1,20})")
_NEVER_JOINED = lazy_regex(r"ranks \[([\d, ]+)\] are the lagging ranks")
_DID_NOT_JOIN = lazy_regex(r"\[([\d, ]+)\] finished collective #\d+, but didn't join collective #(\d{1,20})")
_ITERATION = lazy_regex(
    r"\[Rank (\d{1,9}) / (\d{1,9})\] \[(?:before |after )?iteration (\d{1,12})\](?:.*? Training (\S+))?"
)
_TIMING = lazy_regex(r"Avg (forward compute|backward compute|backward comm\.) time: (\d{1,20})")
_PHASES: dict[str, Literal["forward", "backward", "comm"]] = {
    "forward compute": "forward",
    "backward compute": "backward",
    "backward comm.": "comm",
}
_PEERS = lazy_regex(r"Expected number of connected peer ranks is : (\d{1,7})")
_UNKNOWN = 1 << 63


@reads("aught collective operation timeout", "timed out in blocking wait", final=True)
def timeout(text: str) -> Fact | None:
    before, has_work, work = text.partition("WorkNCCL(")
    if not has_work:
        return None
    telling: Literal["first", "thread_end", "abort"]
    telling = "abort" if "what():" in before else "thread_end" if "terminated with" in before else "first"
    if group := _GROUP.search(before):
        return Timeout(int(group[3]), *_work(work[:_WORK_CHARS]), _name(group), telling)
    rank = _GROUP_RANK.search(before)
    return Timeout(int(rank[1]) if rank else None, *_work(work[:_WORK_CHARS]), None, telling)


@lru_cache(maxsize=512)
def _work(text: str) -> tuple[int | None, str | None, int | None, int | None, int | None, int | None]:
    """Each rank prints it three times, and most ranks the same."""
    work = _WORK.match(text)
    assert work is not None
    seq, op, numel_in, numel_out, limit, ran = work.groups()
    known = numel_in is not None and int(numel_in) < _UNKNOWN
    return (
        number(seq),
        operation(op) if op else None,
        number(numel_in) if known else None,
        number(numel_out) if known else None,
        number(limit),
        number(ran),
    )


@reads("ast enqueued NCCL work: ", "last enqueued work: ", final=True)
def counters(text: str) -> Fact | None:
    group, found = _GROUP.search(text), _COUNTERS.search(text)
    if group is None or found is None:
        return None
    failed = _FAILED_WORK.search(text)
    enqueued, completed = _count(found[1]), _count(found[2])
    return Counters(
        _name(group), group[2] or "", int(group[3]), enqueued, completed, int(failed[1]) if failed else None
    )


def _count(text: str) -> int:
    """Nothing yet is -1, which some versions print as an unsigned number."""
    count = int(text)
    return count if 0 <= count < _UNKNOWN else 0


def _name(group: re.Match[str]) -> str:
    return "0" if group[2] == "default_pg" else group[1]


def fingerprints(text: str) -> list[Fingerprint]:
    # DETAIL counts from 0, and everything else from 1.
    return [
        Fingerprint(
            int(rank), int(seq) + 1 if seq else None, _exact_operation(op), f"[{shape}]" if shape else "", dtype
        )
        for rank, seq, op, shape, dtype in _FINGERPRINT.findall(text)
    ]


def _exact_operation(op: str) -> str:
    """DETAIL refuses the list form against the tensor form of one collective, so they keep different names."""
    return operation(op) + ("_single" if op.startswith("_") and op.endswith("_BASE") else "")


@reads("Detected mismatch between collectives")
def mismatch(text: str) -> Fact | None:
    calls = fingerprints(text)
    if not calls:
        return Mismatch(Fingerprint(-1, None, "", "", ""), None) if "collectives on ranks" in text else None
    return Mismatch(calls[0], calls[1] if len(calls) > 1 else None)


@reads("] Running collective: ", final=True)
def running(text: str) -> Fact | None:
    calls = fingerprints(text)
    return Running(calls[0]) if calls else None


@reads("failed to pass monitoredBarrier")
def barrier_absentees(text: str) -> Fact | None:
    found = _ABSENT.search(text)
    return Laggards(numbers(found[1]), "monitored_barrier") if found else None


@reads("] Timeout at collective: ", "are the lagging ranks", "but didn't join collective #")
def desync_report(text: str) -> Fact | None:
    if found := _REPORTER.search(text):
        return DesyncReport(int(found[1]), int(found[2]))
    if found := _DID_NOT_JOIN.search(text):
        return Laggards(numbers(found[1]), "the desync report", int(found[2]))
    found = _NEVER_JOINED.search(text)
    return Laggards(numbers(found[1]), "the desync report") if found else None


@reads("unused_parameter_size=", "Avg forward compute", "Avg backward com", final=True)
def ddp_timing(text: str) -> Fact | None:
    if found := _ITERATION.search(text):
        return DdpTiming("iteration", int(found[3]), int(found[1]), int(found[2]), found[4] or "")
    found = _TIMING.search(text)
    return DdpTiming(_PHASES[found[1]], int(found[2])) if found else None


@reads("Expected number of connected peer ranks")
def gloo_peers(text: str) -> Fact | None:
    found = _PEERS.search(text)
    return Announced(world=int(found[1]) + 1) if found else None


@reads("destroy_process_group() was not called", "process group has NOT been destroyed")
def interpreter_exit(text: str) -> Fact | None:
    return Mark("left")


def backend_in(text: str) -> str | None:
    """The backend that an error's words give away."""
    text = text.lower()
    return "nccl" if "nccl" in text else "gloo" if "gloo" in text or "monitoredbarrier" in text else None


PARSERS = (
    timeout,
    counters,
    mismatch,
    running,
    barrier_absentees,
    desync_report,
    ddp_timing,
    gloo_peers,
    interpreter_exit,
)
