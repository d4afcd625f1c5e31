"""Times a step of the C++ runtime beside PyTorch's pipelining, on two processes."""

import argparse
import os
import subprocess
import sys
import time

from ranks import RANKS, SCHEDULES, run_ranks

WARM_UP_STEPS = 3


def time_pytorch(name: str, kind: str, sizes: list[int]) -> None:
    """One rank's share of the step that runtime/StepTime.cpp times."""
    import torch
    import torch.distributed as dist
    from torch.distributed.pipelining import PipelineStage, schedules

    microbatches, rows, width, steps = sizes
    rank = int(os.environ["RANK"])
    device = torch.device(kind, rank % torch.cuda.device_count() if kind == "cuda" else None)
    if kind == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if kind == "cuda" else "gloo")

    class_name, stages_of = SCHEDULES[name]
    numbers = stages_of(rank)
    total = RANKS * len(numbers)
    linear = torch.nn.Linear
    modules = [
        torch.nn.Sequential(linear(width, width), torch.nn.ReLU(), linear(width, width)).to(device)
        for _ in numbers
    ]
    stages = [PipelineStage(m, n, total, device) for m, n in zip(modules, numbers, strict=True)]
    schedule = schedules.get_schedule_class(class_name)(
        stages if len(stages) > 1 else stages[0], microbatches, loss_fn=torch.nn.functional.mse_loss
    )
    data = torch.randn(microbatches * rows, width, device=device)
    inputs = [data] if 0 in numbers else []
    target = data if total - 1 in numbers else None

    def seconds_per_step(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            schedule.step(*inputs, target=target, return_outputs=False)
        modules[0][0].weight.grad.sum().item()  # Waits for the device.
        return (time.perf_counter() - start) / count

    seconds_per_step(WARM_UP_STEPS)
    print(seconds_per_step(steps))
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of bench-runtime")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--sizes",
        type=int,
        nargs=4,
        default=[32, 4, 16, 30],
        metavar=("MICROBATCHES", "ROWS", "WIDTH", "STEPS"),
    )
    parser.add_argument("--as-pytorch-rank", metavar="SCHEDULE", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_pytorch_rank:
        return time_pytorch(options.as_pytorch_rank, options.device, options.sizes)

    sizes = [str(size) for size in options.sizes]
    print(
        "A step on {}: {} microbatches of {} rows, stages of two {}-wide layers".format(
            options.device, *sizes
        )
    )
    print(f"{'schedule':18}{'PyTorch ms':>12}{'schedc ms':>12}{'speed-up':>10}")
    for name in SCHEDULES:
        peer = [sys.executable, *sys.argv, "--as-pytorch-rank", name]
        ours = 1e3 * float(run_ranks(RANKS, [options.program, name, options.device, *sizes], 60))
        try:
            theirs = 1e3 * float(run_ranks(RANKS, peer, timeout=45))
        except subprocess.SubprocessError:  # As 2.11 does with ZBV over Gloo.
            print(f"{name:18}{'failed':>12}{ours:12.1f}", flush=True)
        else:
            print(f"{name:18}{theirs:12.1f}{ours:12.1f}{theirs / ours:9.1f}x", flush=True)


if __name__ == "__main__":
    main()
