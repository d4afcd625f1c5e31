"""Times `schedc.pipelining` beside PyTorch's: one script, with the import changed."""

import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ranks import RANKS, SCHEDULES, run_ranks

THEIRS = "torch.distributed.pipelining"
OURS = "schedc.pipelining"


class Workload(NamedTuple):
    schedule: str
    model: str
    microbatches: int


def stepper(library: str, work: Workload) -> Callable[[], float]:
    """A function that runs a step between barriers, on a group of its own, and returns its time."""
    import torch
    import torch.distributed as dist
    from torch import nn

    pipelining = importlib.import_module(library)
    group = dist.new_group()
    class_name, stages_of = SCHEDULES[work.schedule]
    numbers = stages_of(dist.get_rank())
    total = RANKS * len(numbers)

    def make_stage() -> Any:
        if work.model == "tiny":
            return nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16))
        layers = [
            nn.TransformerEncoderLayer(128, 4, 512, dropout=0, batch_first=True)
            for _ in range(4 // total)
        ]
        return nn.Sequential(*layers)

    stages = [
        pipelining.PipelineStage(make_stage(), number, total, torch.device("cpu"), group=group)
        for number in numbers
    ]
    schedule = importlib.import_module(f"{library}.schedules").get_schedule_class(class_name)(
        stages if len(stages) > 1 else stages[0], work.microbatches, loss_fn=nn.functional.mse_loss
    )
    data = torch.randn(4 * work.microbatches, *([16] if work.model == "tiny" else [128, 128]))
    inputs = [data] if 0 in numbers else []
    target = data if total - 1 in numbers else None

    def step() -> float:
        dist.barrier(group)
        start = time.perf_counter()
        schedule.step(*inputs, target=target, return_outputs=False)
        dist.barrier(group)
        return time.perf_counter() - start

    return step


def median_seconds(work: Workload, turns: int, steps_a_turn: int) -> list[float]:
    """PyTorch's, then ours. They take turns, so that both meet the same moods of the machine."""
    ours = stepper(OURS, work)
    ours()  # Before PyTorch's group exists, whose threads must keep their own scheduling policy.
    theirs = stepper(THEIRS, work)
    theirs()
    seconds: dict[Callable[[], float], list[float]] = {theirs: [], ours: []}
    for _ in range(turns):
        for step, times in seconds.items():
            times.extend(step() for _ in range(steps_a_turn))
    return [statistics.median(times) for times in seconds.values()]


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return int(next(each for each in lines if each.startswith(field)).split()[1]) * 1024 / 1e6


def added_megabytes(work: Workload, library: str) -> float:
    """By how much two steps raise the peak of the larger rank."""
    import torch
    import torch.distributed as dist

    step = stepper(library, work)
    before = megabytes("VmRSS")
    step()
    step()
    growth = torch.tensor(megabytes("VmHWM") - before)
    dist.all_reduce(growth, dist.ReduceOp.MAX)
    return float(growth)


def run_rank(function: str, work: list[Any], *arguments: Any) -> None:
    import torch.distributed as dist

    dist.init_process_group("gloo")
    print(json.dumps(globals()[function](Workload(*work), *arguments)))
    dist.destroy_process_group()


def on_ranks(function: Callable[..., Any], *arguments: Any) -> Any:
    job = json.dumps([function.__name__, *arguments])
    return json.loads(run_ranks(RANKS, [sys.executable, __file__, job], timeout=600))


def main() -> None:
    print("Python, a step in ms (target: twice as fast when tiny, and never slower)")
    print(f"{'model':13}{'schedule':18}{'PyTorch':>9}{'schedc':>9}{'speed-up':>10}")
    for model, microbatches, turns, steps in [("tiny", 32, 20, 10), ("transformer", 8, 30, 1)]:
        for name in SCHEDULES:
            theirs, ours = on_ranks(
                median_seconds, Workload(name, model, microbatches), turns, steps
            )
            print(
                f"{model:13}{name:18}{1e3 * theirs:9.1f}{1e3 * ours:9.1f}",
                f"{theirs / ours:8.2f}x",
                flush=True,
            )

    # Each tensor then has pages of its own, so that resident memory is live memory.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"
    print("\nPython, peak memory that the transformer's steps add, in MB")
    print(f"{'schedule':18}{'microbatches':>13}{'PyTorch':>9}{'schedc':>9}")
    for name, microbatches in [("1f1b", 32), *((each, 8) for each in SCHEDULES)]:
        work = Workload(name, "transformer", microbatches)
        theirs, ours = (on_ranks(added_megabytes, work, each) for each in (THEIRS, OURS))
        print(f"{name:18}{microbatches:13}{theirs:9.0f}{ours:9.0f}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run_rank(*json.loads(sys.argv[1]))
    else:
        main()
