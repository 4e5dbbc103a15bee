"""Names each error in an attempt by itself, before any is weighed against another."""

import re
from collections.abc import Iterator
from functools import lru_cache
from operator import attrgetter
from typing import Any

from ddpmortem.catalog.loader import Catalog
from ddpmortem.correlate.attempt import Attempt
from ddpmortem.correlate.logs import LogSection, RankEvent
from ddpmortem.diagnose.state.code.user_code import is_launcher
from ddpmortem.diagnose.state.ends.errors import UNRECOGNIZED, ErrorEvent
from ddpmortem.diagnose.state.ends.lone_message import lone_message
from ddpmortem.facts.events import Counters, Laggards, Link, Mark, Matched, Mismatch, Raised, Timeout
from ddpmortem.facts.lazy_regex import lazy_regex
from ddpmortem.facts.matching import merged_values
from ddpmortem.facts.phrases import MESSAGE_CHARS, clipped_message
from ddpmortem.facts.signatures import PLAIN, SPECIFIC, TIMED_OUT, WRAPPER, Role, SignatureSpec
from ddpmortem.ingest.formats.launchers import subprocess_status
from ddpmortem.ingest.formats.line_parser import signal_name

_TIMEOUT = "hang.collective_timeout"
_MISMATCH = "desync.collective_mismatch"
_ECHO = lazy_regex(r"ChildFailedError|CalledProcessError|ProcessExitedException|SignalException|ProcessRaisedException")
_CARRIED = lazy_regex(r"in (?:DataLoader worker process (?P<worker>\d+)|replica (?P<replica>\d+))")
_FAILED_RANKS = lazy_regex(r"CheckpointException ranks:dict_keys\(\[(\d{1,7}(?:, \d{1,7})*)\]")
_OFFSET = attrgetter("seen.event.offset")
# The priorities of what no signature names, on the signatures' scale.
_REPORTED, _FAILED_WORK, _SIGNAL, _FAILED_COMMAND, _EXIT_CODE, _FRAGMENT, _LAUNCHER = 33, 32, 20, 15, 10, 5, 1


def errors_in(attempt: Attempt, catalog: Catalog) -> list[ErrorEvent]:
    """In the order of the files, and within each of the lines."""
    by_section: dict[LogSection, list[ErrorEvent]] = {section: [] for section in attempt.sections}
    for read in (_from_lines, _from_exceptions, _from_c10d, _from_launchers):
        for error in read(attempt, catalog):
            by_section[error.seen.section].append(error)
    ordered = []
    for own in by_section.values():
        own.sort(key=_OFFSET)
        ordered += own
    return _with_lone_message(ordered, attempt, catalog)


def status_error(seen: RankEvent[Any], code: int, rank: int | None, catalog: Catalog) -> ErrorEvent:
    """For a process of which only the exit status is known. A signal is its negative number."""
    values = {"exit_code": str(code)} | ({"signal": signal_name(-code)} if code < 0 else {})
    cause = "process.exit" if code >= 0 else _signal_cause(-code)
    priority = _SIGNAL if code < 0 else _EXIT_CODE
    return ErrorEvent(seen, cause, catalog.traits[cause], "cause", priority, values, rank, status_only=True)


def watchdog_abort(seen: RankEvent[Any], rank: int | None, catalog: Catalog) -> ErrorEvent:
    """For a process that NCCL's watchdog aborted, whose message is lost."""
    return ErrorEvent(seen, _TIMEOUT, catalog.traits[_TIMEOUT], "symptom", _FAILED_WORK, {"backend": "nccl"}, rank)


def _signal_cause(number: int) -> str:
    if number in (2, 9):
        return "process.terminated.interrupt" if number == 2 else "process.killed"
    return "process.segfault" if number in (4, 5, 6, 7, 8, 11) else "process.terminated"


def _named(seen: RankEvent[Any], cause: str, role: Role, priority: int, catalog: Catalog) -> ErrorEvent:
    return ErrorEvent(seen, cause, catalog.traits[cause], role, priority, rank=seen.rank)


def _from_lines(attempt: Attempt, catalog: Catalog) -> Iterator[ErrorEvent]:
    signatures = catalog.signatures
    # The scan gives the ranks that said the same one and the same fact.
    values_of: dict[int, dict[str, str]] = {}
    for line in attempt.all(Matched):
        fact = line.fact
        best = signatures[fact.hits[0].signature]
        if (values := values_of.get(id(fact))) is None:
            values = values_of[id(fact)] = merged_values(signatures, fact.hits) | {"signature": best.anchors[0]}
        error = ErrorEvent(line, best.cause, best.traits, best.role, best.priority, values, line.rank)
        error.says_it_continues = fact.says_it_continues
        yield error


def _with_lone_message(errors: list[ErrorEvent], attempt: Attempt, catalog: Catalog) -> list[ErrorEvent]:
    seen = lone_message(attempt, catalog.signatures)
    if seen is None:
        return errors
    if not errors:
        best = catalog.signatures[seen.fact.hits[0].signature]
        values = merged_values(catalog.signatures, seen.fact.hits) | {"signature": best.anchors[0]}
        # That it was raised is only assumed, so it does not count as specific.
        errors = [ErrorEvent(seen, best.cause, best.traits, best.role, min(best.priority, SPECIFIC - 1), values)]
    for error in errors:  # remedies ask what the message contains
        error.values = {"message": clipped_message(seen.event.text)} | error.values
    return errors


def _from_exceptions(attempt: Attempt, catalog: Catalog) -> Iterator[ErrorEvent]:
    raising = {seen.section for seen in attempt.all(Raised)}
    lines = (seen for kind in (Timeout, Mismatch, Laggards) for seen in attempt.all(kind) if seen.section in raising)
    from_c10d = {(s.section, s.event.offset): _MISMATCH if type(s.fact) is Mismatch else _TIMEOUT for s in lines}
    for raised in attempt.all(Raised):
        error = _from_exception(raised, catalog)
        if error is None:
            continue
        stated = (from_c10d.get((raised.section, link.offset)) for link in raised.fact.links)
        if error.is_unrecognized and (cause := next(filter(None, stated), None)):
            error.cause, error.traits, error.role = cause, catalog.traits[cause], "symptom"
        yield error


def _from_c10d(attempt: Attempt, catalog: Catalog) -> Iterator[ErrorEvent]:
    traits = catalog.traits[_TIMEOUT]
    for timeout in attempt.all(Timeout):
        values = _timeout_values(timeout.fact.op, timeout.fact.seq, timeout.fact.timeout_ms)
        yield ErrorEvent(timeout, _TIMEOUT, traits, "symptom", TIMED_OUT, values, timeout.rank)
    no_values: dict[str, str] = {}
    timed_out = {timeout.rank: timeout.fact.seq for timeout in attempt.all(Timeout)}
    timed_out.pop(None, None)
    for status in attempt.all(Counters):
        if status.fact.failed_seq is not None and status.fact.failed_seq == timed_out.get(status.rank):
            continue  # the same failure, told a second time
        priority = PLAIN if status.fact.failed_seq is None else _FAILED_WORK
        yield ErrorEvent(status, _TIMEOUT, traits, "symptom", priority, no_values, status.rank)
    for laggards in attempt.all(Laggards):
        yield _named(laggards, _TIMEOUT, "symptom", _REPORTED, catalog)
    for mismatch in attempt.all(Mismatch):
        yield _named(mismatch, _MISMATCH, "symptom", _REPORTED, catalog)


def _from_launchers(attempt: Attempt, catalog: Catalog) -> Iterator[ErrorEvent]:
    for mark in attempt.all(Mark):
        if mark.fact.what == "signalled":
            values = {"signal": signal_name(mark.fact.signal)} if mark.fact.signal else {}
            cause = _signal_cause(2 if mark.fact.signal == 2 else 15)
            yield ErrorEvent(mark, cause, catalog.traits[cause], "cause", _SIGNAL, values)


@lru_cache(maxsize=256)
def _timeout_values(op: str | None, seq: int | None, timeout_ms: int | None) -> dict[str, str]:
    values = {"op": op, "seq": seq, "timeout_ms": timeout_ms, "timeout_s": timeout_ms and timeout_ms // 1000}
    return {"backend": "nccl"} | {name: str(value) for name, value in values.items() if value}


def _from_exception(seen: RankEvent[Raised], catalog: Catalog) -> ErrorEvent | None:
    raised, signatures = seen.fact, catalog.signatures
    links = [link for link in raised.links if link.type and not _ECHO.search(link.type)]
    if not links:
        return _without_exception(seen, catalog)
    origin = next((link for link in links if not link.wraps), links[-1])
    if origin.type.endswith("SystemExit") or (origin.type.endswith("Warning") and not origin.frames):
        return None
    values = _exception_values(raised, links, origin)
    best = _best_link(links, origin, signatures)
    if best is None:
        error = _named(seen, UNRECOGNIZED, "cause", PLAIN, catalog)
    else:
        signature = signatures[best.hits[0].signature]
        values |= merged_values(signatures, best.hits) | {"signature": signature.anchors[0]}
        # Whatever its role as a lone line, an error that was raised is this process's own.
        role = "cause" if signature.role == "clue" else signature.role
        error = _named(seen, signature.cause, role, signature.priority, catalog)
    error.values, error.raised, error.link = values, raised, origin if best is None or best.wraps else best
    if is_launcher(origin.frames):
        error.rank = None
    return error


def _exception_values(raised: Raised, links: list[Link], origin: Link) -> dict[str, str]:
    values = {"exception": origin.type.rpartition(".")[2]}
    if message := origin.message.partition("\n")[0].strip():
        values["message"] = clipped_message(message)
    for link in links:
        if carried := _CARRIED.search(link.message, 0, 200):
            values |= {name: value for name, value in carried.groupdict().items() if value}
        if failed := _FAILED_RANKS.match(link.message):  # every rank raises the errors of these
            values["culprit"] = failed[1]
    return values | ({"notebook": "yes"} if raised.origin == "notebook" else {})


def _best_link(links: list[Link], origin: Link, signatures: tuple[SignatureSpec, ...]) -> Link | None:
    """The link whose signature names the error. What was raised while handling it may be a failed clean-up."""

    def counts(link: Link) -> bool:
        signature = signatures[link.hits[0].signature]
        if signature.role == "warning":
            return False
        if signature.role == "harmless":
            return link is origin
        if not link.during_handling or link is origin:
            return True
        if origin.hits:
            first = signatures[origin.hits[0].signature]
            return "symptom" not in (first.role, signature.role) and first.traits.tier != "outside"
        is_network = re.search(r"Connection|Timeout|timeout|BrokenPipe|Empty|EOF", origin.type)
        return bool(is_network) or (signature.role != "symptom" and signature.priority >= WRAPPER)

    ranked = [link for link in links if link.hits and counts(link)]
    return max(ranked, key=lambda link: signatures[link.hits[0].signature].priority, default=None)


def _without_exception(seen: RankEvent[Raised], catalog: Catalog) -> ErrorEvent | None:
    """A launcher's report that a child failed, or a traceback that is cut short."""
    last = seen.fact.links[-1]
    if last.type.endswith("SignalException"):
        return None
    status = subprocess_status(last.message)
    if last.type.endswith("CalledProcessError") and not is_launcher(last.frames):
        error = _named(seen, UNRECOGNIZED, "cause", _FAILED_COMMAND, catalog)
        error.values, error.raised = (
            {"exception": "CalledProcessError", "message": last.message[:MESSAGE_CHARS]},
            seen.fact,
        )
    elif status is not None and status < 0:
        error = status_error(seen, status, None, catalog)
    elif last.type or is_launcher(last.frames):
        error = _named(seen, "process.exit", "symptom", _LAUNCHER, catalog)
        error.values, error.rank, error.status_only = {"exit_code": str(status)} if status else {}, None, True
    else:
        error = _named(seen, UNRECOGNIZED, "cause", _FRAGMENT, catalog)
        error.raised, error.status_only = seen.fact, True
    error.link = last
    return error
