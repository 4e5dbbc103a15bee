"""Keeps the first and the last of each repeated fact, so that memory does not grow with a log's length."""

from bisect import bisect, insort
from collections.abc import Iterable, Sequence
from typing import cast

from msgspec.structs import replace

from ddpmortem.facts.digests import TextDigest
from ddpmortem.facts.events import (
    Address,
    CommInit,
    Counters,
    DdpTiming,
    DesyncReport,
    Event,
    Exit,
    Fact,
    LineSource,
    Mark,
    Matched,
    Note,
    RasStart,
    Timeout,
)
from ddpmortem.ingest.formats.collectives.c10d import AFTER_TIMEOUT, AFTER_TIMEOUT_IN_FULL, THREAD_END

_ORDERED = frozenset((RasStart, DesyncReport, DdpTiming))
"""These mean something only in their order, and are few."""


class RepeatFolder:
    """Folding the folded events of adjacent ranges gives what folding the whole would."""

    def __init__(self) -> None:
        self._done: list[Event] = []
        self._open: dict[object, list[Event]] = {}
        self._timeouts: set[object] = set()
        self._timed_out: dict[LineSource, Event] = {}
        self._turns: list[int] = []
        self._first_notes: dict[tuple[int, str], Note] = {}
        self._last_notes: dict[tuple[int, str], Note] = {}

    def add(self, events: Iterable[Event], notes: Iterable[Note] = ()) -> None:
        for event in events:
            fact = event.fact
            kind = type(fact)
            if type(fact) is Timeout:
                if self._is_restated(event, fact):
                    self._timed_out.setdefault(event.writer, event)
                    continue
                self._timed_out[event.writer] = event
            elif type(fact) is Counters:
                if (first := self._timed_out.get(event.writer)) and _is_of(first.fact, fact):
                    self._name_group(first, fact.group)
            elif kind is Matched and event.writer in self._timed_out and AFTER_TIMEOUT in event.text:
                continue
            if (kind is Exit or kind is Mark) and _parts_attempts(event):
                self.events()
                insort(self._turns, event.offset)
            key = event.offset if kind in _ORDERED else (event.writer, fact.key)
            kept = self._open.get(key)
            if not kept:
                self._open[key] = [event]
                if type(fact) is CommInit:
                    event.fact = self._with_address(fact, event.writer)
            elif kind is CommInit:  # NCCL states it at the start and again at the end, and once is enough
                continue
            elif len(kept) == 1:
                kept.append(event)
            else:
                kept[0].count += kept[1].count + event.count - 1
                kept[1], event.count = event, 1
        for note in notes:
            place = bisect(self._turns, note[0]), note[1]
            if self._first_notes.setdefault(place, note) is not note:
                self._last_notes[place] = note

    def _with_address(self, init: CommInit, writer: LineSource) -> CommInit:
        """A large job then has one event fewer for each rank."""
        said = self._open.get((writer, Address)) if init.ip is None else None
        return replace(init, ip=cast(Address, said.pop().fact).ip) if said else init

    def _is_restated(self, event: Event, timeout: Timeout) -> bool:
        """The watchdog repeats a timeout with its group as its thread ends, and C++ does as the process aborts."""
        if timeout.group is None:
            return False
        if timeout.group == "0":  # only here is its rank a global one, whoever wrote the line
            if timeout.telling != "first" and timeout.key in self._timeouts:
                return True
            self._timeouts.add(timeout.key)
        if timeout.telling == "first":
            return False
        for first in self._open.get((event.writer, timeout.key), ()):
            if cast(Timeout, first.fact).group in (None, timeout.group):
                self._name_group(first, timeout.group)
                return True
        return False

    def _name_group(self, event: Event, group: str) -> None:
        event.fact = replace(cast(Timeout, event.fact), group=group)
        if group == "0":
            self._timeouts.add(event.fact.key)

    def events(self) -> list[Event]:
        for kept in self._open.values():
            self._done += kept
        self._open.clear()
        self._timed_out.clear()
        return self._done

    def notes(self) -> list[Note]:
        return [*self._first_notes.values(), *self._last_notes.values()]


def _is_of(timeout: Fact, counters: Counters) -> bool:
    """Whether the counters name the group that the timeout leaves out."""
    return (
        type(timeout) is Timeout
        and timeout.group is None
        and (timeout.group_rank, timeout.seq) == (counters.group_rank, counters.failed_seq)
    )


def echoes_of(raw: bytes, events: list[Event]) -> tuple[bytes, ...]:
    """The ends of the lines that restate this one, the last event's. Folding would drop them, so none need be read."""
    last = events[-1]
    fact = last.fact
    if type(fact) is CommInit and raw.endswith(b" START"):
        return (raw.removesuffix(b"START") + b"COMPLETE",)
    if type(fact) is Counters and fact.group == "0" and len(events) > 1:
        first = events[-2]
        if first.writer == last.writer and _is_of(first.fact, fact):
            return f"{THREAD_END}{first.text}".encode(), f"[Rank {fact.group_rank}{AFTER_TIMEOUT_IN_FULL}".encode()
    return (f"  what():  {last.text}".encode(),) if type(fact) is Timeout and fact.group == "0" else ()


def _parts_attempts(event: Event) -> bool:
    fact = event.fact
    if type(fact) is Exit:
        return fact.by.restarts and not fact.summary
    return type(fact) is Mark and fact.what in ("start", "restart")


def merge(parts: Sequence[TextDigest]) -> TextDigest:
    """The digest of a file from those of its ranges, in their order."""
    whole = parts[0]
    if len(parts) > 1:
        folder = RepeatFolder()
        folder.add(whole.events, whole.notes)
        for part in parts[1:]:
            folder.add(part.events, part.notes)
            for key, call_log in part.call_logs.items():
                if whole.call_logs.setdefault(key, call_log) is not call_log:
                    whole.call_logs[key].join(call_log)
            whole.line_feeds += part.line_feeds
            whole.size = max(whole.size, part.size)
            whole.problem = whole.problem or part.problem
        whole.events, whole.notes = folder.events(), folder.notes()
    return whole
