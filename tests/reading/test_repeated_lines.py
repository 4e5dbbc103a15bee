"""What ranks print again and again is kept once, and nothing is lost by that."""

import pytest

from ddpmortem import pipeline
from ddpmortem.catalog.loader import load_catalog
from ddpmortem.correlate.logs import path_info_of
from ddpmortem.facts.events import CommInit, Counters, Timeout
from ddpmortem.facts.signatures import ScanSpec
from ddpmortem.ingest.scanner import text
from ddpmortem.inputs.discover import discover
from ddpmortem.inputs.limits import DEFAULT_LIMITS
from ddpmortem.workers.local import scan_all
from tests.support import OOM, analyze, steps, timeout, traceback, verdict, worker_failed, write
from tests.workers.jobs import report

FOLLOW_UP = (
    "Some NCCL operations have failed or timed out. Due to the asynchronous nature of CUDA kernels, "
    "subsequent GPU operations might run on corrupted/incomplete data."
)


def nccl(rank, message):
    return f"node-a:{700 + rank}:{700 + rank} [{rank}] NCCL INFO {message}\n"


def aborted(rank, **details):
    first, counters, last = timeout(rank, **details).splitlines(True)
    head, mark, message = last.partition(".cpp:616] ")
    return f"{first}{counters}{head}{mark}[Rank {rank}] {FOLLOW_UP}\n{last}  what():  {message}"


def events_in(folder, log):
    with pipeline.run([str(write(folder, {"job.log": log}))], pipeline.Options()) as analysis:
        return analysis.state.attempt.sections[0].events


def timeouts_in(folder, log):
    return [(e.writer.rank, e.fact.group, e.fact.seq) for e in events_in(folder, log) if type(e.fact) is Timeout]


def test_a_timeout_that_is_stated_three_times_is_one_event_with_its_group(tmp_path):
    assert timeouts_in(tmp_path, aborted(20) + aborted(21, seq=78)) == [(20, "0", 77), (21, "0", 78)]


@pytest.mark.parametrize(("counted", "group"), [(77, "5"), (76, None)])
def test_a_timeout_has_the_group_of_the_counters_for_the_same_work(tmp_path, counted, group):
    log = timeout(20).splitlines(True)[0] + timeout(20, seq=counted, group="5(tp)").splitlines(True)[1]
    assert timeouts_in(tmp_path, log) == [(20, group, 77)]


def test_the_watchdog_s_follow_up_is_no_event_even_if_it_is_cut_short(tmp_path):
    events = events_in(tmp_path, aborted(20).replace(FOLLOW_UP, FOLLOW_UP[:60]))
    assert [type(event.fact) for event in events] == [Timeout, Counters]


def test_an_abort_is_kept_where_it_is_all_that_a_rank_left(tmp_path):
    assert timeouts_in(tmp_path, aborted(20) + aborted(21).splitlines(True)[-1]) == [(20, "0", 77), (None, "0", 77)]


def test_an_abort_in_a_subgroup_is_kept_because_its_rank_may_be_anyones(tmp_path):
    assert timeouts_in(tmp_path, aborted(20, group="5(tp)", group_rank=0)) == [(20, "5", 77), (None, "5", 77)]


@pytest.mark.parametrize("group", ["0(default_pg)", "5(tp)"])
@pytest.mark.parametrize("between", ["", "a bar\r", traceback("KeyError: 'x'", 3), nccl(1, "Using network IB")])
def test_passing_over_an_echo_changes_no_event(tmp_path, monkeypatch, group, between):
    init = "ncclCommInitRank comm 0x55aa rank 0 nranks 2 cudaDev 0 busId 1000 commId 0xab - Init "
    lines = [nccl(0, init + "START"), nccl(0, init + "COMPLETE"), *aborted(20, group=group).splitlines(True)]
    lines.append(nccl(1, init.replace("rank 0", "rank 1") + "COMPLETE"))
    short = events_in(tmp_path, between.join(lines))
    monkeypatch.setattr(text, "echoes_of", lambda *_: ())
    assert short == events_in(tmp_path, between.join(lines))
    assert [event.fact.group_rank for event in short if type(event.fact) is CommInit] == [0, 1]


def test_a_note_of_all_ranks_is_cited_in_the_first_file(tmp_path):
    note = "NET/Plugin: Could not find: libnccl-net.so."
    files = {f"rank_{rank}.log": steps([rank], 1, 2) + nccl(rank, note) for rank in range(3)}
    files["rank_2.log"] += traceback(OOM, 2)
    found = analyze(tmp_path, files)
    assert verdict(found) == ("memory.gpu_oom", [2])
    assert [(item.evidence.file, item.evidence.line) for item in found.harmless] == [("rank_0.log", 3)]


@pytest.mark.parametrize("batch_bytes", [1 << 40, 20_000])
def test_each_attempt_in_a_file_has_its_own_notes(tmp_path, batch_bytes):
    def attempt(number, message):
        lines = nccl(0, message) + nccl(0, "NET/Plugin: Could not find: libnccl-net.so.")
        return lines + steps(range(4), 1, 400, 10 * number) + traceback(OOM, 1)

    ends = [worker_failed(1, 1, 101 + number, f"14:{10 * number + 5:02d}:00") for number in range(2)]
    notes = ["Using network IB", "Using network Socket", "Using network IB"]
    log = "".join(
        attempt(number, note) + end for number, (note, end) in enumerate(zip(notes, [*ends, ""], strict=True))
    )
    write(tmp_path, {"job.log": log})
    lines = [number for number, line in enumerate(log.split("\n"), 1) if "Plugin" in line]
    cited = [report(tmp_path, batch_bytes=batch_bytes, attempt=number).harmless[0].evidence.line for number in range(3)]
    assert cited == lines
    with pipeline.run([str(tmp_path)], pipeline.Options()) as analysis:
        assert [one.settings["NCCL network"] for one in analysis.attempts] == ["IB", "Socket", "IB"]


@pytest.mark.parametrize("ending", ["", ".out", ".err.gz", "_stderr.log", "-stdout.txt.zst", ".log", ".out.log.bz2"])
def test_the_streams_of_one_process_share_an_origin(ending):
    assert path_info_of(f"logs/job-7{ending}").origin == "logs/job-7"


def test_the_sentence_behind_a_timeout_takes_no_other_line_with_it_where_a_file_is_split(tmp_path):
    head = "[rank1]:[E321 14:20:00.123456789 ProcessGroupNCCL.cpp:630] [Rank 1] "
    later = ["Some NCCL operations have failed or timed out.", *["Received a timeout signal from this local rank"] * 2]
    log = timeout(1) + steps(range(4), 1, 1200) + "".join(f"{head}{message}\n" for message in later)
    sources = discover([str(write(tmp_path / "logs", {"job.log": log}))], tmp_path, DEFAULT_LIMITS)
    spec = ScanSpec(load_catalog(()).signatures)
    [(_, whole)], [(_, split)] = (scan_all(sources, spec, DEFAULT_LIMITS, 1, batch_bytes=n) for n in (1 << 40, 20_000))
    assert len(split.line_feeds) > 1
    assert [(e.offset, e.count) for e in split.events] == [(e.offset, e.count) for e in whole.events]
