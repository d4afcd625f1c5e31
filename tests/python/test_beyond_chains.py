"""Graphs, copies, slices, recomputation, offloading and real overlap, against the unsplit model."""

import copy
import random
import threading

import pytest
import schedc
import torch
import torch.distributed as dist
from rank_pool import DEVICE, on_ranks
from schedc.pipelining import PipelineStage, Schedule
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint
from twins import SETTINGS, WIDTH, Block, assert_close, data, mse

RECOMPUTES = "rank r { repeat microbatches { F } repeat microbatches { R I W } }"
OFFLOADS = "rank r { repeat microbatches { F O D } repeat microbatches { L I W } }"


def script(text, microbatches):
    return schedc.parse("version 2 " + text, dist.get_world_size(), microbatches)


class Model:
    """A module for each stage, and this rank's copies of those that `source` gives it."""

    def __init__(self, source, make=lambda stage: Block(), wrap=lambda module: module, **options):
        torch.manual_seed(0)
        self.unsplit = [make(stage).to(DEVICE, torch.double) for stage in range(source.stages)]
        self.stages = [
            PipelineStage(
                wrap(copy.deepcopy(self.unsplit[index])), index, source.stages, DEVICE, **options
            )
            for index in source.stages_of(dist.get_rank())
        ]
        self.source = source

    def schedule(self):
        return Schedule(self.source, self.stages, self.source.microbatches, mse)

    def chain(self, x):
        for module in self.unsplit:
            x = module(x)
        return x

    def assert_equal_gradients(self):
        for stage in self.stages:
            truth = self.unsplit[stage.stage_index].parameters()
            for actual, expected in zip(stage.submod.parameters(), truth, strict=True):
                assert_close(actual.grad, expected.grad)


class Fuse(Block):
    def forward(self, first, second):
        return super().forward(first + 2 * second.sin())


@on_ranks(3)
def test_two_encoders_feed_one_stage():
    source = script("edge 0 -> 2 edge 1 -> 2 rank r { F F B B }", 2)
    model = Model(source, lambda stage: Fuse() if stage == 2 else Block())
    (image, sound), (y, _) = data(4), data(4, seed=1)
    losses = []
    output = model.schedule().step(
        *[[image], [sound], []][dist.get_rank()], target=y, losses=losses
    )

    vision, audio, text = model.unsplit
    expected = text(vision(image), audio(sound))
    mse(expected, y).backward()
    model.assert_equal_gradients()
    if dist.get_rank() == 2:
        assert_close(output, expected)
        assert len(losses) == 2


@on_ranks(2)
def test_a_tensor_skips_a_stage_and_two_losses_add():
    source = script(
        """stage 0 on 0 stage 1 on 0 stage 2 on 1 stage 3 on 1
           edge 0 -> 1 edge 1 -> 2 edge 0 -> 2 edge 1 -> 3
           rank r { repeat 2 { F(0) F(1) B(1) B(0) } }""",
        2,
    )
    model = Model(source, lambda stage: Fuse() if stage == 2 else Block())
    if dist.get_rank() == 1:
        model.stages[1].loss_fn = nn.functional.l1_loss
    x, y = data(4)
    losses = []
    outputs = model.schedule().step(x, target=y, losses=losses)

    first = model.unsplit[0](x)
    second = model.unsplit[1](first)
    heads = model.unsplit[2](first, second), model.unsplit[3](second)
    loss = mse(heads[0], y) + nn.functional.l1_loss(heads[1], y)
    loss.backward()
    model.assert_equal_gradients()
    if dist.get_rank() == 1:
        assert_close(torch.stack(outputs), torch.stack(heads))
        assert_close(torch.stack(losses).mean(), loss)


@pytest.mark.parametrize("name", ["dualpipe", "chimera"])
@on_ranks(2)
def test_copies_stay_identical_under_adam(name):
    model = Model(schedc.check(name, 2, 4))
    schedule = model.schedule()
    own = [each for stage in model.stages for each in stage.parameters()]
    unsplit = [each for module in model.unsplit for each in module.parameters()]
    optimizers = [torch.optim.Adam(each, lr=0.01) for each in (own, unsplit)]
    for seed in range(0, 4, 2):
        for x, y in (data(8, seed), data(8, seed + 1)):
            output = schedule.step(x, target=y)
            mse(model.chain(x), y).backward()
        # Rank 1 ends the way down, which the first half of the batch takes.
        assert_close(output, model.chain(x).chunk(2)[1 - dist.get_rank()])
        model.assert_equal_gradients()
        assert_close(schedule.clip_grad_norm_(0.1), nn.utils.clip_grad_norm_(unsplit, 0.1))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        mine = nn.utils.parameters_to_vector(own).detach()
        theirs = mine.clone()
        dist.broadcast(theirs, 0)
        assert torch.equal(mine, theirs)


@on_ranks(2)
def test_a_copy_whose_parameters_are_unknown_is_refused():
    stages = [PipelineStage(torch.sin, index, 2, DEVICE) for index in range(2)]
    with pytest.raises(TypeError, match=r"stage 0 has copies, so it must be an nn\.Module"):
        Schedule("chimera", stages, 2, mse).step(*data(2)[:1])


@pytest.mark.parametrize("scales", [True, False])
@pytest.mark.parametrize("stray", ["of the loss", "replaced"])
@on_ranks(2)
def test_a_weight_that_copies_would_not_sum_is_refused(stray, scales):
    model = Model(schedc.check("chimera", 2, 2))
    gain = torch.ones((), device=DEVICE)
    schedule = Schedule(
        model.source, model.stages, 2, lambda out, y: mse(gain * out, y), scale_grads=scales
    )
    x, y = data(2)
    schedule.step(x.requires_grad_(), target=y)
    if stray == "replaced":
        model.stages[0].submod.norm = nn.LayerNorm(WIDTH).to(DEVICE, torch.double)
    else:
        gain = nn.Parameter(gain)
    with pytest.raises(ValueError, match="was no stage's parameter at the first step"):
        schedule.step(x, target=y)


@on_ranks(2)
def test_a_loss_on_a_stage_with_an_edge_out_is_refused():
    model = Model(schedc.check("zbv", 2, 2), loss_fn=mse)
    with pytest.raises(ValueError, match="has a loss_fn, but only a stage with no edge out can"):
        model.schedule()


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.block = Block()

    def forward(self, x, carried=None):
        carried = {} if carried is None else carried
        queries, keys, values = self.project(x).chunk(3, dim=-1)
        if carried:
            keys = torch.cat([carried["keys"], keys], dim=1)
            values = torch.cat([carried["values"], values], dim=1)
        carried.update(keys=keys, values=values)
        visible = torch.ones(x.size(1), keys.size(1), dtype=torch.bool, device=x.device)
        visible = visible.tril(keys.size(1) - x.size(1))
        return self.block(
            x + nn.functional.scaled_dot_product_attention(queries, keys, values, visible)
        )


@pytest.mark.parametrize("text", [None, RECOMPUTES, OFFLOADS])
@on_ranks(2)
def test_slices_of_a_causal_transformer(text):
    library = schedc.check("seq-1f1b", 2, 6, params={"slices": 3})
    model = Model(
        script("slices 3 " + text, 6) if text else library, lambda _: Attention(), sliced=True
    )
    x, y = data(2, 0, 9)
    schedule = model.schedule()
    output = schedule.step(x, target=y)
    mse(model.chain(x), y).backward()
    model.assert_equal_gradients()
    evaluated = schedule.eval(x)
    if dist.get_rank() == 1:
        assert_close(output, model.chain(x))
        assert_close(evaluated, output)
    with pytest.raises(ValueError, match="cannot cut a sequence of 8 into 3 equal slices"):
        schedule.step(x[:, :8], target=y[:, :8])


@on_ranks(2)
def test_slices_carry_through_fsdp():
    alone = init_device_mesh(DEVICE, (2, 1), mesh_dim_names=("pp", "dp"))["dp"]
    model = Model(
        schedc.check("seq-1f1b", 2, 3, params={"slices": 3}),
        lambda _: Attention(),
        lambda module: fully_shard(module, mesh=alone),
        sliced=True,
    )
    x, y = data(2, 0, 9)
    model.schedule().step(x, target=y)
    mse(model.chain(x), y).backward()
    model.assert_equal_gradients()


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda layer, x, carried: layer(layer(x, carried), carried), "names of its own"),
        (lambda *call: checkpoint(*call, use_reentrant=False), "after its forward"),
        (lambda layer, x, carried: carried.update(seen=3), "carries a int under 'seen'"),
    ],
    ids=["shared names", "checkpoint", "number"],
)
def test_a_misuse_of_carried_is_refused(forward, reason):
    layer = Attention().to(DEVICE, torch.double)
    stage = PipelineStage(lambda x, carried: forward(layer, x, carried), 0, 1, DEVICE, sliced=True)
    x, y = data(1, 0, 4)
    with pytest.raises((RuntimeError, TypeError, ValueError), match=reason):
        Schedule("seq-1f1b", stage, 2, mse).step(x, target=y)


@pytest.mark.parametrize("setting", ["plain", *SETTINGS])
@pytest.mark.parametrize("text", [RECOMPUTES, OFFLOADS])
@on_ranks(2)
def test_recipes_compose_with_checkpoints_and_the_compiler(text, setting):
    model = Model(script(text, 2), wrap=SETTINGS.get(setting, lambda module: module))
    x, y = data(4)
    model.schedule().step(x, target=y)
    mse(model.chain(x), y).backward()
    model.assert_equal_gradients()


class Stateful(Block):
    def __init__(self):
        super().__init__()
        self.statistics = nn.BatchNorm1d(WIDTH, affine=False)
        self.up = nn.utils.parametrizations.spectral_norm(self.up)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls = self.calls + 1
        y = nn.functional.dropout(super().forward(self.statistics(x)))
        return y * self.calls * random.uniform(1, 2)


@on_ranks(2)
def test_recomputation_replays_random_numbers_and_updates_no_buffer_twice():
    results = []
    for text in (RECOMPUTES.replace("R ", ""), RECOMPUTES):
        model = Model(script(text, 3), lambda _: Stateful())
        random.seed(1)
        x, y = data(12)
        losses = []
        model.schedule().step(x, target=y, losses=losses)
        module = model.stages[0].submod
        next_draws = torch.rand(1, device=DEVICE), torch.tensor(random.random())
        results.append(
            [*(each.grad for each in module.parameters()), *module.buffers(), *losses, *next_draws]
        )
    for plain, recomputed in zip(*results, strict=True):
        assert_close(recomputed, plain)


class CountingLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, output, target):
        return mse(output, target) * self.calls.add_(1).item()


@on_ranks(1)
def test_recomputation_updates_no_buffer_of_the_loss_twice():
    model, loss = Model(script(RECOMPUTES, 3)), CountingLoss()
    x, y = data(3)
    Schedule(model.source, model.stages, 3, loss).step(x, target=y)
    assert loss.calls == 3


def test_other_outputs_behind_an_equal_loss_are_refused():
    block, shifts = Block().to(DEVICE, torch.double), iter(range(2))
    stage = PipelineStage(lambda x: block(x).roll(next(shifts), 1), 0, 1, DEVICE)
    schedule = Schedule(
        schedc.parse("version 2 " + RECOMPUTES, 1, 1), stage, 1, lambda y, _: y.sum()
    )
    with pytest.raises(schedc.Error, match="other values when it was recomputed"):
        schedule.step(data(2)[0])
        schedule.synchronize()


@on_ranks(1)
def test_a_recomputed_stage_that_writes_to_the_batch_is_refused():
    stage = PipelineStage(
        nn.Sequential(nn.ReLU(inplace=True), Block()).to(DEVICE, torch.double),
        0,
        1,
        DEVICE,
        group=dist.new_group(),
    )
    x, y = data(2)
    with pytest.raises(schedc.Error, match="has been changed in place"):
        Schedule(script(RECOMPUTES, 1), stage, 1, mse).step(x, target=y)


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1 << 16))

    def forward(self, x):
        return x + (x.sum() * self.gain).tanh().sin().mean()


@on_ranks(1)
def test_what_a_recipe_saves_shows_in_the_peak():
    from schedc._runtime import peak_memory_of

    def peak_under(text):
        schedule = Model(script(text, 8), lambda _: Wide()).schedule()
        x, y = data(8)
        schedule.step(
            x, target=y
        )  # It fills the pool of host memory, which on the CPU would count.
        return peak_memory_of(
            torch.empty(0, device=DEVICE).device, lambda: schedule.step(x, target=y)
        )

    plain = peak_under(RECOMPUTES.replace("R ", ""))
    assert max(peak_under(RECOMPUTES), peak_under(OFFLOADS)) < 0.6 * plain


@on_ranks(2)
def test_a_stage_runs_a_backward_beside_its_forward():
    model = Model(schedc.check("dualpipe", 2, 8))
    offers = []

    def overlap_for(module):
        def overlap(backward, x):
            offers.append(backward)
            beside = threading.Thread(target=backward)
            beside.start()
            output = module(x)
            beside.join()
            return output

        return overlap

    for stage in model.stages:
        stage.overlap = overlap_for(stage.submod)
    x, y = data(8)
    model.schedule().step(x, target=y)
    offers[0]()  # One that is kept does nothing more.
    mse(model.chain(x), y).backward()
    model.assert_equal_gradients()
    assert len(offers) == 5


def test_figures_and_rows_of_version_2():
    schedule = schedc.parse("version 2 " + OFFLOADS, 1, 2, costs={"memory_scale": [[1, 3]]})
    assert schedule.simulate().peak_host_memory == [4]
    assert schedule.compile("rows").startswith("0F0,0O0,0D0,0F1,")
    assert schedc.check("dualpipe", 4, 8).stages_of(1) == [1, 2]
