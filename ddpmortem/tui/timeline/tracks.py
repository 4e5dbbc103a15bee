"""Each rank's steps, calls and events, placed on each of the three axes."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import isfinite
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ddpmortem.facts.phrases import STEP_NAMES, call_name
from ddpmortem.timeline.activities import LASTING

if TYPE_CHECKING:
    from ddpmortem.timeline.tables import Tables

Axis = Literal["time", "step", "collective"]
AXES: tuple[Axis, ...] = ("time", "step", "collective")
ENDINGS = ("timeout", "peer_lost", "stopped", "exit", "finished", "signal")
_Record = dict[str, Any]


class Mark(NamedTuple):
    at: float
    until: float
    kind: str
    """`step`, `call`, or the kind of an event."""
    text: str
    file: str | None = None
    offset: int | None = None
    time: float | None = None
    is_estimate: bool = False


@dataclass(eq=False)
class Series:
    places: list[float]
    values: list[float]


@dataclass(eq=False)
class Track:
    """One rank on one axis. Every list is sorted by place."""

    steps: list[Mark] = field(default_factory=list)
    calls: list[Mark] = field(default_factory=list)
    events: list[Mark] = field(default_factory=list)
    waits: list[Mark] = field(default_factory=list)
    work: list[Mark] = field(default_factory=list)
    """What it was at when the others waited for it, or when it ended."""
    plots: dict[str, Series] = field(default_factory=dict)
    busy: list[float] = field(default_factory=list)
    """The length of all calls before each one."""

    @property
    def extent(self) -> tuple[float, float] | None:
        lists = [marks for marks in (self.steps, self.calls, self.events, self.waits, self.work) if marks]
        return (min(marks[0].at for marks in lists), max(marks[-1].until for marks in lists)) if lists else None

    def time_in_calls(self, until: float) -> float:
        count = last_before(self.calls, until) + 1
        return self.busy[count] - max(self.calls[count - 1].until - until, 0) if count else 0.0


def last_before(marks: list[Mark], place: float) -> int:
    return bisect_right(marks, place, key=lambda mark: mark.at) - 1


Tracks = dict[int | None, dict[Axis, Track]]


def tracks_of(tables: "Tables", group: str | None) -> Tracks:
    """`group` is the one whose sequence numbers make the collective axis."""
    own: dict[int | None, tuple[list[_Record], ...]] = defaultdict(lambda: ([], [], []))
    for position, table in enumerate((tables.steps, tables.collectives, tables.events)):
        for record in table.iter_rows(named=True):
            own[record["rank"]][position].append(record)
    # The recorder and the profiler count steps in their own ways, so one axis holds one source.
    sources = set(tables.steps.drop_nulls("step")["source"].unique())
    counter = next((source for source in STEP_NAMES if source in sources), None)
    return {
        rank: {
            "time": _over_time(steps, calls, events),
            "step": _over_steps([step for step in steps if step["source"] == counter], calls, events),
            "collective": _over_collectives(calls, events, group),
        }
        for rank, (steps, calls, events) in own.items()
    }


def _step(record: _Record, at: float) -> Mark:
    name = STEP_NAMES[record["source"]]
    said = [f"{name} {record['step']}"] if record["step"] is not None else []
    said += [f"loss {record['loss']:g}"] if record["loss"] is not None else []
    return Mark(at, at, "step", ", ".join(said) or "a progress line", record["file"], record["offset"], record["time"])


def _call(record: _Record, at: float, until: float) -> Mark:
    group = f" of group {record['group']}" if record["group"] not in (None, "0", "?") else ""
    kind = "waiting" if record["state"] == "waiting" else "call"
    name = call_name(record["op"], record["seq"]) + group
    return Mark(at, until, kind, name, record["file"], record["offset"], record["start"])


def _event(record: _Record, at: float) -> Mark:
    return Mark(at, at, record["kind"], record["text"], record["file"], record["offset"], record["time"])


def _over_time(steps: list[_Record], calls: list[_Record], events: list[_Record]) -> Track:
    placed = [(step["time"], step) for step in steps if step["time"] is not None]
    called = [_call(c, c["start"], max(c["end"] or 0, c["start"])) for c in calls if c["start"] is not None]
    last = max([at for at, _ in placed] + [call.at for call in called], default=None)
    known_end = min((e["time"] for e in events if e["exact"] and e["kind"] in ENDINGS), default=None)
    marks = []
    lasting = [event for event in events if event["kind"] in LASTING]
    for event in (event for event in events if event["kind"] not in LASTING):
        # A traceback states no time. It comes after all that the rank did, and a neighbour's time may be earlier.
        at = event["time"] or (known_end if event["kind"] in ("timeout", "peer_lost") else None)
        if not event["exact"] and event["kind"] not in ("checkpoint", "warning", "nan") and last is not None:
            at = max(at or last, last)
        marks += [] if at is None else [_event(event, at)._replace(is_estimate=not event["exact"])]
    ended = min((mark.at for mark in marks if mark.kind in ENDINGS and mark.at >= (last or 0)), default=None)
    if all(call.kind != "waiting" for call in called):
        called += [_event(event, at) for event in lasting if (at := event["time"] or last) is not None]
    stepped = max((at for at, _ in placed), default=0)
    called = [
        call._replace(at=max(call.at, stepped), until=max(call.until, stepped, ended or 0))
        if call.kind in LASTING
        else call
        for call in called
    ]
    return _track(placed, called, marks)


def _over_steps(steps: list[_Record], calls: list[_Record], events: list[_Record]) -> Track:
    numbered = [step for step in steps if step["step"] is not None]
    placed: list[tuple[float, _Record]] = []
    bases, base = [], 0
    for step in numbered:
        # Where each epoch counts from the start again, the axis counts on.
        if placed and (step["epoch"] or 0) > (placed[-1][1]["epoch"] or 0) and step["step"] <= placed[-1][1]["step"]:
            base += placed[-1][1]["step"]
            bases.append((step["file"], step["offset"], base))
        placed.append((base + step["step"], step))

    def place(record: _Record) -> float | None:
        if record["step"] is None:
            return placed[-1][0] + 0.5 if placed and record.get("kind") in (*ENDINGS, *LASTING, "error") else None
        is_comparable = bool(bases) and record["file"] == bases[0][0] and record["offset"] is not None
        own = max((b for _, offset, b in bases if offset <= record["offset"]), default=0) if is_comparable else base
        return float(own + record["step"] + (0 if record.get("kind") in ("checkpoint", "nan") else 0.5))

    waiting = [(at, call) for call in calls if call["state"] == "waiting" and (at := place(call)) is not None]
    marks = [_event(e, at + 0.5 * (e["kind"] in ENDINGS)) for e in events if (at := place(e)) is not None]
    lasting = [_call(call, at - 0.4, at + 0.5) for at, call in waiting]
    lasting = lasting or [m._replace(at=m.at - 0.4, until=m.at + 0.5) for m in marks if m.kind in LASTING]
    return _track(placed, lasting, [mark for mark in marks if mark.kind not in LASTING])


def _over_collectives(calls: list[_Record], events: list[_Record], group: str | None) -> Track:
    numbered = [(call["seq"], call) for call in calls if call["group"] == group and call["seq"] is not None]
    numbered = numbered or list(enumerate((call for call in calls if call["source"] == "trace" and not group), 1))
    called = [_call(call, seq, seq + 0.8 * (call["state"] == "waiting")) for seq, call in numbered]
    last = max((call.at for call in called), default=None)
    ends = (event for event in events if event["kind"] in (*ENDINGS, "error"))
    return _track([], called, [] if last is None else [_event(event, last + 0.8) for event in ends])


def _track(placed: list[tuple[float, _Record]], called: list[Mark], events: list[Mark]) -> Track:
    def by_place(marks: list[Mark]) -> list[Mark]:
        return sorted(marks, key=lambda mark: mark.at)

    calls = by_place([call for call in called if call.kind == "call"])
    # Calls overlap, and only the time in which any is running counts.
    reach = list(accumulate((call.until for call in calls), max))
    starts = [call.at for call in calls[1:]] + [float("inf")]
    calls = [call._replace(until=min(end, start)) for call, end, start in zip(calls, reach, starts, strict=False)]
    losses = [(at, step["loss"]) for at, step in placed if step["loss"] is not None and isfinite(step["loss"])]
    paces = [
        (at, (step["time"] - before["time"]) / (step["step"] - before["step"]))
        for (_, before), (at, step) in pairwise(placed)
        if None not in (step["time"], before["time"], step["step"], before["step"]) and step["step"] > before["step"]
    ]
    plots = {name: sorted(points) for name, points in (("loss", losses), ("step time", paces)) if points}
    return Track(
        by_place([_step(step, at) for at, step in placed]),
        calls,
        by_place(events),
        by_place([call for call in called if call.kind == "waiting"]),
        [call for call in called if call.kind == "busy"],
        {name: Series([at for at, _ in points], [value for _, value in points]) for name, points in plots.items()},
        list(accumulate((call.until - call.at for call in calls), initial=0.0)),
    )
