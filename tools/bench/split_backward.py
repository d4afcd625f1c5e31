"""Times B, I and W on a Llama block, however it is checkpointed or compiled, beside PyTorch's."""

import copy
import functools
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from schedc.pipelining import PipelineStage, Schedule
from torch import nn
from torch.distributed.pipelining._backward import stage_backward_input, stage_backward_weight
from torch.nn import functional
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

WIDTH, HEADS, KEY_HEADS, INNER, LENGTH = 512, 8, 2, 1792, 512
ROUNDS = 15
Forward = Callable[[torch.Tensor], torch.Tensor]


class FusedNorm(torch.autograd.Function):
    """RMSNorm as a library of fused kernels offers it."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        scale = (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
        context.save_for_backward(x, weight, scale)
        return x * scale * weight

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x, weight, scale = context.saved_tensors
        normed, inner = x * scale, gradient * weight
        along = (inner * normed).mean(-1, keepdim=True)
        return (inner - normed * along) * scale, (gradient * normed).sum((0, 1))


class LlamaBlock(nn.Module):
    def __init__(self, fuses_norms: bool) -> None:
        super().__init__()
        linear = functools.partial(nn.Linear, bias=False)
        head = WIDTH // HEADS
        self.fuses_norms = fuses_norms
        self.gains = nn.ParameterList(torch.ones(WIDTH) for _ in range(2))
        self.query, self.out = linear(WIDTH, WIDTH), linear(WIDTH, WIDTH)
        self.key, self.value = linear(WIDTH, KEY_HEADS * head), linear(WIDTH, KEY_HEADS * head)
        self.gate, self.up = linear(WIDTH, INNER), linear(WIDTH, INNER)
        self.down = linear(INNER, WIDTH)
        angles = torch.outer(torch.arange(LENGTH), 1e4 ** -torch.linspace(0, 1, head // 2))
        self.cos, self.sin = angles.repeat(1, 2).cos(), angles.repeat(1, 2).sin()

    def norm(self, x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        if self.fuses_norms:
            return FusedNorm.apply(x, gain)
        return functional.rms_norm(x, [WIDTH], gain, 1e-5)

    def rotate(self, x: torch.Tensor) -> torch.Tensor:
        first, second = x.chunk(2, -1)
        return x * self.cos + torch.cat([-second, first], -1) * self.sin

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.norm(x, self.gains[0])
        query, key, value = (
            project(normed).unflatten(-1, (-1, WIDTH // HEADS)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        heads = functional.scaled_dot_product_attention(
            self.rotate(query), self.rotate(key), value, is_causal=True, enable_gqa=True
        )
        x = x + self.out(heads.transpose(1, 2).flatten(2))
        normed = self.norm(x, self.gains[1])
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


def full(block: Forward) -> Forward:
    return lambda x: checkpoint(block, x, use_reentrant=False)


def selective(block: Forward) -> Forward:
    keeps = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    return lambda x: checkpoint(block, x, use_reentrant=False, context_fn=keeps)


SETTINGS: dict[str, Callable[[Forward], Forward]] = {
    "plain": lambda block: block,
    "custom functions": lambda block: block,
    "full checkpoint": full,
    "selective": selective,
    "reentrant": lambda block: lambda x: checkpoint(block, x, use_reentrant=True),
    "compiled": torch.compile,
    "compiled, full": lambda block: torch.compile(full(block)),
}


class Stopwatch(nn.Module):
    """The stage before the block. Its forwards note the time, between the block's actions."""

    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.times.append(time.perf_counter())
        return x


class Wrapped(nn.Module):
    def __init__(self, block: nn.Module, forward: Forward) -> None:
        super().__init__()
        self.block, self.call = block, forward

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.call(x)


def timer_of_ours(stage: nn.Module, x: torch.Tensor) -> Callable[[], list[float]]:
    """A function that runs a step, and gives the times of a B, an I and a W."""
    timed = "0F0,1F0,0F1,1F1,0F2,1B0,0F3,1I1,0F4,1W1,0F5"
    rest = [f"1F{index},1B{index}" for index in range(2, 6)] + [f"0B{index}" for index in range(6)]
    watch = Stopwatch()
    stages = [PipelineStage(module, place, 2, "cpu") for place, module in enumerate([watch, stage])]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "schedule.csv"
        path.write_text(",".join([timed, *rest]))
        schedule = Schedule(path, stages, 6, lambda output, _: output.square().mean())

    def measure() -> list[float]:
        watch.times.clear()
        schedule.step(arg_mbs=[(x,)] * 6, return_outputs=False)
        return [watch.times[place + 1] - watch.times[place] for place in range(2, 5)]

    return measure


def time_theirs(stage: nn.Module, x: torch.Tensor) -> list[float]:
    """The same three, with the functions that PyTorch's pipeline stages call."""
    whole, halves = (stage(x).square().mean() for _ in range(2))
    times = [time.perf_counter()]
    whole.backward()
    times.append(time.perf_counter())
    _, groups = stage_backward_input([halves], None, [x], stage.parameters())
    times.append(time.perf_counter())
    stage_backward_weight(stage.parameters(), groups)
    times.append(time.perf_counter())
    return [times[place + 1] - times[place] for place in range(3)]


def summary(rounds: list[list[float]]) -> str:
    """The ratios are taken within each round, whose three actions run back to back."""
    whole = statistics.median(b for b, _, _ in rounds)
    share = statistics.median(w / b for b, _, w in rounds)
    total = statistics.median((i + w) / b for b, i, w in rounds)
    return f"{1e3 * whole:7.1f} {share:6.2f} {total:10.2f}"


def main() -> None:
    torch.set_num_threads(1)
    warnings.filterwarnings("error", message=".*cannot split its backward")
    x = torch.randn(1, LENGTH, WIDTH, requires_grad=True)
    print("The split backward of a Llama block (target: W/B at least 0.25, (I+W)/B at most 1.15)")
    columns = f"{'B ms':>7} {'W/B':>6} {'(I+W)/B':>10}"
    print(f"{'':17}{'schedc':>25}{'PyTorch':>28}\n{'setting':17}{columns}   {columns}")
    for name, wrap in SETTINGS.items():
        block = LlamaBlock(fuses_norms=name == "custom functions")
        ours = timer_of_ours(Wrapped(block, wrap(block)), x)
        twin = copy.deepcopy(block)
        theirs: nn.Module | None = Wrapped(twin, wrap(twin))
        our_rounds, their_rounds = [], []
        for _ in range(1 + ROUNDS):
            our_rounds.append(ours())
            try:
                their_rounds += [time_theirs(theirs, x)] if theirs else []
            except RuntimeError:
                theirs = None
        peer = summary(their_rounds[1:]) if theirs else f"{'raises an error':>25}"
        print(f"{name:17}{summary(our_rounds[1:])}   {peer}", flush=True)


if __name__ == "__main__":
    main()
