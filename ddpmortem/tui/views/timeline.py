"""A lane for each rank, over time, steps or collectives, with a cursor and plots."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from ddpmortem.facts.phrases import duration
from ddpmortem.tui.logs.feed import END, Spot
from ddpmortem.tui.styles import fitted, line, rule
from ddpmortem.tui.timeline import drawing
from ddpmortem.tui.timeline.chart import Chart, chart_of
from ddpmortem.tui.timeline.drawing import Scale
from ddpmortem.tui.timeline.plots import Panel
from ddpmortem.tui.timeline.tracks import AXES, Axis, Track, Tracks, tracks_of
from ddpmortem.tui.views.logs import LogsView
from ddpmortem.tui.widgets.canvas import Hint, View
from ddpmortem.tui.widgets.folding import Fold, Folds
from ddpmortem.tui.widgets.scrolling import clamp, scrolled
from ddpmortem.tui.widgets.sheet import paragraphs

_MISSING = {
    "time": "The logs have no timestamps. Add %(asctime)s to the logging format.",
    "step": "No line gives a step. Log one, or match yours with --step-pattern.",
    "collective": "No collective has a sequence number. Tab 3 says how to record them.",
    "loss": "No loss is logged. Print `step N loss X` on every rank to have it plotted.",
    "step time": "Step times need progress lines with timestamps: add %(asctime)s to the format.",
}
_TITLES = {"time": "Over time", "step": "Over steps", "collective": "Over collectives"}
_PLOTS = ("loss", "step time", "")
_NARROWEST = {"time": 0.001, "step": 4.0, "collective": 4.0}
_TALLEST_PLOT = 22
_RANKS_READ_AT_ONCE = 128
_DETAILED_ROWS = 6000


class TimelineView(View):
    TITLE = "Timeline"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "cursor(1)"),
        Binding("left,h", "cursor(-1)"),
        Binding("L,shift+right", "pan(0.5)"),
        Binding("H,shift+left", "pan(-0.5)"),
        Binding("plus,equals_sign", "zoom(0.5)"),
        Binding("minus", "zoom(2)"),
        Binding("0", "whole"),
        Binding("x", "axis"),
        Binding("d", "divergence"),
        Binding("u", "unfold"),
        Binding("p", "plot"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._chart: Chart | None = None
        self._folds = Folds()
        self._axis: Axis = "time"
        self._low, self._high, self._at = 0.0, 1.0, 0.0
        self._plot = self._lanes_shown = 0
        self._detailed: set[int] = set()
        self._drawn: dict[object, list[Text]] = {}

    def hints(self) -> Sequence[Hint]:
        if self._chart is None or not self._chart.extents:
            return [("1-6", "views")]
        keys = [("←→", "cursor"), ("+-", "zoom"), ("d", "divergence"), ("x", "axis"), ("u", "unfold")]
        return [*keys, ("Enter", "log"), ("p", "plot"), ("H L", "pan"), ("0", "whole"), ("[ ]", "rank")]

    def reset(self) -> None:
        self._chart, self._folds, self._detailed = None, Folds(), set()
        self.browser.jobs.drop("detail")
        is_large = len(self.case.ranks) > _RANKS_READ_AT_ONCE
        self.browser.jobs.start("chart", partial(chart_of, self.case, is_draft=is_large), self._loaded)

    def _loaded(self, chart: Chart) -> None:
        self._chart, self._drawn = chart, {}
        self._plot = int(chart.plotted == {"step time"})
        if chart.extents:
            self._use(chart.first_axis())
        if chart.profiled and self._axis == "time":
            self._at = self._at if chart.profiled[0] <= self._at <= chart.profiled[1] else chart.profiled[1]
            self._show(*chart.profiled)
        if chart.is_draft:
            self.browser.jobs.start("chart", partial(chart_of, self.case), partial(self._completed, chart))
        self._read_detail()
        self.browser.redraw_bars()
        self.redraw()

    def _completed(self, draft: Chart, chart: Chart) -> None:
        """Takes the draft's place under the user's hands."""
        if self._axis not in draft.extents or self._axis not in chart.extents:
            self._loaded(chart)
            return
        chart.tracks |= {rank: own for rank, own in draft.tracks.items() if rank is not None}
        self._chart, self._drawn, self._detailed = chart, {}, {rank for rank in draft.tracks if rank is not None}
        self._folds.fill(chart.lanes_on(self._axis), self.case.rank)
        is_whole = self._high - self._low >= (draft.extents[self._axis][1] - draft.extents[self._axis][0]) * 0.999
        self._show(*(chart.extents[self._axis] if is_whole else (self._low, self._high)))
        self._read_detail()

    def _read_detail(self) -> None:
        """A large job is sampled, so the ranks in sight are read again more closely."""
        chart, folds, timelines = self._chart, self._folds, self.case.timelines
        if (
            chart is None
            or chart.is_draft
            or not chart.sampled
            or not folds.rows
            or "detail" in self.browser.jobs.running
        ):
            return
        rows = [folds.current, *folds.rows[folds.top : folds.top + max(self._lanes_shown, 4)]]
        ranks = (self._rank_of(row) for row in rows)
        wanted = list(dict.fromkeys(rank for rank in ranks if rank is not None and rank not in self._detailed))[:4]

        def read(tracks: Tracks) -> None:
            self._detailed.update(wanted)
            chart.tracks |= tracks
            self._read_detail()
            self.redraw()

        if wanted:
            budget = _DETAILED_ROWS * len(wanted) if len(self._detailed) < 64 else _DETAILED_ROWS // 4
            self.browser.jobs.start(
                "detail",
                lambda: tracks_of(timelines.of_ranks(wanted, budget).tables(), chart.group),
                read,
                can_wait=True,
            )

    def follow_rank(self) -> None:
        if self._chart is not None:
            self._folds.select(self.case.rank)
            self._read_detail()

    def _use(self, axis: Axis) -> None:
        assert self._chart is not None
        self._axis = axis
        self._folds.fill(self._chart.lanes_on(axis), self.case.rank)
        self._at = self._chart.divergences.get(axis, self._chart.extents[axis][1])
        self.action_whole()

    def _show(self, low: float, high: float) -> None:
        if self._chart is not None and self._axis in self._chart.extents:
            first, last = self._chart.extents[self._axis]
            span = min(max(high - low, _NARROWEST[self._axis]), last - first)
            self._low = max(first, min(low, last - span))
            self._high = self._low + span
            self._at = max(self._low, min(self._at, self._high))
        self.redraw()

    @property
    def _label_width(self) -> int:
        return 26 if self.size.width >= 120 else 17

    @property
    def _scale(self) -> Scale:
        return Scale(self._low, self._high, max(self.size.width - self._label_width - 1, 2))

    def _rank_of(self, row: Fold) -> int | None:
        """The one that is drawn for the row."""
        assert self._chart is not None
        return self.case.rank if self.case.rank in row.ranks else self._chart.drawn_rank(row.ranks, self._axis)

    def _track(self, row: Fold) -> Track:
        assert self._chart is not None
        return self._chart.track(self._rank_of(row), self._axis)

    def action_whole(self) -> None:
        if self._chart is not None and self._axis in self._chart.extents:
            self._show(*self._chart.extents[self._axis])

    def action_cursor(self, columns: int) -> None:
        unit = self._scale.unit
        self._at += columns * (unit if self._axis == "time" else max(unit, 0.5))
        beyond = max(self._at - self._high, 0) + min(self._at - self._low, 0)
        self._show(self._low + beyond, self._high + beyond)

    def action_pan(self, screens: float) -> None:
        shift = screens * (self._high - self._low)
        self._at += shift
        self._show(self._low + shift, self._high + shift)

    def action_zoom(self, factor: float) -> None:
        half = max((self._high - self._low) * factor, _NARROWEST[self._axis]) / 2
        self._show(self._at - half, self._at + half)

    def action_axis(self) -> None:
        if self._chart is not None and self._chart.extents:
            start = AXES.index(self._axis) + 1
            order = AXES[start:] + AXES[:start]
            self._use(next(axis for axis in order if axis in self._chart.extents))
            if order[0] != self._axis:
                self.browser.say(_MISSING[order[0]], "warn")

    def action_divergence(self) -> None:
        chart = self._chart
        if chart is None or self._axis not in chart.divergences:
            self.browser.say("Nothing on this axis shows the ranks diverging.")
            return
        self._at = chart.divergences[self._axis]
        # Close enough to tell the last steps apart.
        track = max(map(self._track, self._folds.rows[:8]), key=lambda track: len(track.steps or track.calls))
        before = [mark.at for mark in track.steps or track.calls if mark.at < self._at][-10:]
        half = self._at - before[0] if before else (self._high - self._low) / 2
        self._show(self._at - half, self._at + half)

    def action_unfold(self) -> None:
        self._folds.toggle(self.case.rank)
        self.action_move(0)

    def action_plot(self) -> None:
        self._plot = (self._plot + 1) % len(_PLOTS)
        self.redraw()

    def move(self, lines: int) -> None:
        folds = self._folds
        if self._chart is not None and folds.rows:
            folds.cursor = clamp(folds.cursor + lines, len(folds.rows))
            if (rank := self._rank_of(folds.current)) is not None:
                self.select_rank(rank)
            self._read_detail()

    def point(self, x: int, y: int) -> bool:
        scale, folds = self._scale, self._folds
        before = folds.cursor, scale.column(self._at)
        if x >= self._label_width:
            self._at = scale.place(clamp(x - self._label_width, scale.columns))
        if not 2 <= y < 2 + self._lanes_shown:
            return False
        self.move(folds.top + y - 2 - folds.cursor)
        return before == (folds.cursor, scale.column(self._at))

    def action_open(self) -> None:
        if self._chart is None or not self._chart.extents:
            return
        row = self._folds.current
        _, mark = drawing.doing(self._track(row), self._axis, self._at, self._scale.unit / 2)
        logs = self.browser.follow(LogsView)
        if mark and mark.file and mark.offset is not None:
            logs.show_offset(Spot(mark.file, mark.offset, mark.time or 0.0))
        else:
            spot = Spot("", 0, self._at) if self._axis == "time" else END
            logs.show_rank(self._rank_of(row), spot)

    def draw(self, width: int, height: int) -> list[Text]:
        chart, folds = self._chart, self._folds
        if chart is None:
            return paragraphs(["Reading each rank's steps…"], width)
        if not chart.extents or not folds.rows:
            advice = (line((_MISSING[axis], "faint")) for axis in AXES)
            return paragraphs(["There is nothing to draw a timeline over.", *advice], width)
        self._drawn = self._drawn if len(self._drawn) < 500 else {}
        scale, label = self._scale, self._label_width
        plot_room = max(height // 3, 6) if _PLOTS[self._plot] else 0
        room = max(height - plot_room - 5, 1)
        folds.top = scrolled(folds.top, folds.cursor, room, len(folds.rows))
        rows = folds.rows[folds.top : folds.top + room]
        self._lanes_shown = len(rows)
        lanes = [self._lane(row, scale) for row in rows]
        ruler = drawing.ruler(self._axis, scale)
        column = clamp(scale.column(self._at), scale.columns)
        more = f" {folds.top + 1}-{folds.top + len(rows)} of {len(folds.rows)}" if len(rows) < len(folds.rows) else ""
        lines = [
            self._title(width),
            line((more.ljust(label), "faint"), ruler[:column], ("▼", "title"), ruler[column + 1 :]),
        ]
        lines += [
            line(folds.label(self.case, r, label), drawing.crossed(t, column)) for r, t in zip(rows, lanes, strict=True)
        ]
        lines.append(fitted(line(" " * (label if width >= 120 else 2), drawing.legend(lanes)), width))
        lines.append(
            rule(f"At {'step ' * (self._axis == 'step')}{drawing.named(self._axis, self._at, scale.unit)}", width)
        )
        told = max(height - plot_room - len(lines), 1)
        first = scrolled(0, folds.cursor - folds.top, told, len(rows))
        for row in rows[first : first + told]:
            text, _ = drawing.doing(self._track(row), self._axis, self._at, scale.unit / 2)
            standing = "" if self._track(row).extent else self.case.standing(self._rank_of(row))
            fate = (f"; {standing}" if standing else "", "faint")
            whose = f"rank {self._rank_of(row)}: " if len(row.ranks) > 1 else ""
            lines.append(fitted(line(folds.label(self.case, row, label), (whose, "faint"), text, fate), width))
        left = height - len(lines)
        names = list(_PLOTS[:2] if left >= 20 else _PLOTS[self._plot : self._plot + 1]) if plot_room else []
        plotted = [name for name in names if name in chart.plotted]
        missing = [fitted(line((f"  {_MISSING[name]}", "faint")), width) for name in names if name not in plotted]
        each = min((left - len(missing)) // max(len(plotted), 1), _TALLEST_PLOT)
        rank = self._rank_of(folds.current)
        panel = Panel(chart, self._axis, scale, label, column, rank, self.case.name(rank), self._drawn)
        return lines + [text for name in plotted for text in panel.draw(name, each)] + missing

    def _title(self, width: int) -> Text:
        assert self._chart is not None
        first, last = self._chart.extents[self._axis]
        size = duration if self._axis == "time" else "{:,.0f}".format
        is_zoomed = self._high - self._low < (last - first) * 0.999
        notes = [
            f"{size(self._high - self._low)} of {size(last - first)}" if is_zoomed else f"all {size(last - first)}"
        ]
        notes += [f"of group {self._chart.group}"] if self._axis == "collective" and self._chart.group else []
        notes += (
            ["a few ranks so far; reading the others…"] if self._chart.is_draft else ["sampled"] * self._chart.sampled
        )
        return rule(_TITLES[self._axis], width, " · ".join(notes))

    def _lane(self, row: Fold, scale: Scale) -> Text:
        assert self._chart is not None
        track = self._track(row)
        if (key := (track, scale)) not in self._drawn:
            has_failed = self.case.report.outcome == "failed" and self._axis == "time" and bool(row.ranks)
            self._drawn[key] = [drawing.lane(track, scale, self._chart.extents["time"][1] if has_failed else None)]
        return self._drawn[key][0]
