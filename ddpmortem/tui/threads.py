"""Slow work, called jobs, in threads. Unlike Textual's workers they are daemons, so quitting never waits for one."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

T = TypeVar("T")
_TURN_SECONDS = 0.002
_ANSWER_SECONDS = 0.15
_turn = threading.local()
_answered_at = 0.0


def answering_key() -> None:
    """Jobs that can wait stand still for a moment, since they would take half of the interpreter's time."""
    global _answered_at
    _answered_at = time.monotonic() + _ANSWER_SECONDS


def give_way() -> None:
    """For a job that makes many short reads. Each frees the interpreter too briefly for the screen's thread to wake."""
    while getattr(_turn, "can_wait", False) and (left := _answered_at - time.monotonic()) > 0:
        time.sleep(left)
    if threading.current_thread().daemon and time.monotonic() > getattr(_turn, "ends", 0):
        time.sleep(_TURN_SECONDS / 20)
        _turn.ends = time.monotonic() + _TURN_SECONDS


class Cancelled(Exception):
    """Raised inside a job whose result nobody wants any more."""


class Jobs:
    def __init__(self, post: Callable[[Callable[[], None]], object], on_error: Callable[[Exception], None]) -> None:
        """`post` runs a function on the screen's thread."""
        self.post, self._on_error = post, on_error
        self._latest: dict[str, object] = {}
        self._threads: list[threading.Thread] = []

    @property
    def running(self) -> list[str]:
        return list(self._latest)

    def start(self, name: str, work: Callable[[], T], done: Callable[[T], None], can_wait: bool = False) -> None:
        """Takes the place of an earlier job of that name, whose result is then dropped."""
        token = self._latest[name] = object()

        def finish(deliver: Callable[[], None]) -> None:
            if self._latest.get(name) is token:
                del self._latest[name]
                deliver()

        def run() -> None:
            _turn.can_wait = can_wait
            deliver: Callable[[], None]
            try:
                deliver = partial(done, work())
            except Cancelled:
                deliver = _nothing
            except Exception as error:
                deliver = partial(self._on_error, error)
            self.post(partial(finish, deliver))

        thread = threading.Thread(target=run, name=name, daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def drop(self, *names: str) -> None:
        for name in names:
            self._latest.pop(name, None)

    def wait(self, name: str, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            if thread.name == name:
                thread.join(max(0, deadline - time.monotonic()))


def _nothing() -> None:
    pass
