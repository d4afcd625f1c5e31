"""The gradients are the unsplit model's, or the step raises an error that says why not."""

import copy
import dataclasses

import pytest
import schedc
import torch
import torch.distributed as dist
from rank_pool import on_ranks
from schedc.pipelining import PipelineStage, Schedule
from torch import nn
from torch.utils.checkpoint import checkpoint
from twins import WIDTH, Block, Twins, assert_close, data, mse

WHOLE_AND_SPLIT = ["interleaved-1f1b", "zbv"]


def on_one_rank(source, modules, microbatches, loss_fn=mse):
    stages = [PipelineStage(each, at, len(modules), "cpu") for at, each in enumerate(modules)]
    return Schedule(source, stages, microbatches, loss_fn)


def assert_same_gradients(modules, twins, tolerance=1e-10):
    pairs = zip(nn.ModuleList(modules).parameters(), nn.ModuleList(twins).parameters(), strict=True)
    for actual, expected in pairs:
        assert_close(actual.grad, expected.grad, tolerance)


@pytest.mark.parametrize("source", WHOLE_AND_SPLIT)
def test_a_loss_may_run_its_own_backward(source):
    def loss_fn(output, target):
        (loss := mse(output, target)).backward()
        return loss.detach()

    modules = [Block().double(), Block().double()]
    twins = copy.deepcopy(modules)
    x, y = data(4)
    on_one_rank(source, modules, 2, loss_fn).step(x, target=y)
    loss_fn(twins[1](twins[0](x)), y)
    assert_same_gradients(modules, twins)


@pytest.mark.parametrize("has_side_loss", [False, True])
def test_a_loss_with_no_gradient_is_an_error(has_side_loss):
    class Last(Block):
        def forward(self, x):
            if has_side_loss:
                x.sum().backward(retain_graph=True)
            return super().forward(x)

    schedule = on_one_rank("zbv", [Block().double(), Last().double()], 2, lambda x, _: x.sum().data)
    with pytest.raises(schedc.Error, match=r"the loss of stage 1 has no gradient.*evaluate"):
        schedule.step(data(4)[0])


def test_a_gradient_that_comes_after_the_inputs_has_left_is_an_error():
    class Remembers(Block):
        previous = 0

        def forward(self, x):
            output, self.previous = super().forward(x + self.previous), x
            return output

    schedule = on_one_rank("interleaved-1f1b", [Block().double(), Remembers().double()], 2)
    x, y = data(4)
    with pytest.raises(schedc.Error, match="reached an input of stage 1 after"):
        schedule.step(x, target=y)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_write_to_one_of_two_aliased_outputs_is_an_error(mode):
    class Twice(Block):
        def forward(self, x):
            return (super().forward(x),) * 2

    class Doubles(Block):
        def forward(self, hidden, residual):
            return hidden.mul_(2) + residual

    schedule = on_one_rank("zbv", [Twice().double(), Doubles().double()], 2)
    with pytest.raises(schedc.Error, match="stage 1 changed its input 0 in place"), mode():
        schedule.eval(data(4)[0])


def test_a_write_to_a_slice_that_overlaps_no_other_is_fine():
    class Halves(Block):
        def forward(self, x):
            hidden = super().forward(x)
            return hidden[:, :4], hidden[:, 4:]

    class Joins(Block):
        def forward(self, left, right):
            return super().forward(torch.cat([left.mul_(2), right], 1))

    modules = [Halves().double(), Joins().double()]
    twins = copy.deepcopy(modules)
    x, y = data(4)
    on_one_rank("zbv", modules, 2).step(x, target=y)
    mse(twins[1](*twins[0](x)), y).backward()
    assert_same_gradients(modules, twins)


def test_the_first_stage_may_change_its_microbatch_in_place():
    modules = [nn.Sequential(nn.ReLU(inplace=True), Block()).double()]
    twins = copy.deepcopy(modules)
    x, y = data(4)
    on_one_rank("gpipe", modules, 2).step(x.clone(), target=y)
    mse(twins[0](x.clone()), y).backward()
    assert_same_gradients(modules, twins)


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize("source", WHOLE_AND_SPLIT)
def test_autocast_covers_the_forwards_alone(source, reentrant):
    class Routed(Block):
        def body(self, x):
            hidden = self.up(x)
            with torch.autocast("cpu", enabled=False):
                return self.down(hidden.float())

        def forward(self, x):
            if reentrant is None or not x.requires_grad:
                return self.body(x)
            return checkpoint(self.body, x, use_reentrant=reentrant)

    modules = [Routed(), Routed()]
    twins = copy.deepcopy(modules)
    x, y = data(4, dtype=torch.float)
    with torch.autocast("cpu", torch.bfloat16):
        on_one_rank(source, modules, 2).step(x, target=y)
    for part, target in zip(x.chunk(2), y.chunk(2), strict=True):
        with torch.autocast("cpu", torch.bfloat16):
            loss = mse(twins[1](twins[0](part)), target) / 2
        loss.backward()
    assert_same_gradients(modules, twins, 1e-6)


@pytest.mark.parametrize("each", [1000, 30000])
def test_scale_grads_cannot_overflow_float16(each):
    module = nn.Linear(1, 1, bias=False).half()
    nn.init.ones_(module.weight)
    gain = torch.ones((), dtype=torch.half, requires_grad=True)
    schedule = on_one_rank("1f1b", [module], 64, lambda output, _: (output * gain).sum() * each)
    for steps in (1, 2):
        schedule.step(torch.ones(64, 1).half())
        assert module.weight.grad.item() == gain.grad.item() == steps * each


@pytest.mark.parametrize("how", ["plain", "checkpointed", "by its own backward"])
@pytest.mark.parametrize("source", ["looped-bfs", "interleaved-zb"])
def test_scale_grads_treats_every_leaf_alike(how, source):
    def gradients(train):
        torch.manual_seed(0)
        model, head = nn.Sequential(Block(), Block()).double(), nn.Linear(WIDTH, WIDTH).double()
        x, y = (each.clone().requires_grad_() for each in data(6))

        def loss_fn(output, target):
            if how == "checkpointed":
                return mse(checkpoint(head, output, use_reentrant=True), target)
            if how == "plain":
                return mse(head(output), target)
            cut = output.detach().requires_grad_()
            mse(head(cut), target).backward()
            return (output * cut.grad).sum()

        for _ in range(2):
            train(model, loss_fn, x, y)
        return [each.grad for each in (x, y, head.weight, *model.parameters())]

    actual = gradients(lambda m, loss, x, y: on_one_rank(source, m, 3, loss).step(x, target=y))
    expected = gradients(lambda model, loss_fn, x, y: loss_fn(model(x), y).backward())
    for one, other in zip(actual, expected, strict=True):
        assert_close(one, other)


def test_scale_grads_covers_a_gradient_that_is_written_by_hand():
    class Fused(nn.Linear):
        def forward(self, x):
            self.bias.grad = torch.ones_like(self.bias) + (
                0 if self.bias.grad is None else self.bias.grad
            )
            return x @ self.weight

    module = Fused(WIDTH, WIDTH).double()
    x, y = data(4)
    on_one_rank("1f1b", [module], 4).step(x, target=y)
    assert module.bias.grad.eq(1).all()


def test_outputs_that_cannot_be_joined_are_listed():
    @dataclasses.dataclass(frozen=True)
    class Output:
        logits: torch.Tensor
        pooled: torch.Tensor
        extras: dict
        name: str = "mine"

    class Last(Block):
        def forward(self, x):
            logits = super().forward(x)
            return Output(logits, logits.mean(1), {"long": logits} if x.shape[1] > 2 else {})

    module = Last().double()
    xs = [data(1, 0, length)[0] for length in (2, 3)]
    schedule = on_one_rank("1f1b", [module], 2, lambda output, _: output.logits.sum())
    merged = schedule.step(arg_mbs=[(x,) for x in xs])
    assert [each.shape[1] for each in merged.logits] == [2, 3]
    assert_close(merged.pooled, torch.cat([module(x).pooled for x in xs]))
    assert [list(each) for each in merged.extras] == [[], ["long"]]
    assert merged.name == "mine"
    assert not merged.pooled.requires_grad


def tied_twins(name_on_rank=lambda rank: "up", **options):
    twins = Twins("1f1b", 2, group=dist.new_group(), **options)
    (stage,) = twins.stages
    stage.tied = {name_on_rank(dist.get_rank()): stage.submod.up.weight}
    return twins, stage


@on_ranks(2)
def test_a_tie_that_joins_nothing_is_an_error():
    twins, _ = tied_twins(["embedding", "embeddings"].__getitem__)
    with pytest.raises(schedc.Error, match=r"'embeddings?' of stage . joins nothing"):
        twins.call(twins.schedule().step, *data(2))


@pytest.mark.parametrize("change", ["replaced", "renamed", "updated"])
@on_ranks(2)
def test_a_tie_that_comes_apart_on_one_rank_ends_both(change):
    twins, stage = tied_twins()
    schedule = twins.schedule(timeout=60)
    twins.call(schedule.step, *data(2))
    if twins.is_last and change == "updated":
        torch.optim.SGD(stage.submod.parameters()).step()
    elif twins.is_last:
        stage.submod.load_state_dict(copy.deepcopy(stage.submod.state_dict()), assign=True)
        if change == "renamed":
            stage.tied = {"up": stage.submod.up.weight}
    with pytest.raises((ValueError, schedc.Error), match=r"the tied weight 'up' .*stage"):
        twins.call(schedule.step, *data(2))


@on_ranks(2)
def test_a_sparse_embedding_may_be_tied_to_a_head():
    torch.manual_seed(0)
    table, head = nn.Embedding(4, 4, sparse=True).double(), nn.Linear(4, 4, bias=False).double()
    head.weight = table.weight
    own = copy.deepcopy([table, head][rank := dist.get_rank()])
    schedule = Schedule("1f1b", PipelineStage(own, rank, 2, "cpu", tied={"t": own.weight}), 2, mse)
    tokens, target = torch.arange(4), torch.ones(4, 4).double()
    for _ in range(2):
        schedule.step(target=target) if rank else schedule.step(tokens)
        mse(head(table(tokens)), target).backward()
    assert_close(own.weight.grad, table.weight.grad)


@on_ranks(2)
def test_forgetting_shapes_on_one_rank_is_an_error():
    twins = Twins("1f1b", 2, group=dist.new_group())
    schedule = twins.schedule()
    twins.call(schedule.step, *data(2))
    if twins.is_last:
        schedule.forget_shapes()
    with pytest.raises(schedc.Error, match="all ranks must make the same calls"):
        twins.call(schedule.step, *data(2))
