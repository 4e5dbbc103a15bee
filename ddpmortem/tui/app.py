"""The app: loading, the tabs, the way back, and what all views have in common."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message

from ddpmortem.analysis import Analysis
from ddpmortem.errors import DdpmortemError
from ddpmortem.facts.phrases import attempt_phrase, counted, rank_ranges
from ddpmortem.report.masking import mask
from ddpmortem.tui import export, styles
from ddpmortem.tui.case import Case
from ddpmortem.tui.help import help_entries
from ddpmortem.tui.loading import Load
from ddpmortem.tui.styles import line
from ddpmortem.tui.threads import Cancelled, Jobs, answering_key
from ddpmortem.tui.views.collectives import CollectivesView
from ddpmortem.tui.views.curves import CurvesView
from ddpmortem.tui.views.logs import LogsView
from ddpmortem.tui.views.stacks import StacksView
from ddpmortem.tui.views.timeline import TimelineView
from ddpmortem.tui.views.verdict import VerdictView
from ddpmortem.tui.widgets.bars import Keys, Prompt, Tabs
from ddpmortem.tui.widgets.canvas import Canvas, Host, V, View
from ddpmortem.tui.widgets.cover import Cover
from ddpmortem.tui.widgets.page import Page

_NOTICE_SECONDS = 4
_SECONDS_TO_CLEAN_UP = 3


class _Loading(Canvas):
    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__()
        self.share = 0.0
        self._what, self._began = mask(" ".join(paths)), time.monotonic()

    def draw(self, width: int, height: int) -> list[Text]:
        size = min(width - 16, 60)
        done, margin = round(self.share * size), " " * ((width - size - 12) // 2)
        doing = "Comparing the ranks of " if self.share == 1 else "Reading "
        figures = f" {self.share:4.0%} {time.monotonic() - self._began:4.0f} s"
        return [
            *[Text()] * (height // 2 - 2),
            line(margin, (doing, "title"), styles.tail(self._what, size + 12 - len(doing))),
            line(margin, ("█" * done, "key"), ("░" * (size - done), "rule"), figures),
        ]


class Call(Message):
    def __init__(self, function: Callable[[], None]) -> None:
        super().__init__()
        self.function = function


class Browser(App[None], inherit_bindings=False):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit"),
        Binding("ctrl+c,ctrl+q", "quit", priority=True),
        Binding("ctrl+z", "suspend_process"),
        *(Binding(str(number + 1), f"tab({number})") for number in range(6)),
        Binding("tab", "next_tab(1)", priority=True),
        Binding("shift+tab", "next_tab(-1)", priority=True),
        Binding("escape,backspace", "go_back"),
        Binding("left_square_bracket", "next_rank(-1)"),
        Binding("right_square_bracket", "next_rank(1)"),
        Binding("r", "choose_rank"),
        Binding("a", "next_attempt"),
        Binding("c", "copy_verdict"),
        Binding("t", "next_theme"),
        Binding("question_mark", "help"),
    ]

    def __init__(self, load: Load, paths: Sequence[str], other_inputs: Sequence[str] = ()) -> None:
        is_plain = styles.wants_no_colour()
        super().__init__(ansi_color=is_plain or None)
        self.jobs = Jobs(lambda function: self.post_message(Call(function)), self._job_failed)
        collectives = CollectivesView(open_stacks=lambda: self.follow(StacksView))
        self.views: list[View] = [VerdictView(), TimelineView(), collectives, LogsView(), StacksView(), CurvesView()]
        self.view = self.views[0]
        self.case: Case | None = None
        self.trail: list[tuple[Case, int | None, View, object]] = []
        self.notice: Text | None = None
        self.failure: Exception | None = None
        self._load, self._inputs = load, [*paths, *other_inputs]
        self._first: Analysis | None = None
        self._cases: dict[int, Case] = {}
        self._is_leaving = False
        self._tabs, self._keys, self._waiting = Tabs(), Keys(), _Loading(paths)
        self._cover = Cover()
        self._prompt = Prompt(lambda: self.screen.set_focus(self.view))
        for theme in styles.THEMES:
            self.register_theme(theme)
        self._use_theme(styles.PLAIN_THEME if is_plain else styles.first_theme())

    def compose(self) -> ComposeResult:
        yield from (self._tabs, self._waiting, *self.views, self._keys, self._cover, self._prompt)

    def on_mount(self) -> None:
        self._ticker = self.set_interval(0.2, self._waiting.redraw)
        self.jobs.start("load", self._read, self._loaded)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key) and not event.is_forwarded:
            answering_key()
            if self.notice:
                self.notice = None
                self._keys.redraw()
        await super().on_event(event)

    def on_call(self, message: Call) -> None:
        message.function()

    def _read(self) -> Case:
        def on_progress(done: int, total: int) -> None:
            if self._is_leaving:
                raise Cancelled
            self._waiting.share = done / max(total, 1)

        self._first = self._load(on_progress)
        return Case(self._first)

    def _loaded(self, case: Case) -> None:
        self._ticker.stop()
        self._waiting.display = False
        self._switch(case)

    def _job_failed(self, error: Exception) -> None:
        if self.case is None:
            self.failure = error
            self.exit()
        else:
            self.say(str(error) if isinstance(error, DdpmortemError) else f"That failed: {error!r}", "bad")

    def release(self) -> None:
        """After the last screen. A load that is under way gets a moment to stop its workers and remove its files."""
        self._is_leaving = True
        self.jobs.wait("load", _SECONDS_TO_CLEAN_UP)
        if self._first is not None:
            self._first.close()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_browsing = self.case is not None and self.focused is self.view
        return is_browsing or action in ("quit", "suspend_process")

    def _switch(self, case: Case) -> None:
        self.case = self._cases[case.report.attempt] = case
        self.show(self.view)

    def show(self, view: View) -> None:
        self._cover.display = self.view.display = False
        self._tabs.display = self._keys.display = view.display = True
        self.view = view
        view.catch_up()
        view.screen.set_focus(view, scroll_visible=False)
        self.redraw_bars()

    def cover(self, page: Page) -> None:
        self._tabs.display = self._keys.display = self.view.display = False
        self._cover.display = True
        self._cover.turn_to(page)
        self.screen.set_focus(self._cover, scroll_visible=False)

    def view_of(self, kind: type[V]) -> V:
        return next(view for view in self.views if isinstance(view, kind))

    def follow(self, kind: type[V]) -> V:
        """Goes to a view such that Esc comes back."""
        assert self.case is not None
        self.trail.append((self.case, self.case.rank, self.view, self.view.place()))
        self.show(view := self.view_of(kind))
        return view

    def redraw_bars(self) -> None:
        self._tabs.redraw()
        self._keys.redraw()

    def say(self, text: str, style: str = "bold") -> None:
        """In place of the keys, until the next one or for a few seconds."""
        notice = self.notice = line((text, style))
        self._keys.redraw()

        def clear() -> None:
            if self.notice is notice:
                self.notice = None
                self._keys.redraw()

        self.set_timer(_NOTICE_SECONDS, clear)

    def ask(self, question: str, answered: Callable[[str], None], value: str = "") -> None:
        self._prompt.ask(question, value, answered)

    def ask_rank(self, question: str, chosen: Callable[[int], None]) -> None:
        assert self.case is not None
        ranks = self.case.ranks

        def answered(text: str) -> None:
            if text.strip() in map(str, ranks):
                chosen(int(text))
            elif text:
                self.say(f"There is no rank {text}. This job has {rank_ranges(ranks)}.", "warn")

        if ranks:
            self.ask(f"{question} ({rank_ranges(ranks)})", answered)
        else:
            self.say("No line of this input says which rank wrote it.", "warn")

    def export(self, stem: str, suffix: str, lines: Iterable[str]) -> None:
        def answered(name: str) -> None:
            def done(count: int) -> None:
                self.say(f"Saved {counted(count, 'line')}, with secrets masked, to {name}")

            if name:
                self.say(f"Saving to {name}…")
                self.jobs.start(f"save {name}", partial(export.save, name, lines, self._inputs), done)

        self.ask("Save as", answered, export.suggested_name(stem, suffix, self._inputs))

    def copy(self, text: str, what: str) -> None:
        self.copy_to_clipboard(mask(text))
        self.say(f"Copied {what}. If the terminal has no clipboard, e saves a file.")

    def select_rank(self, rank: int | None) -> None:
        assert self.case is not None
        self.case.rank = rank
        self.show(self.view)

    def open_attempt(self, number: int) -> None:
        first = self._first
        assert first is not None
        if number in self._cases:
            self._switch(self._cases[number])
        else:
            self.jobs.start("attempt", lambda: Case(first.of_attempt(number)), self._switch)
        self.say(f"Attempt {attempt_phrase(number, len(first.attempts))}")

    def action_tab(self, number: int) -> None:
        self.show(self.views[number])

    def action_next_tab(self, step: int) -> None:
        self.action_tab((self.views.index(self.view) + step) % len(self.views))

    def action_go_back(self) -> None:
        if self.trail:
            self.case, rank, view, place = self.trail.pop()
            self.case.rank = rank
            self.show(view)
            view.go_back(place)
        self.redraw_bars()

    def action_next_rank(self, step: int) -> None:
        assert self.case is not None
        self.select_rank(self.case.next_rank(self.case.rank, step))

    def action_choose_rank(self) -> None:
        self.ask_rank("Rank", self.select_rank)

    def action_next_attempt(self) -> None:
        assert self.case is not None
        report = self.case.report
        if report.attempts == 1:
            self.say("This job ran only once: no restart or requeue shows in its logs.")
        else:
            self.open_attempt((report.attempt - 1) % report.attempts)

    def action_copy_verdict(self) -> None:
        self.copy(self.view_of(VerdictView).markdown(), "the verdict as Markdown")

    def action_next_theme(self) -> None:
        if self.theme == styles.PLAIN_THEME:
            self.say("NO_COLOR is set, so the terminal's own colours are used.")
            return
        self.console.pop_theme()
        self._use_theme("light" if self.theme == "dark" else "dark")
        for canvas in self.query(Canvas):
            canvas.redraw()

    def _use_theme(self, theme: str) -> None:
        self.theme = theme
        self.console.push_theme(styles.styles(theme))

    def action_help(self) -> None:
        self.cover(Page("Keys", help_entries(self.view.TITLE)))


if TYPE_CHECKING:  # A widget cannot inherit from a protocol, so this has mypy compare the two.
    _HOST: type[Host] = Browser
