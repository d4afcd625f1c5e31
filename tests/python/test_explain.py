"""`schedc explain` on what torch.profiler really records."""

import gzip
import json
import subprocess

import pytest
import torch
from plan_command import COMMAND, run_command
from profiled_pipelines import PYTORCH, SCHEDC, Job, record
from rank_pool import DEVICE, results_on_ranks

RANKS = 3
#: Each of PyTorch's schedules, and its name in the library.
SCHEDULES = {
    "1F1B": "1f1b",
    "GPipe": "gpipe",
    "Interleaved1F1B": "interleaved-1f1b",
    "LoopedBFS": "looped-bfs",
    "InterleavedZeroBubble": "interleaved-zb",
    "ZBVZeroBubble": "zbv",
    "DualPipeV": "dualpipe-v",
}
QUICK = (0.002,)


def explain(job, folder, ranks=RANKS):
    """The report, and the costs. The parts of each rank's idle time must add up."""
    results_on_ranks(ranks, record, job=job, folder=folder)
    report = run_command(["explain", ".", "--emit-costs", "costs"], folder)
    for busy, parts in zip(report["busy"], report["idle_by_cause"], strict=True):
        assert min(parts.values()) >= 0
        assert busy + sum(parts.values()) == pytest.approx(report["step_seconds"])
    assert report["device_times"] == (DEVICE == "cuda")
    return report, json.loads((folder / "costs").read_text())


@pytest.mark.parametrize("library", [PYTORCH, SCHEDC])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_each_schedule_is_recovered(schedule, library, tmp_path):
    if library == PYTORCH and "V" in schedule and DEVICE == "cpu" and torch.__version__ < "2.12":
        pytest.skip("this PyTorch cannot run a V over Gloo")
    report, _ = explain(Job(schedule, library, microbatches=6, forward=QUICK), tmp_path)
    assert (report["schedule"], report["microbatches"]) == (SCHEDULES[schedule], 6)
    assert len(report["all_step_seconds"]) == 2


@pytest.mark.parametrize("steps", [1, 2])
def test_1f1b_is_inferred_from_a_first_step_with_stacks(steps, tmp_path):
    job = Job(
        "1F1B",
        microbatches=RANKS,
        steps=steps,
        forward=QUICK,
        warms_up=False,
        marks_steps=False,
        with_stack=True,
    )
    report, _ = explain(job, tmp_path)
    assert (report["schedule"], len(report["all_step_seconds"])) == ("1f1b", steps)


@pytest.mark.parametrize("schedule", ["1F1B", "GPipe", "Interleaved1F1B"])
def test_evaluations_between_steps_are_left_out(schedule, tmp_path):
    report, costs = explain(Job(schedule, microbatches=6, forward=QUICK, evaluates=True), tmp_path)
    assert (report["schedule"], len(report["all_step_seconds"])) == (SCHEDULES[schedule], 2)
    assert min(costs["backward"]) >= 0.95 * 2 * QUICK[0]


@pytest.mark.skipif(DEVICE == "cuda", reason="ranks that share a GPU slow each other")
def test_a_frozen_stage_that_waits_for_no_gradient_keeps_its_clock(tmp_path):
    job = Job("GPipe", microbatches=6, steps=1, forward=(0.05,), freezes_first=True)
    report, _ = explain(job, tmp_path)
    # Its backwards would be taken for those of a clock that is a second behind.
    assert max(map(abs, report["clock_offsets"])) < 0.1


@pytest.mark.skipif(DEVICE == "cuda", reason="ranks that share a GPU slow each other")
@pytest.mark.parametrize(
    ("schedule", "library", "spends"),
    [
        ("1F1B", PYTORCH, "before"),
        ("1F1B", PYTORCH, "after"),
        ("GPipe", PYTORCH, "after"),
        ("LoopedBFS", PYTORCH, "before"),
        ("1F1B", SCHEDC, "before"),
    ],
)
def test_costs_hold_all_of_a_stage_and_none_of_its_waits(schedule, library, spends, tmp_path):
    forward = (0.01, 0.12, 0.01)
    job = Job(schedule, library, microbatches=RANKS, steps=1, forward=forward, spends=spends)
    report, costs = explain(job, tmp_path)
    for key, factor in (("forward", 1), ("backward", 2)):
        for stage, cost in enumerate(costs[key]):
            # A sleep is never short. Each wait for the slow stage takes over 0.1 s.
            known = factor * forward[stage % RANKS]
            assert 0.95 * known <= cost < known + 0.08, (key, stage)
    waits = report["idle_by_cause"][0]
    assert waits["unequal_stages"] > waits["order"]


def test_replicas_gzip_and_a_missing_rank(tmp_path):
    report, _ = explain(Job("1F1B", microbatches=4, forward=QUICK, replicas=2), tmp_path, ranks=4)
    assert report["pipelines"] == 2
    assert report["global_ranks"] in ([0, 2], [1, 3])

    (tmp_path / "rank-2.json.gz").write_bytes(
        gzip.compress((tmp_path / "rank-2.json").read_bytes())
    )
    one = run_command(["explain", "rank-2.json.gz", "rank-0.json"], tmp_path)
    assert (one["pipelines"], one["global_ranks"]) == (1, [0, 2])

    alone = subprocess.run(
        [COMMAND, "explain", "rank-0.json"], cwd=tmp_path, capture_output=True, text=True
    )
    assert alone.returncode == 1
    assert "is missing: no trace shows the last stage" in alone.stderr
