"""One attempt as the views share it: the analysis, the selected rank, and what is known of each rank."""

from functools import cached_property
from typing import TYPE_CHECKING

from ddpmortem.analysis import Analysis
from ddpmortem.render.wording.labels import FATES
from ddpmortem.timeline.story import Story
from ddpmortem.tui.logs.files import LogFiles
from ddpmortem.tui.threads import give_way

if TYPE_CHECKING:
    from ddpmortem.timeline.tables import Timelines

_HEALTHIEST_FIRST = ("finished", "timed_out", "lost_peer", "stopped", "silent", "failed", "unheard")


class Case:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.report = analysis.report
        self.state = analysis.state
        self.attempt = analysis.state.attempt
        self.story = Story(self.report)
        self.culprits, self.fates = self.story.culprits, self.story.fates
        self.attempt.reader.before_read = give_way
        self.hosts = self.attempt.ids.hosts
        self.ranks = sorted({*self.fates, *self.culprits, *self.attempt.heard})
        self.log_names = {section.log.source.name for each in analysis.attempts for section in each.sections}
        self.log_names |= {item.file for item in self.report.inputs if item.kind in ("text", "error_file", "notebook")}
        heard = (rank for rank in self.ranks if self.fates.get(rank) != "unheard")
        self.rank: int | None = min(self.culprits or heard, default=None)
        self.first_rank = self.rank

    @cached_property
    def timelines(self) -> "Timelines":
        """To be called from a background thread: it imports Polars, which the verdict must not wait for."""
        from ddpmortem.timeline.tables import Timelines

        return Timelines(self.state, self.report)

    @cached_property
    def files(self) -> LogFiles:
        return LogFiles(self.attempt, self.state.clocks)

    @cached_property
    def healthiest_first(self) -> list[int]:
        def order(rank: int) -> tuple[bool, int]:
            return rank in self.culprits, _HEALTHIEST_FIRST.index(self.fates.get(rank, "silent"))

        return sorted(self.ranks, key=order)

    def peer_of(self, rank: int | None) -> int | None:
        """The rank to compare with: a healthy one for a culprit, and a culprit for any other."""
        if rank not in self.culprits and self.culprits:
            return min(self.culprits)
        return next((other for other in self.healthiest_first if other != rank), None)

    def next_rank(self, rank: int | None, step: int) -> int | None:
        if not self.ranks:
            return None
        return self.ranks[(self.ranks.index(rank) + step) % len(self.ranks) if rank in self.ranks else 0]

    def name(self, rank: int | None) -> str:
        if rank is None:
            return "unknown rank"
        return f"rank {rank}" + (f" ({self.hosts[rank]})" if rank in self.hosts else "")

    def standing(self, rank: int | None) -> str:
        if rank in self.culprits:
            return "at fault"
        return FATES[self.fates[rank]] if rank in self.fates and self.report.outcome == "failed" else ""
