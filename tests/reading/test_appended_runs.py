"""Runs appended to the same files are told apart, and what only looks like that is left whole."""

import pytest

from ddpmortem import pipeline
from tests.support import (
    CLOSED,
    OOM,
    analyze,
    banner,
    cancelled,
    prefixed,
    timeout,
    torchrun_end,
    traceback,
    verdict,
    worker_failed,
    write,
)

OPENING = "Loading the corpus\nBuilding the model\n"
KEY = "KeyError: 'x'"
DONE = "Training complete\n"
SRUN = "srun: error: node-a: task {}: Exited with exit code 1\n"
SPAWN = traceback("torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with signal SIGKILL")
DEEPSPEED = "[ERROR] [launch.py:325:sigkill_handler] ['python', 'train.py'] exits with return code = -9\n"
MPIRUN = "mpirun noticed that process rank 1 with PID 0 on node node-a exited on signal 11 (Segmentation fault).\n"


def train(first, last, who=""):
    return "".join(f"{who}step {step} loss {3 - step / 1000:.4f}\n" for step in range(first, last + 1))


def at(time, text, day=21):
    return prefixed(f"2026-03-{day} {time},000 INFO ", text)


def judged(report):
    return verdict(report), report.last_step, report.attempts


@pytest.mark.parametrize(
    "end",
    [
        traceback(KEY),
        traceback(OOM, 1),
        traceback(KEY) + SRUN.format(0),
        SPAWN,
        DEEPSPEED,
        MPIRUN,
        "Killed\n",
        cancelled(),
    ],
    ids=["python", "hook", "srun", "spawn", "deepspeed", "mpirun", "shell", "slurm"],
)
def test_the_opening_behind_any_end_begins_a_run(tmp_path, end):
    report = analyze(tmp_path, OPENING + train(1, 30) + end + OPENING + train(1, 9))
    assert judged(report) == (None, 9, 2)
    assert [finding.attempt for finding in report.findings] == [0]


DOWNLOAD = "".join(f"\rDownloading shards: {n * 5}%|##   | {n}/20 [00:{n:02}<00:09, 1.0it/s]" for n in range(21)) + "\n"
NOTICES = [f"The {name} cache is cold\n" for name in "abcdefghijklmnop"]


@pytest.mark.parametrize("first", ["".join(NOTICES[:6]), DOWNLOAD], ids=["warnings", "download"])
def test_only_the_first_run_may_have_had_more_to_say(tmp_path, first):
    log = first + OPENING + train(1, 30) + MPIRUN + OPENING + train(1, 9)
    assert judged(analyze(tmp_path, log)) == (None, 9, 2)


def test_untimed_steps_that_start_over_have_the_time_of_the_lines_above_them(tmp_path):
    log = "".join(NOTICES) + train(1, 30) + torchrun_end(1, -9, range(2)) + at("14:30:00", OPENING) + train(1, 9)
    assert judged(analyze(tmp_path, log)) == (None, 9, 2)


@pytest.mark.parametrize(("time", "attempts"), [("15:00:00", 2), ("14:21:05", 1)])
def test_an_opening_long_after_a_launcher_s_end_needs_no_step_behind_it(tmp_path, time, attempts):
    log = at("14:00:00", OPENING) + torchrun_end(1, -9, range(2)) + at(time, OPENING)
    assert analyze(tmp_path, log).attempts == attempts


@pytest.mark.parametrize(
    ("later", "attempts"),
    [
        (train(50, 54) + DONE, 2),
        (train(50, 80), 2),
        (train(50, 54), 1),
        (DONE, 1),
        (DONE + train(50, 54), 1),
    ],
    ids=["a short run finishes", "a long run", "a few steps", "a wrapper's last word", "steps behind that word"],
)
def test_steps_behind_a_launcher_s_summary_are_another_script_s_run(tmp_path, later, attempts):
    report = analyze(tmp_path, OPENING + train(1, 30) + traceback(KEY, 1) + torchrun_end(1, 1, range(2)) + later)
    assert (report.attempts, report.outcome == "failed") == (attempts, attempts == 1)


def test_a_run_that_finished_does_not_excuse_the_next(tmp_path):
    log = OPENING + train(1, 30) + DONE + OPENING + traceback(OOM)
    assert judged(analyze(tmp_path, log))[1:] == (None, 2)


def test_a_run_that_resumes_further_on_is_new_behind_a_proved_end(tmp_path):
    log = OPENING + train(1, 30) + traceback(OOM, 1) + OPENING + train(31, 40)
    assert judged(analyze(tmp_path, log)) == (None, 40, 2)


def test_a_run_that_was_killed_without_a_word_ends_where_a_later_opening_stands(tmp_path):
    log = at("09:00:00", OPENING) + at("09:05:00", train(1, 30)) + at("13:00:00", OPENING) + traceback(OOM, 1)
    assert judged(analyze(tmp_path, log)) == (("memory.gpu_oom", [1]), None, 2)


def test_a_rank_that_introduces_itself_with_a_new_pid_begins_a_run(tmp_path):
    log = "rank 0 is up, pid 4100\n" + train(1, 30) + "rank 0 is up, pid 5200\n" + traceback(OOM, 0)
    assert judged(analyze(tmp_path, log)) == (("memory.gpu_oom", [0]), None, 2)


def test_a_banner_behind_another_script_s_run_begins_a_run(tmp_path):
    log = at("13:00:00", OPENING + train(1, 30)) + traceback(KEY) + banner() + train(1, 9)
    assert judged(analyze(tmp_path, log)) == (None, 9, 2)


def test_steps_that_start_over_well_after_an_end_need_no_opening(tmp_path):
    log = OPENING + at("09:00:00", train(1, 30)) + traceback(OOM, 1) + "Another script\n" + at("09:10:00", train(1, 9))
    assert judged(analyze(tmp_path, log)) == (None, 9, 2)


def test_behind_a_day_s_pause_an_untimed_error_goes_with_the_launcher_that_reports_it(tmp_path):
    earlier = at("09:00:00", train(1, 30), day=19) + traceback(OOM, 1) + MPIRUN
    log = earlier + traceback(KEY, 2) + torchrun_end(2, 1, range(4))
    assert judged(analyze(tmp_path, log)) == (("user.exception", [2]), None, 2)


def test_a_day_s_pause_that_no_timeout_explains_parts_two_runs(tmp_path):
    log = at("09:00:00", train(1, 30), day=19) + timeout(0) + timeout(1)
    assert judged(analyze(tmp_path, log))[1:] == (None, 2)


def test_each_run_keeps_its_own_repeats_of_an_error(tmp_path):
    runs = [OPENING + train(1, last) + traceback(OOM + "." * last, 1) for last in (10, 20, 30, 40)]
    write(tmp_path, {"nohup.out": "".join(runs)})
    with pipeline.run([str(tmp_path)], pipeline.Options()) as analysis:
        roots = [analysis.of_attempt(number).report.root_cause for number in range(len(analysis.attempts))]
        counts = [[event.count for event in attempt.sections[0].events] for attempt in analysis.attempts]
    assert [root.step for root in roots] == [10, 20, 30, 40]
    assert counts == [[1]] * 4


def test_the_first_nan_of_the_last_run_is_not_folded_into_an_earlier_run_s(tmp_path):
    def run(first_bad):
        return OPENING + train(1, first_bad - 1) + "".join(f"step {n} loss nan\n" for n in range(first_bad, 60))

    report = analyze(tmp_path, run(10) + traceback(KEY) + run(25))
    assert (report.root_cause.cause, report.root_cause.step, report.attempts) == ("numeric.nan", 25, 2)


def test_every_rank_s_file_is_cut_where_one_proves_a_second_run(tmp_path):
    files = {
        f"rank{rank}.log": OPENING + train(1, 30) + (traceback(OOM, rank) if rank == 17 else "") + OPENING + train(1, 9)
        for rank in range(24)
    }
    assert judged(analyze(tmp_path, files)) == (None, 9, 2)


def test_an_err_and_an_out_prove_together_what_neither_does_alone(tmp_path):
    noise = "UserWarning: an old option\n"
    files = {"job.err": noise + traceback(OOM, 1) + noise, "job.out": OPENING + train(1, 30) + OPENING + train(1, 9)}
    assert judged(analyze(tmp_path, files)) == (None, 9, 2)


def test_an_untimed_error_beside_a_last_run_that_finished_is_an_earlier_run_s(tmp_path):
    out = at("09:00:00", OPENING + train(1, 30)) + at("13:00:00", OPENING + train(1, 9) + DONE)
    assert judged(analyze(tmp_path, {"job.err": traceback(OOM, 1), "job.out": out})) == (None, 9, 2)


@pytest.mark.parametrize("between", ["", torchrun_end(1, 1, range(2))])
def test_a_rank_that_dies_twice_in_the_err_proves_the_second_opening_in_the_out(tmp_path, between):
    out = OPENING + train(1, 30) + OPENING + train(1, 9)
    files = {"job.err": traceback(OOM, 1) + between + traceback(KEY, 1), "job.out": out}
    assert judged(analyze(tmp_path, files)) == (("user.exception", [1]), 9, 2)


def test_two_ranks_that_die_once_each_prove_no_second_run(tmp_path):
    files = {"job.err": traceback(OOM, 1) + traceback(CLOSED, 0), "job.out": (OPENING + train(1, 9)) * 2}
    assert judged(analyze(tmp_path, files)) == (("memory.gpu_oom", [1]), 9, 1)


@pytest.mark.parametrize(("others", "cause"), [(4, "user.exception"), (1, "memory.gpu_oom")])
def test_an_err_with_more_kinds_of_error_than_one_run_has_is_cut_before_its_last(tmp_path, others, cause):
    kinds = ["NameError: a", "TypeError: b", "ValueError: c", KEY][-others:]
    out = "".join(at(f"{hour}:00:00", OPENING + train(1, 9) + DEEPSPEED) for hour in range(10, 15))
    report = analyze(tmp_path, {"job.err": "".join(map(traceback, [OOM, *kinds])), "job.out": out})
    assert (verdict(report)[0], report.attempts) == (cause, 5)


@pytest.mark.parametrize("victim", [CLOSED, "BrokenPipeError: [Errno 32] Broken pipe"])
def test_that_cut_leaves_the_victims_of_the_last_run_with_their_cause(tmp_path, victim):
    earlier = "".join(map(traceback, ["NameError: a", "TypeError: b", "ValueError: c", KEY]))
    out = "".join(at(f"{hour}:00:00", OPENING + train(1, 9) + DEEPSPEED) for hour in range(10, 15))
    report = analyze(tmp_path, {"job.err": earlier + traceback(OOM, 1) + traceback(victim, 0), "job.out": out})
    assert verdict(report) == ("memory.gpu_oom", [1])


@pytest.mark.parametrize("between", [SRUN.format(1), traceback(CLOSED, 1)], ids=["its node", "printed twice"])
def test_a_rank_dies_only_once_though_a_task_of_its_number_exits_or_its_traceback_is_repeated(tmp_path, between):
    files = {"job.err": traceback(OOM, 5) + between + traceback(CLOSED, 1), "job.out": (OPENING + train(1, 9)) * 2}
    assert judged(analyze(tmp_path, files)) == (("memory.gpu_oom", [5]), 9, 1)


def test_the_same_agent_failing_again_is_a_restart_however_many_nodes_spoke_between(tmp_path):
    failures = "".join(worker_failed(0, 1, 50, agent=agent) for agent in range(100, 200))
    assert analyze(tmp_path, failures + torchrun_end(0, 1, range(4), agent=100)).attempts == 2


FLUSHED = OPENING + train(1, 9)
NODE_A = at("14:00:05", OPENING) + at("14:10:00", train(1, 9))
TRIALS = "".join(f"Trial {trial} begins\n" + train(1, 9) + DONE for trial in range(3))
ONE_RUN = {
    "ranks flush as they die": FLUSHED + traceback(OOM, 1) + FLUSHED + traceback(CLOSED, 0),
    "tasks flush as they die": FLUSHED + traceback(OOM) + SRUN.format(1) + FLUSHED + traceback(CLOSED) + SRUN.format(0),
    "flushed before the launcher's word": FLUSHED + traceback(OOM) + FLUSHED + torchrun_end(1, 1, range(2)),
    "timed nodes in a row": NODE_A + traceback(OOM, 1) + MPIRUN + NODE_A + traceback(CLOSED, 4),
    "untimed nodes in a row": (
        FLUSHED + torchrun_end(1, -9, range(4)) + FLUSHED + torchrun_end(4, 1, range(4, 8), "node-b", agent=10)
    ),
    "a quieter node after the first": (
        "".join(NOTICES[:6]) + FLUSHED + torchrun_end(1, -9, range(4)) + FLUSHED + traceback(CLOSED, 4)
    ),
    "ranks' files in a row": "".join(
        f"rank {rank} is up, pid {4100 + rank}\n" + train(1, 9, f"rank {rank} ") + traceback(error)
        for rank, error in enumerate((OOM, CLOSED))
    ),
    "pods in two zones": "".join(
        prefixed(f"[pod/{pod}/main] ", banner(time) + train(1, 9) + traceback(error, rank))
        for pod, time, error, rank in (("w-0", "09:00:00", OOM, 1), ("w-1", "17:00:00", CLOSED, 4))
    ),
    "a tail that begins in a traceback": "".join((traceback(OOM, 1) + traceback(OOM, 1)).splitlines(True)[2:]),
    "steps restart each epoch": (FLUSHED * 3) + traceback(OOM, 1),
    "a caught error": FLUSHED + traceback(KEY, top="fetch") + FLUSHED + traceback(OOM, 1),
    "a caught error at the top": FLUSHED + traceback(KEY) + OPENING + train(10, 20),
    "a sweep": TRIALS + traceback(OOM, 1),
    "a sweep with one heading": ("A new trial\n" + train(1, 9) + DONE) * 3,
    "a timed sweep": "".join(at(f"{hour}:00:01", OPENING) + at(f"{hour + 1}:00:00", train(1, 9) + DONE) for hour in (10, 11)),
    "the date at both ends": "Sat Mar 21 09:00:00 UTC 2026\n" + train(1, 9) + traceback(OOM, 1) + "Sat Mar 21 13:00:00 UTC 2026\n",
    "a hang until the time limit": at("09:00:00", train(1, 9), 19) + traceback(OOM, 1) + cancelled(" DUE TO TIME LIMIT"),
    "a day's timeout": at("14:00:00", train(1, 9), 20) + traceback(OOM, 1) + timeout(0).replace("=600000", "=86400000"),
    "a day of untimed steps": at("09:00:00", OPENING, 19) + train(1, 9) + timeout(0),
    "a crash after a day of untimed steps": (
        at("09:00:00", OPENING, 19) + train(1, 9) + traceback(OOM, 1) + timeout(0) + torchrun_end(1, 1, range(2))
    ),
    "a crash after a day of plain words": (
        at("09:00:00", OPENING, 19) + "Still at it\n" * 20 + MPIRUN + at("09:00:00", "Cleaning up\n")
    ),
    "a suspended job": at("09:00:00", train(1, 9), 19) + at("09:00:00", train(10, 20)),
}  # fmt: skip


@pytest.mark.parametrize("log", ONE_RUN.values(), ids=ONE_RUN)
def test_what_only_looks_like_a_second_run_is_left_whole(tmp_path, log):
    assert analyze(tmp_path, log).attempts == 1


@pytest.mark.parametrize(("first", "last", "resumes"), [(1, 9, False), (1, 40, False), (21, 25, True), (1, 0, True)])
def test_an_earlier_run_s_checkpoint_counts_unless_this_run_began_below_it(tmp_path, first, last, resumes):
    earlier = OPENING + train(1, 20) + "Saved checkpoint to one/step-20.pt\n" + train(21, 30) + MPIRUN
    report = analyze(tmp_path, earlier + OPENING + train(first, last) + cancelled(" DUE TO TIME LIMIT"))
    assert report.attempts == 2
    assert (report.last_checkpoint is not None, "step-20" in report.root_cause.fix) == (resumes, resumes)


def test_another_experiment_s_checkpoint_is_not_the_one_from_before_a_nan(tmp_path):
    earlier = OPENING + train(1, 20) + "Saved checkpoint to one/step-20.pt\n" + MPIRUN
    broken = "".join(f"step {n} loss nan\n" for n in range(31, 40)) + "Saved checkpoint to two/step-39.pt\n"
    report = analyze(tmp_path, earlier + OPENING + train(1, 30) + broken)
    assert verdict(report)[0] == "numeric.nan" and report.sound_checkpoint is None


def test_a_run_that_states_no_time_until_it_fails_keeps_its_first_error(tmp_path):
    older = "".join(f"2026-03-18 09:00:0{step},000 step {step} loss 2.{9 - step}\n" for step in range(1, 6))
    newer = "world_size=2\n" + traceback(OOM, 1) + timeout(0)
    assert verdict(analyze(tmp_path, older + newer)) == ("memory.gpu_oom", [1])
