"""Memory snapshots: who held the GPU, and whether that is a leak, a peak or fragmentation."""

import gzip
import pickle
import random

import pytest

from ddpmortem.ingest.memory import snapshot as reader
from ddpmortem.record.releases import release_of
from tests.memory.inputs import FORWARD, KEPT, LEAK, WEIGHTS, Allocator, leak, oom, progress
from tests.support import analyze, steps

pytest.importorskip("torch")
programs = pytest.importorskip("tests.memory.programs")
run_program = pytest.importorskip("tests.memory.cpu_allocator").run_program


@pytest.mark.parametrize(
    ("program", "advice"),
    [
        (programs.kept_predictions, "has accumulated over 23 steps"),
        (programs.kept_inside_the_model, "outputs and activations has accumulated"),
        (programs.summed_loss_in_evaluation, "outputs and activations has accumulated"),
        (programs.large_batch, "Activations held"),
        (programs.accumulation, "Activations held"),
        (programs.recomputation, "Activations held"),
        (programs.large_model, "a smaller batch frees little"),
        (programs.data_on_the_gpu, "Tensors created outside the model"),
    ],
)
def test_a_real_loop_gets_the_remedy_for_what_it_keeps(program, advice, tmp_path):
    root = analyze(tmp_path, {"rank0.pickle": run_program(program, fill=0.99)}).root_cause
    assert (root.cause, root.ranks) == ("memory.gpu_oom", [0])
    assert advice in root.fix


@pytest.mark.parametrize("program", [programs.bounded_queue, programs.moving_average, programs.accumulation])
def test_a_healthy_loop_is_described_and_raises_no_alarm(program, tmp_path):
    report = analyze(tmp_path, {"snapshot.pickle": run_program(program)})
    assert (report.outcome, report.findings) == ("no_failure_found", [])
    assert "optimizer state" in report.notes[0]


def test_a_leak_that_began_before_the_history_counts_in_full(tmp_path):
    snapshot = run_program(programs.kept_predictions, fill=0.99, entries=1500)
    root = analyze(tmp_path, {"snapshot.pickle": snapshot}).root_cause
    assert "by 256 MiB per step" in root.summary
    assert root.fix.startswith("5.8 GiB has accumulated over 23 steps")


@pytest.mark.parametrize("options", [{}, {"is_old": True}, {"device": 3}])
def test_a_leak_is_put_down_to_the_line_that_keeps_growing(options, tmp_path):
    root = analyze(tmp_path, {"job.log": oom(), "memory.bin.gz": gzip.compress(leak(**options))}).root_cause
    assert "stats.py:9 accumulate, by 512 MiB per step" in root.summary
    assert "other tensors 30.0 GiB, weights 8.0 GiB" in root.details[1]


def fragmented(**options):
    gpu = Allocator()
    gpu.allocate(20, WEIGHTS)
    for address in [gpu.allocate(0.75, FORWARD) for _ in range(24)][::2]:
        gpu.free(address)
    gpu.fail(2)
    return gpu.snapshot(keeps_cache=True, **options)


def test_a_cache_in_small_pieces_is_fragmentation(tmp_path):
    root = analyze(tmp_path, {"snapshot.pickle": fragmented()}).root_cause
    assert root.fix.startswith("9.0 GiB was reserved but unused")
    assert "expandable_segments:True" in root.fix
    assert "768 MiB" in root.details[-1]


def test_a_setting_that_is_on_is_not_advised(tmp_path):
    root = analyze(tmp_path, {"snapshot.pickle": fragmented(is_expandable=True)}).root_cause
    assert "expandable_segments:True" not in root.fix


def full_of_activations(count=30):
    gpu = Allocator()
    gpu.allocate(8, WEIGHTS)
    return gpu, [gpu.allocate(1, FORWARD) for _ in range(count)]


def test_a_snapshot_from_the_exception_handler_is_wound_back_to_the_error(tmp_path):
    gpu, activations = full_of_activations()
    gpu.fail(1)
    for address in activations:
        gpu.free(address)
    root = analyze(tmp_path, {"job.log": oom(), "snapshot.pickle": gpu.snapshot(keeps_cache=True)}).root_cause
    assert root.fix.startswith("Activations held 30.0 GiB of 38.0 GiB; model.py:40")


def test_a_snapshot_of_an_earlier_moment_does_not_choose_the_remedy(tmp_path):
    root = analyze(tmp_path, {"job.log": oom(), "snapshot.pickle": full_of_activations(1)[0].snapshot()}).root_cause
    assert root.fix.startswith("To use less")


def test_other_processes_outrank_a_small_leak(tmp_path):
    log = oom(allocated=8, others="Process 4711 has 30.00 GiB memory in use. ")
    assert "4711" in analyze(tmp_path, {"job.log": log, "snapshot.pickle": LEAK}).root_cause.fix


def test_the_snapshot_of_the_rank_that_failed_is_used(tmp_path):
    gpu, _ = full_of_activations()
    root = analyze(tmp_path, {"job.log": oom(1), "rank0.pickle": LEAK, "rank1.pickle": gpu.snapshot()}).root_cause
    assert root.fix.startswith("Activations held")


def test_an_error_that_was_caught_is_no_failure(tmp_path):
    gpu, _ = full_of_activations()
    gpu.fail(30)
    gpu.allocate(1, KEPT)
    assert analyze(tmp_path / "a", {"snapshot.pickle": gpu.snapshot()}).outcome == "no_failure_found"
    finished = {"job.log": steps([0], 1, 5) + "Training finished\n", "snapshot.pickle": fragmented()}
    assert analyze(tmp_path / "b", finished).outcome == "no_failure_found"


def test_without_stacks_the_report_says_how_to_get_them(tmp_path):
    gpu = Allocator()
    gpu.allocate(38, [])
    assert "--memory-stacks" in analyze(tmp_path, {"job.log": oom(), "s.pickle": gpu.snapshot()}).next_steps[0]


@pytest.mark.parametrize(
    "release", ["2.1.2", "2.3.1", "2.4.0a0+07cecf4", "2.4.0", "2.5.0a0+872d972", "2.14.1", "2.15.0"]
)
def test_the_advice_names_memory_stacks_only_where_the_recorder_saves_a_snapshot(release, tmp_path):
    gpu, banner = Allocator(), f"PyTorch version: {release}\n"
    gpu.allocate(38, [])
    without_stacks = analyze(tmp_path / "a", {"job.log": banner + oom(), "s.pickle": gpu.snapshot()})
    grown = analyze(tmp_path / "b", {"job.log": banner + progress() + oom()})
    for advice in (without_stacks.next_steps[0], grown.root_cause.fix):
        assert ("--memory-stacks" in advice) == release_of(release).oom_observer
        assert ("_record_memory_history" in advice) != release_of(release).oom_observer


def problem_of(data, folder):
    report = analyze(folder, {"job.log": oom(), "snapshot.pickle": data})
    assert report.root_cause.cause == "memory.gpu_oom"
    return report.inputs[1].problem


SEGMENT = {"address": 0, "total_size": 1, "blocks": [{"size": 1, "state": "active_allocated"}]}


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (LEAK[:-99], "cut short"),
        (pickle.dumps({"device_traces": [], "segments": print}), "names a global"),
        (pickle.dumps({"device_traces": [], "segments": [SEGMENT | {"blocks": 7}]}), "unknown layout"),
        (pickle.dumps({"device_traces": [], "segments": [SEGMENT | {"total_size": 10**400}]}), "damaged"),
        (pickle.dumps({"segments": [SEGMENT | {"blocks": SEGMENT["blocks"] * 30_000}] * 30_000}), "damaged"),
        (pickle.dumps({"segments": [], "device_traces": [[]]}), "no GPU memory was in use"),
    ],
    ids=["cut", "global", "layout", "size", "repeated lists", "empty"],
)
def test_a_bad_snapshot_gets_a_named_problem(data, problem, tmp_path):
    assert problem in problem_of(data, tmp_path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_snapshot_past_the_limit_is_refused(pack, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "LARGEST", len(LEAK) - 1)
    assert "max_entries" in problem_of(pack(LEAK), tmp_path)


def test_no_value_in_any_field_stops_the_analysis(tmp_path):
    chance = random.Random(1)
    for number in range(60):
        snapshot = pickle.loads(LEAK)
        segment, entry = chance.choice(snapshot["segments"]), snapshot["device_traces"][0][chance.choice([0, 5, -1])]
        record = chance.choice([segment, segment["blocks"][0], segment["blocks"][0]["frames"][0], entry, entry])
        values = [None, -1, 10**400, float("nan"), "x", b"x", [], {}, [1], "\ud800"]
        record[chance.choice(sorted(record))] = chance.choice(values)
        problem_of(pickle.dumps(snapshot), tmp_path / str(number))
