"""Times `schedc.pipelining` beside PyTorch's: one script, with the import changed."""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ranks import RANKS, SCHEDULES, run_ranks

THEIRS = "torch.distributed.pipelining"
OURS = "schedc.pipelining"


class Transformer(NamedTuple):
    layers: int
    width: int
    heads: int
    sequence: int
    dtype: str


TRANSFORMERS = {
    "cpu": Transformer(layers=4, width=128, heads=4, sequence=128, dtype="float32"),
    "cuda": Transformer(layers=8, width=4096, heads=32, sequence=512, dtype="bfloat16"),
}
# Each model's microbatches, turns and steps a turn. Ranks that share a GPU wait for a time slice
# at every message, so they take fewer steps.
TIMINGS = {
    "cpu": [("tiny", 32, 20, 10), ("transformer", 8, 30, 1)],
    "cuda": [("tiny", 32, 5, 2), ("transformer", 8, 8, 1)],
}
# Ranks that take longer count as failed.
SECONDS_PER_RUN = {"cpu": 120, "cuda": 60}


class Workload(NamedTuple):
    schedule: str
    model: str
    microbatches: int
    device: str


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
    on_gpu = work.device == "cuda"
    device = torch.device(work.device, torch.cuda.current_device() if on_gpu else None)
    layers, width, heads, sequence, dtype = TRANSFORMERS[work.device]
    factory = {"device": device, "dtype": getattr(torch, dtype)}

    def make_stage() -> Any:
        if work.model == "tiny":
            first, second = (nn.Linear(16, 16, **factory) for _ in range(2))
            return nn.Sequential(first, nn.ReLU(), second)
        options = {"dropout": 0, "batch_first": True, **factory}
        own = range(layers // total)
        return nn.Sequential(
            *(nn.TransformerEncoderLayer(width, heads, 4 * width, **options) for _ in own)
        )

    stages = [
        pipelining.PipelineStage(make_stage(), number, total, device, group=group)
        for number in numbers
    ]
    schedule = importlib.import_module(f"{library}.schedules").get_schedule_class(class_name)(
        stages if len(stages) > 1 else stages[0], work.microbatches, loss_fn=nn.functional.mse_loss
    )
    row = [16] if work.model == "tiny" else [sequence, width]
    data = torch.randn(4 * work.microbatches, *row, **factory)
    inputs = [data] if 0 in numbers else []
    target = data if total - 1 in numbers else None

    def wait_for_all() -> None:
        if on_gpu:
            torch.cuda.synchronize()
        dist.barrier(group, device_ids=[device.index] if on_gpu else None)

    def step() -> float:
        wait_for_all()
        start = time.perf_counter()
        schedule.step(*inputs, target=target, return_outputs=False)
        wait_for_all()
        return time.perf_counter() - start

    return step


def median_milliseconds(
    work: Workload, libraries: list[str], turns: int, steps_a_turn: int
) -> list[float]:
    """The libraries take turns, so that all meet the same load on the machine."""
    seconds: dict[Callable[[], float], list[float]] = {
        stepper(library, work): [] for library in libraries
    }
    for step in seconds:
        step()
    for _ in range(turns):
        for step, times in seconds.items():
            times.extend(step() for _ in range(steps_a_turn))
    return [1e3 * statistics.median(times) for times in seconds.values()]


def bytes_now_and_at_peak(device: str) -> tuple[int, int]:
    import torch

    if device == "cuda":
        return torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    now, peak = (int(fields[name].split()[0]) * 1024 for name in ("VmRSS", "VmHWM"))
    return now, peak


def added_megabytes(work: Workload, library: str) -> float:
    """By how much two steps raise the peak of the larger rank."""
    import torch
    import torch.distributed as dist

    step = stepper(library, work)
    before, _ = bytes_now_and_at_peak(work.device)
    step()
    step()
    _, peak = bytes_now_and_at_peak(work.device)
    growth = torch.tensor((peak - before) / 1e6, device=work.device)
    dist.all_reduce(growth, dist.ReduceOp.MAX)
    return float(growth)


def run_rank(function: str, fields: list[Any], *arguments: Any) -> None:
    import torch
    import torch.distributed as dist

    work = Workload(*fields)
    if work.device == "cuda":
        torch.cuda.set_device(int(os.environ["RANK"]) % torch.cuda.device_count())
    dist.init_process_group("nccl" if work.device == "cuda" else "gloo")
    result = globals()[function](work, *arguments)
    dist.destroy_process_group()
    print(json.dumps(result))  # Last, since NCCL logs to the same stream.


def on_ranks(function: Callable[..., Any], work: Workload, *arguments: Any) -> Any:
    """What `function` returns on rank 0, or None if a rank fails or hangs."""
    job = json.dumps([function.__name__, work, *arguments])
    command = [sys.executable, __file__, "--as-rank", job]
    try:
        output = run_ranks(RANKS, command, SECONDS_PER_RUN[work.device])
    except subprocess.SubprocessError as error:
        print(error, file=sys.stderr)
        return None
    return json.loads(output.splitlines()[-1])


def time_both(work: Workload, turns: int, steps: int) -> tuple[float | None, float | None]:
    """PyTorch's time and ours. None stands for a failure, such as 2.11's with ZBV over Gloo."""
    if both := on_ranks(median_milliseconds, work, [THEIRS, OURS], turns, steps):
        return both[0], both[1]
    theirs, ours = (
        on_ranks(median_milliseconds, work, [library], turns, steps) for library in (THEIRS, OURS)
    )
    if theirs and ours:  # Each works alone, so the failure cannot be put down to PyTorch.
        return None, None
    return theirs and theirs[0], ours and ours[0]


def cell(value: float | None, decimals: int) -> str:
    return f"{'failed':>9}" if value is None else f"{value:9.{decimals}f}"


def print_times(device: str) -> bool:
    """Returns whether schedc ran in every row."""
    target = "at least 1.5 times as fast when tiny, and never slower"
    print(f"Python, a step on {device} in ms (target: {target})")
    print(f"{'model':13}{'schedule':18}{'PyTorch':>9}{'schedc':>9}{'speed-up':>10}", flush=True)
    all_ran = True
    for model, microbatches, turns, steps in TIMINGS[device]:
        for name in SCHEDULES:
            theirs, ours = time_both(Workload(name, model, microbatches, device), turns, steps)
            speed_up = f"{theirs / ours:9.2f}x" if theirs and ours else ""
            print(f"{model:13}{name:18}{cell(theirs, 1)}{cell(ours, 1)}{speed_up}", flush=True)
            all_ran &= ours is not None
    return all_ran


def print_memory(device: str) -> bool:
    """Returns whether schedc ran in every row."""
    # Each tensor then has pages of its own, so that resident memory is live memory.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"
    print(f"\nPython, peak memory on {device} that the transformer's steps add, in MB")
    print(f"{'schedule':18}{'microbatches':>13}{'PyTorch':>9}{'schedc':>9}", flush=True)
    all_ran = True
    for name, microbatches in [("1f1b", 32), *((name, 8) for name in SCHEDULES)]:
        work = Workload(name, "transformer", microbatches, device)
        theirs, ours = (on_ranks(added_megabytes, work, library) for library in (THEIRS, OURS))
        print(f"{name:18}{microbatches:13}{cell(theirs, 0)}{cell(ours, 0)}", flush=True)
        all_ran &= ours is not None
    return all_ran


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--as-rank", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        run_rank(*json.loads(options.as_rank))
    elif not all([print_times(options.device), print_memory(options.device)]):
        sys.exit("python_step: schedc failed")


if __name__ == "__main__":
    main()
