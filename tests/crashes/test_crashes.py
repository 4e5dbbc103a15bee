"""Who failed by itself, and who only suffered."""

import pytest

from ddpmortem.errors import UsageError
from tests.support import (
    CLOSED,
    OOM,
    analyze,
    banner,
    cancelled,
    nccl_init,
    prefixed,
    steps,
    timeout,
    torchrun_end,
    traceback,
    verdict,
    worker_failed,
)

FOUR = range(4)
START = banner() + steps(FOUR, 1, 9)


def test_the_rank_with_its_own_error_is_at_fault_though_victims_print_first_and_torchrun_blames_one(tmp_path):
    report = analyze(tmp_path, START + traceback(CLOSED, 0) + traceback(OOM, 2) + torchrun_end(0, 1, FOUR))
    assert verdict(report) == ("memory.gpu_oom", [2])
    assert (report.root_cause.step, report.root_cause.hosts, report.root_cause.victims) == (9, ["node-a"], [0, 1, 3])
    assert {fate.fate: fate.ranks for fate in report.fates} == {"lost_peer": [0], "stopped": [1, 3], "failed": [2]}
    assert any("names rank 0" in sentence for sentence in report.consequences)


def test_a_local_rank_on_the_second_node_becomes_its_global_rank(tmp_path):
    second = prefixed("[default1]:", traceback("KeyError: 'x'")) + torchrun_end(5, 1, range(4, 8), host="node-b")
    report = analyze(
        tmp_path, prefixed("0: ", traceback(CLOSED, 0) + torchrun_end(0, 1, FOUR)) + prefixed("1: ", second)
    )
    assert (verdict(report), report.root_cause.hosts, report.notes) == (("user.exception", [5]), ["node-b"], [])


def test_a_local_rank_on_an_unplaced_node_stays_unknown(tmp_path):
    log = prefixed("0: ", banner()) + prefixed("1: [default1]:", traceback("KeyError: 'x'"))
    assert verdict(analyze(tmp_path, log)) == ("user.exception", [])


def test_a_local_rank_counts_as_global_on_a_lone_node_and_the_report_says_so(tmp_path):
    report = analyze(tmp_path, prefixed("[default1]:", traceback("KeyError: 'x'")))
    assert verdict(report) == ("user.exception", [1])
    assert "local ranks are treated as global" in report.notes[0]


def test_a_tee_prefix_with_the_role_rank_is_local(tmp_path):
    log = prefixed("[rank1]:", timeout(9)) + prefixed("[rank2]:", traceback("KeyError: 'x'"))
    assert verdict(analyze(tmp_path, log)) == ("user.exception", [10])


def test_the_role_rank_is_also_told_from_torchrun_s_summary_and_from_what_lines_say(tmp_path):
    old = prefixed("[rank1]:", traceback("KeyError: 'x'")) + torchrun_end(9, 1, range(8, 16))
    assert verdict(analyze(tmp_path, old)) == ("user.exception", [9])
    nan = "[rank2]:[rank 18] step 4 loss nan\n[rank0]:[rank 0] step 5 loss nan\n"
    assert verdict(analyze(tmp_path, nan)) == ("numeric.nan", [18])


def test_deepspeed_s_start_up_lines_join_a_killed_pid_to_its_rank(tmp_path):
    log = "gpu-2: nnodes=3, num_local_procs=4, node_rank=2\ngpu-2: process 77 spawned with command: ['python', '--local_rank=1']\n"
    log += "gpu-2: ['python', '--local_rank=3'] exits with return code = -9\n"
    dmesg = "[5.000000] Out of memory: Killed process 77 (python) total-vm:9kB\n"
    assert verdict(analyze(tmp_path, {"job.log": log, "dmesg.txt": dmesg})) == ("memory.host_oom", [9])


def test_a_nameless_error_is_not_pinned_on_victims_that_aborted(tmp_path):
    victims = (
        "terminate called\n  what():  NCCL error: remote process exited or there was a network error\n"
        + torchrun_end(0, -6, FOUR)
    )
    assert verdict(
        analyze(tmp_path, traceback(OOM) + torchrun_end(5, 1, range(4, 8), "node-b", agent=10) + victims)
    ) == ("memory.gpu_oom", [5])


def test_an_srun_label_is_a_rank_where_no_launcher_runs_under_it(tmp_path):
    assert verdict(analyze(tmp_path, prefixed("11: ", traceback("KeyError: 'x'")))) == ("user.exception", [11])


def test_a_nameless_traceback_is_not_pinned_on_the_blamed_rank_if_a_victim_s_is_nameless_too(tmp_path):
    log = START + traceback("KeyError: 'x'") + traceback(CLOSED, line=41) + torchrun_end(0, 1, FOUR)
    assert verdict(analyze(tmp_path, log)) == ("user.exception", [])


def test_the_same_nameless_error_as_often_as_there_are_ranks_is_every_rank_s(tmp_path):
    log = banner() + traceback("ModuleNotFoundError: No module named 'timm'") * 4 + torchrun_end(0, 1, FOUR)
    assert verdict(analyze(tmp_path, log)) == ("env.import_error", [0, 1, 2, 3])


@pytest.mark.parametrize(("code", "cause"), [(-9, "process.killed"), (-11, "process.segfault"), (3, "process.exit")])
def test_a_rank_that_died_without_a_word_is_at_fault(code, cause, tmp_path):
    assert verdict(analyze(tmp_path, START + traceback(CLOSED, 0) + torchrun_end(2, code, FOUR))) == (cause, [2])


def test_a_crash_outranks_the_cancellation_that_follows_it(tmp_path):
    assert verdict(analyze(tmp_path, START + traceback(OOM, 1) + cancelled())) == ("memory.gpu_oom", [1])


def test_errors_that_follow_a_time_limit_are_its_symptoms(tmp_path):
    dying = traceback("RuntimeError: DataLoader worker (pid 7) is killed by signal: Terminated. ", 1) + traceback(
        CLOSED, 0
    )
    report = analyze(tmp_path, START + cancelled(" DUE TO TIME LIMIT") + dying)
    assert verdict(report) == ("scheduler.time_limit", [])


def test_an_abort_that_faulthandler_reports_does_not_hide_the_error_that_caused_it(tmp_path):
    log = START + "".join(timeout(rank) for rank in FOUR) + "Fatal Python error: Aborted\n" + torchrun_end(0, -6, FOUR)
    assert verdict(analyze(tmp_path, log)) == ("hang.collective_timeout", [])


HEALTHY = {
    "a failed import in one file, steps in another": {
        "job.err": "Traceback (most recent call last):\n  File \"train.py\", line 3, in <module>\n    import apex\nModuleNotFoundError: No module named 'apex'\n",
        "job.out": "step 1 loss 2.5\nstep 2 loss 2.4\n",
    },
    "caught and trained on": steps(FOUR, 1, 3)
    + traceback("OSError: [Errno 5] Input/output error", top="load")
    + steps(FOUR, 4, 9),
    "caught at import": traceback("ModuleNotFoundError: No module named 'apex'") + steps(FOUR, 1, 9),
    "ignored in a destructor": steps(FOUR, 1, 9)
    + "Exception ignored in: <function X.__del__ at 0x1>\n"
    + traceback("AttributeError: x", top="__del__"),
    "retried": steps(FOUR, 1, 9) + "upload failed, retrying in 5 s\n" + traceback("ConnectionError: x", top="upload"),
    "out of memory, shrugged off": steps(FOUR, 1, 3)
    + "WARNING CUDA out of memory, skipping batch\n"
    + steps(FOUR, 4, 9),
    "noise after the end": steps(FOUR, 1, 9)
    + "Training completed.\n[W321 14:00:00.1 TCPStore.cpp:125] [c10d] recvValue failed on SocketImpl(fd=3): Connection reset by peer\n",
    "words": "error_rate=0.1 nan_batches=0 timeout=1800 best_val_loss=inf\nKilled 3 duplicates\n" + steps(FOUR, 1, 9),
    "an overflow that the scaler skips": "step 1 loss 2.5 grad_norm inf\nstep 2 loss 2.4 grad_norm 1.5\n",
    "a thread's error": steps(FOUR, 1, 3)
    + "Exception in thread Thread-1:\n"
    + traceback("BrokenPipeError: x", top="_bootstrap_inner")
    + steps(FOUR, 4, 9),
    "errors in one file, later steps in another": {
        "job.err": "2026-03-21 14:00:02,000 ERROR upload\n" + traceback("OSError: x", top="upload"),
        "job.out": steps(FOUR, 1, 30),
    },
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_with_alarming_lines_has_no_failure(name, tmp_path):
    assert analyze(tmp_path, HEALTHY[name]).outcome == "no_failure_found"


def test_an_error_that_was_caught_early_does_not_explain_a_kill_much_later(tmp_path):
    log = (
        banner()
        + traceback("ModuleNotFoundError: No module named 'apex'")
        + steps(FOUR, 1, 9)
        + torchrun_end(2, -9, FOUR)
    )
    assert verdict(analyze(tmp_path, log)) == ("process.killed", [2])


def test_an_error_that_was_caught_early_does_not_hide_the_one_that_ended_the_job(tmp_path):
    caught = traceback("ModuleNotFoundError: No module named 'apex'")
    log = banner() + caught + steps(FOUR, 1, 9) + traceback("KeyError: 'x'", 2) + torchrun_end(2, 1, FOUR)
    assert verdict(analyze(tmp_path, log)) == ("user.exception", [2])


def test_a_caught_error_is_recognized_under_a_prefix_that_imitates_the_exception_hook(tmp_path):
    caught = prefixed("[rank0]: ", traceback("TimeoutError: slow shard") + steps([0], 1, 9))
    assert verdict(analyze(tmp_path, caught + traceback(OOM, 3))) == ("memory.gpu_oom", [3])


def test_output_that_was_flushed_behind_a_fatal_traceback_does_not_excuse_it(tmp_path):
    log = banner() + traceback("KeyError: 'x'") + steps(FOUR, 1, 9) + torchrun_end(2, 1, FOUR)
    assert verdict(analyze(tmp_path, log)) == ("user.exception", [2])


RESTARTED = (
    START + traceback(OOM, 1) + worker_failed(1, 1, 51, "14:01:00", stopped=[50, 52, 53]) + steps(FOUR, 1, 20, minute=2)
)


def test_a_restart_that_then_trains_on_is_no_failure_and_keeps_the_earlier_one_as_a_finding(tmp_path):
    report = analyze(tmp_path, RESTARTED)
    assert (report.outcome, report.attempts) == ("no_failure_found", 2)
    assert [(finding.cause, finding.attempt) for finding in report.findings] == [("memory.gpu_oom", 0)]


def test_the_last_attempt_is_judged_unless_an_earlier_one_is_asked_for(tmp_path):
    log = RESTARTED + traceback("KeyError: 'x'", 3) + torchrun_end(3, 1, FOUR)
    last, first = analyze(tmp_path, log), analyze(tmp_path, log, attempt=0)
    assert (verdict(last), last.root_cause.step) == (("user.exception", [3]), 20)
    assert (verdict(first), first.root_cause.step) == (("memory.gpu_oom", [1]), 9)
    with pytest.raises(UsageError, match="attempts 0 to 1"):
        analyze(tmp_path, log, attempt=2)


def test_a_requeue_splits_the_out_file_by_the_times_in_the_err_file(tmp_path):
    err = banner() + cancelled(" DUE TO PREEMPTION", "14:05:00") + banner("14:10:00") + traceback(OOM, 1)
    files = {"job.err": err, "job.out": steps(FOUR, 1, 50) + steps(FOUR, 41, 45, minute=11)}
    assert [analyze(tmp_path, files, attempt=number).root_cause.step for number in (0, 1)] == [50, 45]


def test_a_requeued_job_that_only_trains_on_is_a_new_attempt(tmp_path):
    log = (
        steps(FOUR, 1, 50)
        + cancelled(" DUE TO PREEMPTION", "14:05:00")
        + steps(FOUR, 41, 45, minute=11)
        + traceback(OOM, 1)
    )
    report = analyze(tmp_path, log)
    assert (verdict(report), report.attempts) == (("memory.gpu_oom", [1]), 2)


def test_a_failure_that_torchrun_did_not_give_up_on_belongs_to_an_earlier_attempt(tmp_path):
    log = worker_failed(1, -11, 51, "14:01:00", agent=8) + traceback(OOM, 2) + torchrun_end(2, 1, FOUR)
    assert verdict(analyze(tmp_path, log)) == ("memory.gpu_oom", [2])


def test_the_logs_of_two_nodes_pasted_one_after_the_other_are_one_attempt(tmp_path):
    first = banner() + traceback(OOM, 1) + torchrun_end(1, 1, FOUR)
    second = banner(agent=10) + traceback(CLOSED, 4) + torchrun_end(4, 1, range(4, 8), host="node-b", agent=10)
    report = analyze(tmp_path, first + second)
    assert (verdict(report), report.attempts) == (("memory.gpu_oom", [1]), 1)


def test_a_step_pattern_reads_an_unusual_progress_line(tmp_path):
    log = "tick#41 err=0.5\ntick#42 err=0.4\n" + traceback(OOM)
    assert analyze(tmp_path, log).root_cause.step is None
    assert analyze(tmp_path, log, step_pattern=r"tick#(\d+)").root_cause.step == 42


def test_a_nan_is_found_in_the_loss_that_a_step_pattern_captures(tmp_path):
    log = "".join(f"tick#{step} err={1.5 if step < 21 else 'nan'}\n" for step in range(1, 31))
    root = analyze(tmp_path, log, step_pattern=r"tick#(?P<step>\d+) err=(?P<loss>\S+)").root_cause
    assert (root.cause, root.step) == ("numeric.nan", 21)


def test_the_last_checkpoint_is_reported_and_doubted_if_the_job_ended_while_saving(tmp_path):
    saving = steps([0], 1, 5) + "Saving checkpoint to out/step-5.pt\n"
    done = analyze(tmp_path, saving + steps([0], 6, 9) + traceback(OOM)).last_checkpoint
    assert (done.step, done.path, done.complete) == (5, "out/step-5.pt", True)
    assert not analyze(tmp_path, saving + traceback(OOM)).last_checkpoint.complete


def test_the_rank_whose_loss_was_nan_first_is_named(tmp_path):
    log = (
        steps(FOUR, 1, 3) + "[rank 2] step 4 loss nan\n" + "".join(f"[rank {rank}] step 5 loss nan\n" for rank in FOUR)
    )
    report = analyze(tmp_path, log)
    assert (report.outcome, verdict(report), report.root_cause.step) == ("suspect", ("numeric.nan", [2]), 4)


@pytest.mark.parametrize(("first", "outcome"), [(1, "no_failure_found"), (900, "suspect")])
def test_a_gradient_norm_that_stays_nan_is_suspect_except_while_the_scaler_warms_up(first, outcome, tmp_path):
    log = "".join(f"iteration {step}/5000 | grad norm: nan |\n" for step in range(first, first + 5))
    assert analyze(tmp_path, log).outcome == outcome


INITS = "".join(nccl_init(rank, 4, bus=f"{rank + 4}c000") for rank in FOUR)
LAUNCH_FAILURE = (
    INITS + START + traceback("RuntimeError: CUDA error: unspecified launch failure", 2) + torchrun_end(2, 1, FOUR)
)


@pytest.mark.parametrize(
    ("when", "bus", "cause"),
    [("21", "6c", "hardware.gpu_fault"), ("11", "6c", "cuda.illegal_access"), ("21", "4c", "cuda.illegal_access")],
)
def test_an_xid_explains_a_cuda_error_only_on_the_same_gpu_at_the_same_time(when, bus, cause, tmp_path):
    dmesg = f"[Sat Mar {when} 14:00:10 2026] NVRM: Xid (PCI:0000:{bus}:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.\n"
    assert verdict(analyze(tmp_path, {"job.log": LAUNCH_FAILURE, "dmesg.txt": dmesg})) == (cause, [2])


@pytest.mark.parametrize(("pid", "when", "cause"), [(102, "21", "memory.host_oom"), (999, "11", "process.killed")])
def test_the_kernel_s_oom_kill_explains_a_sigkill_only_if_it_is_this_job_s(pid, when, cause, tmp_path):
    dmesg = f"[Sat Mar {when} 14:20:59 2026] Out of memory: Killed process {pid} (python) total-vm:9kB, anon-rss:8kB\n"
    assert verdict(analyze(tmp_path, {"job.log": START + torchrun_end(2, -9, FOUR), "dmesg.txt": dmesg})) == (
        cause,
        [2],
    )


def test_an_old_oom_kill_in_the_kernel_log_raises_no_alarm(tmp_path):
    dmesg = "[Sat Mar  7 14:20:59 2026] Out of memory: Killed process 5 (python) total-vm:9kB, anon-rss:8kB\n"
    assert analyze(tmp_path, {"job.log": START, "dmesg.txt": dmesg}).findings == []


@pytest.mark.parametrize("initialized", [(), ("node-c",), ("node-a", "node-b", "node-c")])
def test_the_host_that_network_errors_from_many_hosts_name_is_at_fault(tmp_path, initialized):
    hosts = {"node-a": "10.0.0.1", "node-b": "10.0.0.2", "node-c": "10.0.0.3"}
    log = "".join(f"{host}:7:7 [0] NCCL INFO Bootstrap : Using ib0:{ip}<0>\n" for host, ip in hosts.items())
    for rank, host in enumerate(initialized):
        log += f"{host}:7:7 [0] NCCL INFO comm 0x5a rank {rank} nranks 3 cudaDev 0 busId 1000 - Init COMPLETE\n"
    for host, peer in (("node-a", "10.0.0.3"), ("node-b", "10.0.0.3"), ("node-c", "10.0.0.1")):
        log += f"{host}:7:9 [0] transport/net_ib.cc:1 NCCL WARN NET/IB : Got completion from peer {peer}<1> with error 12, opcode 0, len 0, vendor err 129\n"
    report = analyze(tmp_path, log)
    assert (verdict(report), report.root_cause.hosts) == (("network.fabric", []), ["node-c"])


def test_the_same_fault_elsewhere_has_the_same_fingerprint_and_another_fault_has_not(tmp_path):
    def fingerprint(error, rank):
        return analyze(tmp_path, steps([rank], 1, rank + 1) + traceback(error, rank)).root_cause.fingerprint

    assert fingerprint("KeyError: 'x' in /a/1.bin", 1) == fingerprint("KeyError: 'x' in /b/22.bin", 5)
    assert fingerprint("KeyError: 'x'", 1) != fingerprint("KeyError: 'y'", 1) != fingerprint(OOM, 1)


def test_an_address_that_no_line_gives_a_name_is_not_listed_among_named_hosts(tmp_path):
    error = "NCCL WARN NET/IB : Got completion from peer 10.0.0.3<1> with error 12, opcode 0, len 0, vendor err 129\n"
    log = "".join(
        nccl_init(rank, 24, host) + f"{host}:7:9 [0] {error}" for rank, host in ((0, "node-a"), (8, "node-b"))
    )
    root = analyze(tmp_path, log).root_cause
    assert root.hosts == [] and "address 10.0.0.3" in root.fix and "exclude" not in root.fix


@pytest.mark.parametrize("error", ["ValueError: Loss is nan, stopping training", "RuntimeError: Non-finite loss"])
@pytest.mark.parametrize(("raising", "blamed"), [([0, 1, 2], []), ([1, 2], [1, 2])])
def test_a_nan_that_every_rank_raises_singles_out_none(tmp_path, error, raising, blamed):
    log = "".join(traceback(error if rank in raising else CLOSED, rank) for rank in range(3))
    report = analyze(tmp_path, log)
    assert verdict(report) == ("numeric.nan", blamed) and len(report.root_cause.evidence) == 1
