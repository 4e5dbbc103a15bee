"""Loss and step time, under the lanes."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from rich.text import Text

from ddpmortem.tui import braille
from ddpmortem.tui.styles import line, rule
from ddpmortem.tui.timeline.chart import Chart
from ddpmortem.tui.timeline.drawing import Scale, crossed, edges_of, joined, ruler
from ddpmortem.tui.timeline.tracks import Axis, Series

_Summary = Callable[[list[float]], float]
_OTHER_RANKS = 5


@dataclass
class Panel:
    chart: Chart
    axis: Axis
    scale: Scale
    margin: int
    cursor: int
    rank: int | None
    rank_name: str
    drawn: dict[object, list[Text]]
    """Kept from one key to the next."""

    def draw(self, name: str, height: int) -> list[Text]:
        chart, scale, where = self.chart, self.scale, ""
        own, others = self._series(name, self.axis)
        ends = [scale.column(each.places[end]) for each in filter(None, [own, *others]) for end in (0, -1)]
        covered = min(max(ends, default=0), scale.columns) - max(min(ends, default=0), 0)
        if name == "loss" and chart.loose_losses:
            count = max(len(each.places) for each in chart.loose_losses.values())
            scale, where = Scale(1, max(count, 2), scale.columns), " in the order logged"
        elif covered < scale.columns // 3 and self.axis != "step" and "step" in chart.extents:
            # A long wait squeezes the training into a corner, so the plot then gets an axis of its own.
            own, others = self._series(name, "step")
            scale, where = Scale(*chart.extents["step"], scale.columns), " over all steps"
        keys = [f"● {self.rank_name}"] * bool(own) + ["⠒⠒ other ranks"] * bool(others)
        if own is None and len(others) == 1:
            own, others, keys = others[0], [], ["● the only one logged"]
        if height < 4 or not keys:
            return []
        if (key := (own, *others, scale, height)) not in self.drawn:
            unit = "" if name == "loss" else " s"
            # The largest value keeps a spike in view. But a sampled rank's step times are means, and beside them the
            # largest of a rank that was read in detail would look slow.
            of_column: _Summary = fmean if name == "step time" and chart.sampled else max
            self.drawn[key] = _plot(own, others, scale, height - 1 - bool(where), self.margin, unit, of_column)
        title = rule(name.capitalize() + where, self.margin + scale.columns + 1, "  ".join(keys))
        if where:
            return [title, *self.drawn[key], line(" " * self.margin, ruler("step", scale))]
        return [title, *(crossed(row, self.margin + self.cursor, "") for row in self.drawn[key])]

    def _series(self, name: str, axis: Axis) -> tuple[Series | None, list[Series]]:
        chart = self.chart
        ranks = dict.fromkeys([self.rank, *(rank for lane in chart.lanes for rank in (*lane[:3], lane[-1])), None])
        is_loose = name == "loss" and chart.loose_losses
        own, *others = (chart.loose_losses.get(r) if is_loose else chart.track(r, axis).plots.get(name) for r in ranks)
        return own, list(filter(None, others))[:_OTHER_RANKS]


def _plot(
    own: Series | None, others: Sequence[Series], scale: Scale, height: int, margin: int, unit: str, of_column: _Summary
) -> list[Text]:
    """The selected rank as ●, the others as lines of small dots."""
    fine = Scale(scale.place(-0.25), scale.place(scale.columns - 0.75), 2 * scale.columns)
    traces = [_by_column(series, fine, of_column) for series in others]
    marks = _by_column(own, scale, of_column) if own else []
    values = [value for points in [*traces, marks] for _, value in points]
    low, high = min(values, default=0.0), max(values, default=0.0)

    def level(value: float, count: int) -> int:
        share = (high / 2 - value / 2) / (high / 2 - low / 2) if high / 2 > low / 2 else 0.5
        return min(int(share * count), count - 1)

    lines = [([(x, level(value, 4 * height)) for x, value in points], "faint") for points in traces]
    rows = braille.plot(lines, scale.columns, height)
    for x, value in marks:
        rows[level(value, height)][x] = ("●", "key")
    labels = {height // 2: low / 2 + high / 2, 0: high, height - 1: low}
    ticks = (f"{labels[n]:.4g}{unit} ┤" if n in labels else "│" for n in range(height))
    return [line((tick.rjust(margin), "faint"), joined(row)) for tick, row in zip(ticks, rows, strict=True)]


def _by_column(series: Series, scale: Scale, of_column: _Summary) -> list[tuple[int, float]]:
    edges = [bisect_left(series.places, edge) for edge in edges_of(scale)]
    return [
        (x, of_column(series.values[start:stop])) for x, (start, stop) in enumerate(pairwise(edges)) if start < stop
    ]
