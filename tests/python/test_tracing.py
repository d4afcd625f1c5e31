"""Models that PyTorch's tracer cuts into stages."""

import copy
from collections import OrderedDict
from pathlib import Path

import pytest
import schedc
import torch
import torch.distributed as dist
import torch.distributed.pipelining as pytorch
from meshes import mesh_2x2, replicated, sharded
from rank_pool import DEVICE, on_ranks
from schedc.pipelining import (
    Pipe,
    Schedule,
    Schedule1F1B,
    ScheduleGPipe,
    build_stage,
    pipe_split,
    pipeline,
)
from torch import nn
from twins import WIDTH, Block, assert_close, data, mse

MICROBATCHES = 4


def twins_of(make):
    torch.manual_seed(0)
    model = make().to(DEVICE, torch.double)
    return model, copy.deepcopy(model)


def first_microbatch(*tensors):
    return tuple(tensor.chunk(MICROBATCHES)[0] for tensor in tensors)


def stages_for(source, pipe):
    placed = schedc.check(source, dist.get_world_size(), MICROBATCHES)
    return [pipe.build_stage(index, DEVICE) for index in placed.stages_of(dist.get_rank())]


def assert_equal_gradients(stages, model, unsplit):
    """The stages hold the model's own parameters."""
    held = {weight for stage in stages for weight in stage.parameters()}
    pairs = zip(model.parameters(), unsplit.parameters(), strict=True)
    compared = [assert_close(ours.grad, theirs.grad) for ours, theirs in pairs if ours in held]
    assert len(compared) == len(held) > 0


@on_ranks(2)
def test_the_docs_example_with_a_split_spec():
    model, unsplit = twins_of(
        lambda: nn.Sequential(OrderedDict(layers=nn.Sequential(*(Block() for _ in range(6)))))
    )
    x, y = data(8)
    page = (Path(__file__).parents[2] / "docs" / "pytorch.md").read_text()
    names = {"model": model, "x": x, "rank": dist.get_rank(), "device": DEVICE, "loss_fn": mse}
    exec(page.split("```python\n")[1].split("```")[0], names)
    pipe, stage, schedule = names["pipe"], names["stage"], names["schedule"]
    assert isinstance(pipe, Pipe)
    assert_close(pipe(x[:4])[0], unsplit(x[:4]))
    output = schedule.step(x) if stage.is_first else schedule.step(target=y)
    mse(unsplit(x), y).backward()
    assert_equal_gradients([stage], model, unsplit)
    if stage.is_last:
        assert_close(output, unsplit(x))


class Skipping(nn.Module):
    """Four stages. Values skip them, a layer serves two, and the head is tied to the first."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.head = nn.Linear(WIDTH, WIDTH)
        self.head.weight = self.embed.weight

    def forward(self, x, extras, *, mask, power=1):
        embedded = self.embed(extras["offset"] + x)
        early = self.blocks[0](self.blocks[0](embedded))
        side = early.square().mean(1)
        pipe_split()
        middle = self.blocks[1](early)
        pipe_split()
        late = self.blocks[0](middle + embedded) * mask
        pipe_split()
        hidden = self.blocks[2](late + middle + embedded + x) ** power
        return self.head(hidden), side, hidden


def skipping_loss(outputs, target):
    logits, side, hidden = outputs
    return mse(logits, target) + side.mean() + hidden.mean() / 3


def trace_skipping(model, x):
    example, mask = first_microbatch(x, x > 0)
    return pipeline(model, (example, {"offset": example.cos()}), {"power": 2, "mask": mask})


def check_skipping(source):
    model, unsplit = twins_of(Skipping)
    stages = stages_for(source, trace_skipping(model, data(8)[0]))
    schedule = Schedule(source, stages, MICROBATCHES, skipping_loss)
    for seed in range(2):
        x, y = data(8, seed)
        inputs = {"mask": x > 0, "extras": {"offset": x.cos()}, "power": 2}
        outputs = (
            schedule.step(x, **inputs, target=y) if stages[0].is_first else schedule.step(target=y)
        )
        expected = unsplit(x, **inputs)
        skipping_loss(expected, y).backward()
        assert_equal_gradients(stages, model, unsplit)
    if stages[-1].is_last:
        for output, reference in zip(outputs, expected, strict=True):
            assert_close(output, reference)


@pytest.mark.parametrize("source", ["1f1b", "zb-h1"])
@on_ranks(4)
def test_skips_and_shared_weights_with_a_stage_on_each_rank(source):
    check_skipping(source)


@pytest.mark.parametrize("source", ["interleaved-zb", "zbv", "dualpipe-v"])
@on_ranks(2)
def test_skips_and_shared_weights_with_two_stages_on_each_rank(source):
    check_skipping(source)


class Crossed(nn.Module):
    """It uses its inputs, and makes its outputs, in another order than it lists them."""

    def __init__(self):
        super().__init__()
        self.first, self.second = Block(), Block()

    def forward(self, x, y):
        hidden = self.first(y) - x
        pipe_split()
        hidden = self.second(hidden)
        return hidden.tanh(), hidden


@on_ranks(2)
def test_inference_keeps_the_order_of_inputs_and_outputs():
    model, unsplit = twins_of(Crossed)
    x, y = data(8)
    (stage,) = stages_for("gpipe", Pipe.from_tracing(model, first_microbatch(x, y)))
    schedule = ScheduleGPipe(stage, MICROBATCHES)
    with torch.no_grad():
        outputs = schedule.step(x, y=y) if stage.is_first else schedule.step()
    if stage.is_last:
        assert_close(torch.stack(outputs), torch.stack(unsplit(x, y)))


@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
@on_ranks(4)
def test_build_stage_takes_a_wrapped_module(wrapper):
    mesh = mesh_2x2("dp")
    rank, share = mesh.get_local_rank("pp"), slice(mesh.get_local_rank("dp"), None, 2)
    model, unsplit = twins_of(Crossed)
    x, y = data(16)
    pipe = pipeline(model, first_microbatch(x[share], y[share]))
    traced = pipe.get_stage_module(rank)
    module = replicated(traced) if wrapper == "ddp" else sharded(traced)
    stage = build_stage(module, rank, pipe.info(), DEVICE, mesh.get_group("pp"))
    schedule = Schedule1F1B(stage, MICROBATCHES, lambda outputs, target: mse(outputs[0], target))
    schedule.step(*(x[share], y[share]) if stage.is_first else (), target=y[share])
    mse(unsplit(x, y)[0], y).backward()
    for name, weight in traced.named_parameters():
        assert_close(weight.grad, unsplit.get_parameter(name).grad)


@pytest.mark.parametrize(
    "change, words",
    [
        ("rows", r"'x' has a shape mismatch: traced with \[2, 8\], but given \[3, 8\]"),
        ("type", "'mask' has a dtype mismatch: traced with torch.bool, but given torch.float32"),
        ("constant", "'power' has a value mismatch: traced with 2, but given 3"),
        ("absent", r"traced with the inputs .*'power'.*, but"),
    ],
)
@on_ranks(1)
def test_inputs_that_the_trace_does_not_cover_are_refused(change, words):
    model, _ = twins_of(Skipping)
    pipe = trace_skipping(model, data(8)[0])
    stages = [pipe.build_stage(index, DEVICE) for index in range(4)]
    x, _ = data(12 if change == "rows" else 8)
    inputs = {
        "mask": (x > 0).float() if change == "type" else x > 0,
        **({} if change == "absent" else {"power": 3 if change == "constant" else 2}),
    }
    with pytest.raises((RuntimeError, TypeError), match=words):
        Schedule("looped-bfs", stages, MICROBATCHES).step(x, {"offset": x}, **inputs)


@on_ranks(1)
def test_what_could_untie_a_weight_is_refused():
    model, _ = twins_of(Skipping)
    stage = trace_skipping(model, data(8)[0]).build_stage(0, DEVICE)
    stage.submod.get_submodule("blocks.0@1.up").bias = nn.Parameter(torch.zeros(2 * WIDTH))
    with pytest.raises(ValueError, match="were one weight when the model was traced"):
        stage.checked_ties()

    foreign = pytorch.pipeline(Crossed(), tuple(torch.zeros(2, 2, WIDTH)))
    with pytest.raises(TypeError, match=r"must come from schedc\.pipelining\.pipeline"):
        build_stage(foreign.get_stage_module(0), 0, foreign.info(), DEVICE)
