"""Pipelines whose stages take a known time, recorded by torch.profiler on every rank."""

import importlib
import time
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from rank_pool import DEVICE
from torch import nn

PYTORCH = "torch.distributed.pipelining"
SCHEDC = "schedc.pipelining"
WIDTH = 16
#: An H100's clock, which is what `torch.cuda._sleep` counts.
CYCLES_PER_SECOND = 1.98e9


@dataclass(frozen=True)
class Job:
    schedule: str
    library: str = PYTORCH
    microbatches: int = 8
    steps: int = 2
    #: Seconds of each stage's F. Its I takes 1.5 times that, and its W half.
    forward: tuple[float, ...] = (0.02,)
    #: Pipelines side by side, whose stages are sharded with FSDP.
    replicas: int = 1
    with_stack: bool = False
    marks_steps: bool = True
    #: If not, the trace begins with the step in which the stages learn their shapes.
    warms_up: bool = True
    #: Where a forward spends its time: within an "operator", or in Python "before" or "after" all.
    spends: str = "operator"
    #: Each step is followed by an evaluation.
    evaluates: bool = False
    freezes_first: bool = False


def spend(seconds):
    if not seconds:
        return
    if DEVICE == "cuda":
        torch.cuda._sleep(int(seconds * CYCLES_PER_SECOND))
    else:
        time.sleep(seconds)


class Spend(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, forward, backward):
        context.backward_seconds = backward
        spend(forward)
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        spend(context.backward_seconds)
        return gradient, None, None


class Stage(nn.Module):
    def __init__(self, forward, spends):
        super().__init__()
        self.seconds, self.spends = forward, spends
        self.first, self.weight = (nn.Parameter(torch.ones(WIDTH)) for _ in range(2))

    def forward(self, rows):
        seconds = {"before": 0, "operator": 0, "after": 0, self.spends: self.seconds}
        spend(seconds["before"])
        rows = Spend.apply(rows * self.first, seconds["operator"], 1.5 * self.seconds)
        rows = rows * Spend.apply(self.weight, 0, 0.5 * self.seconds)
        spend(seconds["after"])
        return rows


def stages_of(schedule, rank, ranks):
    if schedule in ("1F1B", "GPipe"):
        return [rank]
    if schedule in ("ZBVZeroBubble", "DualPipeV"):
        return [rank, 2 * ranks - 1 - rank]
    return [rank, rank + ranks]


def record(job, folder):
    """Writes FOLDER/rank-N.json. It runs on every rank."""
    from torch.distributed.fsdp import fully_shard

    pipelining = importlib.import_module(job.library)
    device = torch.device(DEVICE, torch.cuda.current_device() if DEVICE == "cuda" else None)
    ranks = dist.get_world_size() // job.replicas
    mesh = dist.init_device_mesh(DEVICE, (ranks, job.replicas), mesh_dim_names=("pp", "dp"))
    numbers = stages_of(job.schedule, mesh["pp"].get_local_rank(), ranks)
    total = ranks * len(numbers)
    modules = [
        Stage(job.forward[number % len(job.forward)], job.spends).to(device) for number in numbers
    ]
    if job.freezes_first and 0 in numbers:
        modules[0].requires_grad_(False)
    if job.replicas > 1:
        for module in modules:
            fully_shard(module, mesh=mesh["dp"])
    stages = [
        pipelining.PipelineStage(module, number, total, device, group=mesh.get_group("pp"))
        for module, number in zip(modules, numbers, strict=True)
    ]
    schedule = importlib.import_module(f"{job.library}.schedules").get_schedule_class(job.schedule)(
        stages if len(stages) > 1 else stages[0], job.microbatches, loss_fn=nn.functional.mse_loss
    )
    optimizer = torch.optim.SGD(nn.ModuleList(modules).parameters(), lr=1e-3)
    rows = torch.randn(2 * job.microbatches, WIDTH, device=device)

    inputs, target = [rows] * (0 in numbers), rows if total - 1 in numbers else None

    def step():
        schedule.step(*inputs, target=target)
        optimizer.step()
        optimizer.zero_grad()
        if job.evaluates:
            with torch.no_grad():
                schedule.eval(*inputs, target=target)

    if job.warms_up:
        step()
    steps = torch.profiler.schedule(wait=0, warmup=1, active=job.steps, repeat=1)
    with torch.profiler.profile(
        schedule=steps if job.marks_steps else None, with_stack=job.with_stack
    ) as profiler:
        dist.barrier()
        for _ in range(job.steps + job.marks_steps):
            step()
            profiler.step()
    profiler.export_chrome_trace(str(Path(folder, f"rank-{dist.get_rank()}.json")))
