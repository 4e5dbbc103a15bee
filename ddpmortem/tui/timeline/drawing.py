"""Lanes, the ruler and plots as text."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from math import floor
from typing import NamedTuple

from rich.text import Text

from ddpmortem.facts.phrases import duration
from ddpmortem.timeline.ticks import clock_stride, multiples, round_stride
from ddpmortem.tui.logs.drawing import clock
from ddpmortem.tui.styles import line
from ddpmortem.tui.timeline.tracks import ENDINGS, Axis, Mark, Track, last_before

_Cell = tuple[str, str]
# Where events share a column, the one that comes later here is drawn.
_EVENTS = {
    "warning": ("!", "warn", "warning"),
    "checkpoint": ("◆", "key", "checkpoint"),
    "finished": ("✓", "good", "finished"),
    "exit": ("■", "faint", "ended"),
    "stopped": ("■", "faint", "stopped"),
    "signal": ("■", "faint", "signalled"),
    "peer_lost": ("L", "warn", "lost a peer"),
    "timeout": ("T", "warn", "timed out"),
    "nan": ("N", "bad", "NaN"),
    "error": ("✗", "bad", "error"),
}
_ORDER = list(_EVENTS)
_LEGEND = {
    "━": "training",
    "┿": "step",
    "•": "collective",
    "▒": "in a collective",
    "░": "waiting",
    "▓": "other work",
    "┄": "silent",
    **{glyph: name for glyph, _, name in _EVENTS.values()},
    "■": "ended",
}


class Scale(NamedTuple):
    low: float
    high: float
    columns: int

    @property
    def unit(self) -> float:
        return (self.high - self.low) / max(self.columns - 1, 1)

    def column(self, place: float) -> int:
        return round((place - self.low) / self.unit)

    def place(self, column: float) -> float:
        return self.low + column * self.unit


@lru_cache(maxsize=8)
def edges_of(scale: Scale) -> Sequence[float]:
    """Where each column begins, and where the last ends."""
    return [scale.place(column - 0.5) for column in range(scale.columns + 1)]


def joined(cells: Sequence[_Cell]) -> Text:
    runs = groupby(cells, key=lambda cell: cell[1])
    return line(*(("".join(glyph for glyph, _ in run), ink) for ink, run in runs))


def lane(track: Track, scale: Scale, silent_until: float | None) -> Text:
    cells: list[_Cell] = [(" ", "")] * scale.columns

    def fill(start: float, stop: float, cell: _Cell) -> None:
        first, last = max(scale.column(start), 0), min(scale.column(stop), scale.columns - 1)
        cells[first : max(last + 1, first)] = [cell] * (last + 1 - first)

    if extent := track.extent:
        ended = next((mark.at for mark in track.events if mark.kind in ENDINGS), None)
        fill(extent[0], extent[1] if ended is not None else max(silent_until or 0, extent[1]), ("┄", "faint"))
    for marks in filter(None, (track.steps, track.calls)):
        fill(marks[0].at, marks[-1].until, ("━", "good"))
    edges = edges_of(scale)
    busy = [track.time_in_calls(edge) for edge in edges] if track.calls and track.busy[-1] else []
    for marks, cell in ((track.calls, ("•", "other")), (track.steps, ("┿", "good"))):
        shown = range(last_before(marks, edges[0]) + 1, last_before(marks, edges[-1]) + 1)
        columns = {scale.column(marks[n].at) for n in shown} if len(shown) < scale.columns else set()
        # Marks that touch each other say no more than the line under them.
        if sum(column + 1 in columns for column in columns) * 3 <= len(columns):
            cells = [cell if column in columns else old for column, old in enumerate(cells)]
    for column in range(len(busy) - 1):
        if busy[column + 1] - busy[column] > scale.unit / 2:
            cells[column] = ("▒", "other")
    for marks, cell in ((track.waits, ("░", "warn")), (track.work, ("▓", "key"))):
        for mark in marks:
            fill(mark.at, mark.until if mark.until > mark.at else silent_until or mark.at, cell)
    for mark in sorted(_events_between(track, edges[0], edges[-1]), key=lambda mark: _ORDER.index(mark.kind)):
        fill(mark.at, mark.at, _EVENTS[mark.kind][:2])
    return joined(cells)


def _events_between(track: Track, start: float, stop: float) -> list[Mark]:
    return track.events[last_before(track.events, start) + 1 : last_before(track.events, stop) + 1]


def legend(lanes: Sequence[Text]) -> Text:
    drawn = set("".join(text.plain for text in lanes))
    return line(("  ".join(f"{glyph} {name}" for glyph, name in _LEGEND.items() if glyph in drawn), "faint"))


def doing(track: Track, axis: Axis, place: float, slack: float) -> tuple[Text, Mark | None]:
    """What the rank was doing there, and the mark that says so."""

    def latest(marks: list[Mark]) -> Mark | None:
        return marks[found] if (found := last_before(marks, place + slack)) >= 0 else None

    def ago(mark: Mark) -> tuple[str, str]:
        return f" {duration(place - mark.at)} ago" if axis == "time" and place - mark.at > slack else "", "faint"

    step, call, wait = latest(track.steps), latest(track.calls), latest(track.waits)
    work = latest(track.work)
    after = (f"  after {step.text}" if step else "", "faint")
    if here := _events_between(track, place - slack, place + slack):
        event = max(here, key=lambda mark: _ORDER.index(mark.kind))
        _, ink, name = _EVENTS[event.kind]
        return line((name, ink), (" about here" * event.is_estimate, "faint"), ": ", event.text), event
    past = reversed(_events_between(track, float("-inf"), place))
    end = next((mark for mark in past if mark.kind in (*ENDINGS, "error")), None)
    if end and all(end.at >= mark.at for mark in (step, call, wait, work) if mark):
        return line((_EVENTS[end.kind][2], _EVENTS[end.kind][1]), ago(end), ": ", end.text), end
    if wait:
        since = f" for {duration(place - wait.at)}" if axis == "time" and place > wait.at else ""
        return line((f"waiting{since}", "warn"), f" in {wait.text}", after), wait
    if work:
        return line((work.text, "key"), after), work
    if call and (call.until >= place or not step or call.at > step.at):
        if call.until >= place > call.at:
            return line((f"in {call.text}", "other"), f" for {duration(call.until - call.at)}", after), step
        return line("past " if place - call.at > slack else "", call.text, ago(call), after), step
    if step:
        is_over = step is track.steps[-1] and place - step.at > slack
        return line("nothing since " if is_over else "", step.text, ago(step)), step
    if near := latest(track.events) or next(iter(track.events), None):
        _, ink, name = _EVENTS[near.kind]
        return line(("last: " if near.at <= place else "next: ", "faint"), (name, ink), ": ", near.text), near
    return line(("nothing yet" if track.extent else "no record on this axis", "faint")), None


def named(axis: Axis, place: float, unit: float) -> str:
    if axis == "time":
        return clock(place, 0 if unit >= 1 else 1 if unit >= 0.1 else 3 if unit >= 0.001 else 6)
    return f"{'#' if axis == 'collective' else ''}{floor(place + min(unit, 1) / 2)}"


def ruler(axis: Axis, scale: Scale) -> Text:
    wanted = scale.unit * (16 if axis == "time" else 10)
    step = round_stride(wanted)
    if axis != "time":
        step = max(step, 1)
    elif step >= 1:
        step = clock_stride(wanted)
    text = ""
    for place in multiples(step, scale.low, scale.high):
        column, name = scale.column(place), named(axis, place + step / 1000, step)
        if len(text) <= column < scale.columns - len(name):
            text = text.ljust(column) + f"╷{name}"
    return line((text.ljust(scale.columns), "faint"))


def crossed(text: Text, column: int, style: str = "cursor") -> Text:
    if text.plain[column] == " ":
        return line(text[:column], ("│", "rule"), text[column + 1 :])
    text = text.copy()
    text.stylize(style, column, column + 1)
    return text
