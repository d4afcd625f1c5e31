"""Times `schedc.pipelining` beside PyTorch's: one script, with the import changed."""

import importlib
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from ranks import RANKS, SCHEDULES, run_ranks

LIBRARIES = ["torch.distributed.pipelining", "schedc.pipelining"]


class Workload(NamedTuple):
    model: str
    microbatches: int
    steps: int


def megabytes(field: str) -> float:
    line = next(
        each
        for each in Path("/proc/self/status").read_text().splitlines()
        if each.startswith(field)
    )
    return int(line.split()[1]) * 1024 / 1e6


def run_rank(library: str, name: str, work: Workload) -> None:
    import torch
    import torch.distributed as dist
    from torch import nn

    pipelining = importlib.import_module(library)
    schedules = importlib.import_module(f"{library}.schedules")
    dist.init_process_group("gloo")
    class_name, stages_of = SCHEDULES[name]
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
        pipelining.PipelineStage(make_stage(), number, total, torch.device("cpu"))
        for number in numbers
    ]
    schedule = schedules.get_schedule_class(class_name)(
        stages if len(stages) > 1 else stages[0], work.microbatches, loss_fn=nn.functional.mse_loss
    )
    data = torch.randn(4 * work.microbatches, *([16] if work.model == "tiny" else [128, 128]))
    inputs = [data] if 0 in numbers else []
    target = data if total - 1 in numbers else None

    before = megabytes("VmRSS")
    seconds = []
    for _ in range(work.steps + 1):
        dist.barrier()
        start = time.perf_counter()
        schedule.step(*inputs, target=target, return_outputs=False)
        dist.barrier()
        seconds.append(time.perf_counter() - start)
    growth = torch.tensor(megabytes("VmHWM") - before)
    dist.all_reduce(growth, dist.ReduceOp.MAX)
    print(json.dumps([statistics.median(seconds[1:]), growth.item()]))
    dist.destroy_process_group()


def measure(name: str, work: Workload) -> list[Any]:
    """For each library, the median seconds of a step, and the megabytes that the steps added."""
    command = [sys.executable, __file__]
    return [
        json.loads(run_ranks(RANKS, [*command, json.dumps([each, name, work])], timeout=600))
        for each in LIBRARIES
    ]


def main() -> None:
    print("Python, a step in ms (target: twice as fast when tiny, and never slower)")
    print(f"{'model':13}{'schedule':18}{'PyTorch':>9}{'schedc':>9}{'speed-up':>10}")
    for work in (Workload("tiny", 32, 40), Workload("transformer", 8, 9)):
        for name in SCHEDULES:
            (theirs, _), (ours, _) = measure(name, work)
            print(
                f"{work.model:13}{name:18}{1e3 * theirs:9.1f}{1e3 * ours:9.1f}",
                f"{theirs / ours:8.2f}x",
                flush=True,
            )

    # Each tensor then has pages of its own, so that resident memory is live memory.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"
    print("\nPython, peak memory that the transformer's steps add, in MB")
    print(f"{'schedule':18}{'microbatches':>13}{'PyTorch':>9}{'schedc':>9}")
    for name, microbatches in [("1f1b", 32), *((each, 8) for each in SCHEDULES)]:
        (_, theirs), (_, ours) = measure(name, Workload("transformer", microbatches, 1))
        print(f"{name:18}{microbatches:13}{theirs:9.0f}{ours:9.0f}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        library, name, work = json.loads(sys.argv[1])
        run_rank(library, name, Workload(*work))
    else:
        main()
