"""Slow work beside the screen's thread."""

from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from ddpmortem.tui import threads


@pytest.mark.parametrize("can_wait", [True, False])
def test_only_a_job_that_can_wait_stands_still_while_a_key_is_answered(monkeypatch, can_wait):
    slept, posted, results = [], SimpleQueue(), []
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: 1 + sum(slept), sleep=slept.append))
    monkeypatch.setattr(threads, "_answered_at", 0.0)
    threads.answering_key()
    threads.Jobs(posted.put, results.append).start("read", threads.give_way, results.append, can_wait)
    posted.get(timeout=30)()
    assert (results, sum(slept) > 0.1) == ([None], can_wait)
