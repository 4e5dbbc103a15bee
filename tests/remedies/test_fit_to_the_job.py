"""Advice follows from how the job was launched, and from how far it had come."""

import pytest

from tests.support import analyze, raised, steps, timeouts, torchrun_end

DEEPSPEED = (
    "[2026-03-21 14:00:09,120] [ERROR] [launch.py:325:sigkill_handler] ['python', 'a.py'] exits with return code = -6\n"
)
LAUNCHES = {
    "ddpmortem run -- torchrun …": torchrun_end(1, -6, range(2)),
    "ddpmortem run -- deepspeed …": DEEPSPEED,
    "ddpmortem run -- srun …": "srun: error: node-a: task 1: Aborted\n",
    "ddpmortem run -- COMMAND": "",
}


@pytest.mark.parametrize("command", LAUNCHES)
def test_a_rerun_with_the_recorder_names_the_jobs_own_launcher(command, tmp_path):
    report = analyze(tmp_path, {"job.log": steps([0, 1], 1, 5) + timeouts([0, 1]) + LAUNCHES[command]})
    assert f"`{command}`" in " ".join(report.next_steps)


IMPORTED_AGAIN = raised("SyntaxError: invalid syntax", "multiprocessing/spawn.py:_fixup_main_from_path")
LOSSES = "".join(f"mean loss 0.{90 - epoch}\n" for epoch in range(9))


@pytest.mark.parametrize(("before", "was_edited"), [(steps([0], 1, 30), True), (LOSSES, True), ("", False)])
def test_code_that_a_new_worker_cannot_import_was_edited_if_the_job_had_trained(before, was_edited, tmp_path):
    root = analyze(tmp_path, {"job.log": before + IMPORTED_AGAIN}).root_cause
    assert ("edited while the job ran" in root.fix) == was_edited
