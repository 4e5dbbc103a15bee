"""Simulated hosts with known clock errors."""

import pytest

import ddpmortem
from tests.timelines.logs import START, crash, hello, stamp, timeout, write_dump, write_job


@pytest.mark.parametrize("lead", [7.5, -42, 8 * 3600, -5.5 * 3600 + 3])
def test_shared_steps_show_a_hosts_skew_and_zone(tmp_path, lead):
    write_job(tmp_path, leads={1: lead})

    tables = ddpmortem.timelines(tmp_path)

    assert tables.ranks["clock_offset"].to_list() == [0, 0, lead, lead, 0, 0]
    assert set(tables.steps.filter(step=20)["time"]) == {START + 40}


def test_logging_a_step_a_little_later_is_no_skew(tmp_path):
    write_job(tmp_path, leads={1: 0.4})
    assert set(ddpmortem.timelines(tmp_path).ranks["clock_offset"]) == {0}


@pytest.mark.parametrize(
    "opening", ["", "Setting OMP_NUM_THREADS environment variable for each process to be 1 in default\n"]
)
def test_start_lines_put_a_crash_in_another_zone_before_the_timeouts_that_it_caused(tmp_path, opening):
    for rank in range(6):
        lead = 9 * 3600 * (rank // 2 == 2)
        text = opening + f"{stamp(START + rank + lead)} starting\n" + hello(rank, 6, f"h{rank // 2}")
        ending = crash(rank, "bad") + f"{stamp(START + 3000 + lead)} bye\n"
        (tmp_path / f"rank_{rank}.log").write_text(text + (ending if lead else timeout(rank, START + 3600, 9)))

    events = ddpmortem.timelines(tmp_path).events

    assert set(events.select("kind", "time").rows()) == {("error", START + 3000), ("timeout", START + 3600)}


def test_a_file_that_starts_with_a_late_timeout_is_not_in_another_zone(tmp_path):
    for rank in range(6):
        start = "" if rank >= 4 else f"{stamp(START)} starting\n"
        text = start + hello(rank, 6, f"h{rank // 2}") + timeout(rank, START + 3600, 9 + rank // 4)
        (tmp_path / f"rank_{rank}.log").write_text(text)
    assert set(ddpmortem.timelines(tmp_path).ranks["clock_offset"]) == {0}


@pytest.mark.parametrize("culprit", [None, 5])
def test_epoch_times_of_dumps_join_logs_that_are_in_local_time(tmp_path, culprit):
    zone, skew = -7 * 3600, 30
    write_job(tmp_path, leads={0: zone, 1: zone + skew, 2: zone}, culprit=culprit)
    for rank in range(6):
        now = START + skew * (rank // 2 == 1)
        calls = [("0", "all_reduce", 8, now + 2 * n - 1, now + 2 * n - 0.5) for n in range(1, 21)]
        calls += [("0", "all_reduce", 8, now + 41, None)] * (culprit not in (None, rank))
        write_dump(tmp_path, rank, calls, {"0": range(6)})

    calls = ddpmortem.timelines(tmp_path).collectives.filter(seq=10)

    assert calls.select("step", "start").rows() == [(9, START + zone + 19)] * 6
