"""Each short way through a large job finds what the long way would."""

import gzip
import json
import subprocess
import sys
from functools import partial
from itertools import starmap
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ddpmortem.catalog.loader import load_catalog
from ddpmortem.facts.events import Exit, Mark, Progress
from ddpmortem.facts.signatures import ScanSpec, SignatureSpec
from ddpmortem.facts.sources import Source
from ddpmortem.ingest.formats.collectives import c10d, coll_lines
from ddpmortem.ingest.formats.training.progress import parse_progress
from ddpmortem.ingest.lines import hard_wraps
from ddpmortem.ingest.lines.prefixes import clean, records, split_logger, tagged
from ddpmortem.ingest.lines.split_cache import split_usual
from ddpmortem.ingest.scan import WHOLE, scan, scan_small
from ddpmortem.ingest.scanner import call_counter, text
from ddpmortem.ingest.scanner.line_matcher import LineMatcher
from ddpmortem.inputs.contents.classify import Classifier
from ddpmortem.inputs.contents.quick_check import quick_check
from ddpmortem.inputs.discover import discover
from ddpmortem.inputs.jobs.layouts import may_name_several_jobs
from ddpmortem.inputs.limits import DEFAULT_LIMITS
from ddpmortem.workers import first_look
from tests.support import OOM, RUNS, analyze, traceback, write

SPEC = ScanSpec(load_catalog(()).signatures)
NUMBERS = st.integers(0, 10**13) | st.integers(0, 20)
PREFIXES = ["{}: ", "  {}: ", "[default{}]:", "[rank{}]:", "[rank{}]: ", "node-{}: ", "[1,{}]<stdout>:", "\x1b[{}m"]
PREFIXES += ["2026-03-21 10:11:12,{} ", "2026-03-21T10:11:12.{}Z ", "[2026-03-21 10:11:12] "]
MESSAGES = [
    "gpu-{0}:{1}:{1} [{0}] NCCL INFO comm 0x5{1}ab rank {0} nranks {1} cudaDev 0 busId 1000 - Init COMPLETE",
    "10.0.{0}.7:{1}:{1} [3] transport/net_ib.cc:{0} NCCL WARN NET/IB : Got completion with error {1}",
    "[E0321 10:11:12.{1} ProcessGroupNCCL.cpp:{0}] [Rank {0}] Watchdog caught collective operation timeout",
    "  what():  [PG ID {0} PG GUID {0} Rank {1}] Process group watchdog thread terminated",
    "step {0} loss {1}[rank{0}]:[W321 10:11:12.1 socket.cpp:{1}] fused",
    "größe {0}",
]


def long_way(raw):
    [(lane, prefix, body)] = records(clean(raw))
    writer, cut, from_nccl = split_logger(body, lane)
    return writer if from_nccl else tagged(writer, body[cut:]), prefix + body, len(prefix), len(prefix) + cut


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(PREFIXES), NUMBERS), max_size=3), st.sampled_from(MESSAGES), NUMBERS, NUMBERS)
def test_a_line_is_split_like_the_first_of_its_shape(prefixes, message, one, other):
    raw = ("".join(prefix.format(number) for prefix, number in prefixes) + message.format(one, other)).encode()
    usual = split_usual(raw)
    assert usual is None or usual == long_way(raw)


@pytest.mark.parametrize("message", MESSAGES[:4])
def test_the_lines_of_a_large_job_take_the_short_way(message):
    raw = f" 12: [rank4711]:{message.format(7, 4711)}".encode()
    assert split_usual(raw) == long_way(raw)


@pytest.mark.parametrize("raw", [b"[rank4711]:2026-03-21 10:11:12,5 INFO step 7", b"[rank3]:[rank4711]:step 7"])
def test_a_time_or_a_second_rank_in_the_prefix_does_not_bar_the_short_way(raw):
    assert split_usual(raw) == long_way(raw)


@pytest.mark.parametrize(("prefix", "tag"), [("", 7), ("[rank3]:", 7), ("[rank4711]:", None)])
def test_the_short_way_reads_a_tag_where_the_prefix_leaves_doubt(prefix, tag):
    assert split_usual((prefix + MESSAGES[2].format(7, 1)).encode())[0].tag == tag


def test_an_address_before_a_tag_does_not_move_it():
    raw = b"relay [0] NCCL INFO comm 0x55ab12 rank 19 nranks 32"
    assert split_usual(raw) in (None, long_way(raw))


@pytest.mark.parametrize("anchors", [{"anchors": ("fault 17",)}, {"regex": "fault 17"}, {"unless": "fault 18"}])
def test_a_pattern_that_reads_digits_tells_lines_of_one_shape_apart(anchors):
    known = {"cause": "site.fault", "anchors": ("fault ",), "regex": None, "role": "cause", "priority": 50}
    matcher = LineMatcher(ScanSpec((SignatureSpec(**known | anchors),)))
    plan = matcher.plan_for("fault 17")
    assert [matcher.matched(plan, line) is not None for line in ("fault 17", "fault 18")] == [True, False]


@pytest.mark.parametrize("label", ["", "größe \udce9 "])
def test_progress_lines_of_one_shape_keep_their_own_figures(label):
    lines = [f"{label}epoch {n} step 1,20{n}/900{n} loss 0.{n}e-{n}" for n in (1, 2)]
    assert list(map(parse_progress, lines)) == [Progress(1201, 0.01, 1, 9001), Progress(1202, 0.002, 2, 9002)]


def test_ranks_that_time_out_alike_keep_their_own_numbers():
    def timeout(rank, ran):
        work = f"WorkNCCL(SeqNum=9, OpType=BROADCAST, NumelIn=1, NumelOut=1, Timeout(ms)=60) ran for {ran} milliseconds"
        return c10d.timeout.parse(f"[Rank {rank}] Watchdog caught collective operation timeout: {work}")

    def counters(rank, done):
        said = f"[PG ID 1 PG GUID 4 Rank {rank}] last enqueued work: 9, last completed work: {done}"
        return c10d.counters.parse(said)

    pairs = [(0, 61), (1, 61), (1, 62)]
    assert [(fact.group_rank, fact.ran_ms) for fact in starmap(timeout, pairs)] == pairs
    assert [(fact.group_rank, fact.completed) for fact in starmap(counters, pairs)] == pairs


def test_recorded_logs_give_the_same_facts_without_the_short_way(tmp_path, monkeypatch):
    logs = [source for source in discover([str(RUNS)], tmp_path, DEFAULT_LIMITS) if source.kind == "text"]
    short = [scan(source, WHOLE, SPEC).events for source in logs]
    monkeypatch.setattr(text, "split_usual", lambda raw: None)
    assert sum(map(len, short)) > 500
    assert short == [scan(source, WHOLE, SPEC).events for source in logs]


def coll_line(pid, op, count, comm):
    return (
        f"node{pid % 2}:{pid}:{pid + 7} [0] NCCL INFO {op}: opCount 1f sendbuff 0x7f10 recvbuff (nil) count {count} "
        f"datatype 7 op 0 root 0 comm {comm} [nranks=4] stream 0x56"
    )


COLL_LINES = st.builds(
    lambda prefix, line, kept, ending: prefix + line[:kept] + ending,
    st.sampled_from(["", " 3: ", "[default1]:", "2026-03-21T10:11:12.5Z ", "[2026-03-21 10:11:12] "]),
    st.builds(
        coll_line,
        st.sampled_from([8, 81, 4711]),
        st.sampled_from(["AllReduce", "AllGather", "Send"]),
        st.sampled_from([1, 1024, "many"]),
        st.sampled_from(["0x55aa", "0x55cc"]),
    ),
    st.none() | st.integers(0, 125),
    st.sampled_from(["\n", "\r\n", " ", "\nstep 4: loss 0.5\n"]),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.lists(COLL_LINES, max_size=12), max_size=4), st.sampled_from([1, 1000]))
def test_a_tally_holds_the_calls_of_each_whole_line_among_torn_and_fused_ones(chunks, most_unsettled):
    call_logs, expected = {}, {}
    counter = call_counter.CallCounter(call_logs)
    with mock.patch.object(call_counter, "_MOST_UNSETTLED", most_unsettled):
        for lines in chunks:
            chunk = "".join(lines).encode()
            counter.add(chunk, 0)
            for pid, name, arguments, comm in coll_lines._LINE.findall(chunk):
                code = coll_lines._code(name, arguments)
                expected.setdefault((int(pid), comm.decode()), []).append(
                    b"" if code is None else code.to_bytes(4, "big")
                )
    counter.settle()
    assert {key: call_log.tail for key, call_log in call_logs.items()} == {k: b"".join(v) for k, v in expected.items()}


def test_a_line_torn_in_its_communicator_does_not_take_the_next_with_it():
    whole, call_logs = coll_line(8, "AllReduce", 1, "0x55aa"), {}
    counter = call_counter.CallCounter(call_logs)
    counter.add(f"{whole.partition('aa [')[0]}\n{whole}\n".encode(), 0)
    counter.settle()
    assert {key: call_log.count for key, call_log in call_logs.items()} == {(8, "0x55aa"): 1}


def test_times_before_coll_lines_do_not_make_them_differ():
    lines = [f"10:11:{n % 60:02}.{n} {coll_line(8, 'AllReduce', 1, '0x55ce00ae1860')}\n" for n in range(500)]
    counter = call_counter.CallCounter({})
    counter.add("".join(lines).replace("stream 0x56", "stream 0x5604d08a6b30").encode(), 0)
    assert len(counter) == 1


def test_the_longest_coll_line_is_counted():
    head = "n:4194303:4194303 [15] NCCL INFO mscclpp_ncclReduceScatter: opCount ffffffff"
    middle = "sendbuff 0xffff7f1499dafe00 recvbuff 0xffff7f1499dafe00 acc 0xffff7f1499dafe00"
    tail = "count 999999999999 datatype 11 op 1073741830 root 131071 comm 0xff55ce00ae1860 [nranks=131072] stream 0x1"
    call_logs = {}
    counter = call_counter.CallCounter(call_logs)
    counter.add(f"{head} {middle} {tail}\n".encode(), 0)
    counter.settle()
    assert [(key, log.count, log.size) for key, log in call_logs.items()] == [
        ((4194303, "0xff55ce00ae1860"), 1, 131072)
    ]


def test_calls_that_differ_in_a_digit_or_two_are_never_taken_for_each_other():
    calls = [(pid, count) for pid in range(1000, 1100) for count in range(100_000, 100_100)]
    counter = call_counter.CallCounter({})
    counter.add("".join(coll_line(pid, "AllReduce", count, "0x55aa") + "\n" * 20 for pid, count in calls).encode(), 0)
    assert len(counter) == len(calls)


def test_a_call_log_opens_at_its_own_first_line():
    lines = [(8, "0x55aa"), (81, "0x55aa"), (8, "0x55aa"), (8, "0x55cc"), (81, "0x55aa")]
    text = [f"[rank{pid}]:{coll_line(pid, 'AllReduce', 1, comm)}\n".encode() for pid, comm in lines]
    call_logs = {}
    call_counter.CallCounter(call_logs).add(b"".join(text), 500)
    opened = {key: (call_log.offset, call_log.writer.rank, call_log.size) for key, call_log in call_logs.items()}
    assert opened == {lines[n]: (500 + len(b"".join(text[:n])), lines[n][0], 4) for n in (0, 1, 3)}


def test_a_closer_look_changes_nothing_about_a_plain_log(tmp_path):
    lines = b"step 1 loss 0.5\n" * 2000
    odd = {
        "packed.log": gzip.compress(lines),
        "utf16.log": lines.decode().encode("utf-16"),
        "docker.log": b"starting\n" + b'{"log": "step 1\\n", "stream": "stdout"}\n' * 50,
        "cri.log": b"2026-03-21T10:11:12.123456789Z stdout F step 1\n" * 50,
        "pytest.log": lines + b"====== FAILURES ======\n",
        "script": b"#!/bin/sh\ntorchrun train.py\n",
    }
    write(tmp_path, odd)
    assert all(quick_check(str(tmp_path / name)).start is not None for name in odd)
    plain = [path for path in RUNS.rglob("*.log") if quick_check(str(path)).start is None]
    assert len(plain) > 50
    for path in plain:
        file = Source(name=path.name, path=str(path), kind="text", size=path.stat().st_size)
        assert Classifier(tmp_path, DEFAULT_LIMITS).classify(file) == [file]


def test_a_small_log_gives_the_same_facts_at_the_first_look(tmp_path):
    logs = [source for source in discover([str(RUNS)], tmp_path, DEFAULT_LIMITS) if source.kind == "text"]
    _, early = first_look._look_at_each(
        [log.path for log in logs], partial(scan_small, spec=SPEC, limits=DEFAULT_LIMITS)
    )
    assert len(early) > 50
    assert early == {log.path: scan(log, WHOLE, SPEC) for log in logs if log.path in early}


@pytest.mark.parametrize(
    ("path", "is_several"),
    [
        ("run_7/rank_{rank}.log", False),
        ("2026-03-21/node{node}/none_ab{node:06}/attempt_0/{local}/stderr.log", False),
        ("slurm-4711_{rank}.out", False),
        ("slurm-47{node:03}_{local}.out", True),
        ("run_{node}/rank_{local}.log", True),
        ("train_2026-03-21_10-{local:02}-00_{node}.log", True),
    ],
)
def test_the_logs_of_several_jobs_are_not_scanned_before_one_is_chosen(path, is_several):
    paths = ["/logs/" + path.format(rank=rank, node=rank // 8, local=rank % 8) for rank in range(4096)]
    assert may_name_several_jobs(paths) == is_several


def test_thousands_of_files_give_one_report_however_many_look_at_them(tmp_path):
    files = {f"rank_{rank}.log": f"[rank{rank}]: step 7 loss 0.5\n" for rank in range(2200)}
    del files["rank_1234.log"]
    files |= {"rank_1234.log.gz": gzip.compress(f"[rank1234]: {OOM}\n".encode()), "core": bytes(range(256))}
    files |= {"rank_7.log": "[rank7]: step 7 loss 0.5\n" * 9000, "rank_8.log": "", "notes.md": OOM}
    logs = write(tmp_path / "logs", files)
    (logs / "rank_0_copy.log").hardlink_to(logs / "rank_0.log")

    def report(workers):  # in a process of its own, because one with threads does not fork
        command = [sys.executable, "-m", "ddpmortem", "analyze", logs, "--format", "json", "--workers", workers]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    shared = report("2")
    assert shared == report("1")
    assert (shared["root_cause"]["cause"], shared["root_cause"]["ranks"]) == ("memory.gpu_oom", [1234])
    assert {item["file"] for item in shared["inputs"] if item["problem"]} == {"core", "notes.md", "rank_0_copy.log"}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("bar", ["", "█" * 70], ids=["ascii", "bar"])
def test_a_wrapped_paste_is_rejoined_beside_a_line_of_more_bytes(ending, bar):
    message = "RuntimeError: " + "".join(f"/{letter * 6}" for letter in "abcdefghijklmnopqrstuvwxyz")
    pieces = [message[start : start + 80] for start in range(0, len(message), 80)]
    assert message.encode() in hard_wraps.rejoined(ending.join([bar, *pieces, ""]).encode())


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("width", "is_joined"), [(400, True), (401, False), (402, False)])
def test_lines_wider_than_any_terminal_are_not_rejoined(ending, width, is_joined):
    message = "RuntimeError: " + "".join(f"/shard{number}" for number in range(160))
    pieces = [message[start : start + width] for start in range(0, len(message), width)]
    assert (hard_wraps.rejoined(ending.join(["starting", *pieces, ""]).encode()) is not None) == is_joined


@pytest.mark.parametrize(
    ("totals", "fact"),
    [
        ("1 error in 0.31s", Exit("shell", 1)),
        ("== 3 skipped, 1 warning, 2 errors in 4.00s ==", Exit("shell", 1)),
        ("== 1 failed, 2 skipped in 64.00s (0:01:04) ==", Exit("shell", 1)),
        ("== 2 errors, 1 rerun in 4.00s ==", Exit("shell", 1)),
        ("== 3 passed, 1 warning in 4.00s ==", Mark("finished")),
    ],
)
def test_each_kind_of_pytest_total_has_an_anchor(tmp_path, totals, fact):
    [source] = discover([str(write(tmp_path / "logs", {"test.log": totals + "\n"}))], tmp_path, DEFAULT_LIMITS)
    assert [event.fact for event in scan(source, WHOLE, SPEC).events] == [fact]


def test_a_small_job_is_scanned_where_no_thread_may_start(tmp_path):
    with mock.patch("threading.Thread.start", side_effect=RuntimeError("can't start new thread")):
        assert analyze(tmp_path, traceback(OOM, 1)).root_cause.cause == "memory.gpu_oom"
