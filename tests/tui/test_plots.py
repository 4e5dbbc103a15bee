"""What the plots under the lanes make of many points in one column."""

import pytest

from ddpmortem.tui.timeline.chart import Chart
from ddpmortem.tui.timeline.drawing import Scale
from ddpmortem.tui.timeline.plots import Panel
from ddpmortem.tui.timeline.tracks import Series, Track

JITTER = Series(list(range(400)), [1.0, 3.0] * 200)
MEANS = Series(list(range(0, 400, 20)), [2.0] * 20)


@pytest.mark.parametrize(
    ("name", "is_sampled", "highest"), [("step time", True, 2), ("step time", False, 3), ("loss", True, 3)]
)
def test_a_rank_read_in_detail_looks_no_slower_than_sampled_ones_and_a_spike_stays(name, is_sampled, highest):
    tracks = {rank: {"step": Track(plots={name: series})} for rank, series in enumerate((JITTER, MEANS))}
    chart = Chart(tracks, [[0], [1]], None, is_sampled, False)
    _, top, *_ = Panel(chart, "step", Scale(0, 400, 11), 10, 0, 0, "rank 0", {}).draw(name, 8)
    assert float(top.plain.split()[0]) == highest
