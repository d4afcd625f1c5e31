"""`split` on losses of the user's own: each is weighed exactly, or refused."""

import functools

import pytest
import schedc
import torch
import torch.distributed as dist
from nets import Net, batch_of, chain, exact_pair
from rank_pool import DEVICE, on_ranks
from schedc.pipelining import split
from torch import nn
from torch.nn import functional
from twins import WIDTH, Block, mse


def summed(output, target):
    return mse(output, target, reduction="sum")


def masked(output, target):
    mask = target > 0
    return ((output - target).square() * mask).sum() / mask.sum()


def selected(output, target):
    return (output - target)[target > 0].square().mean() + 0.1 * output.abs().mean()


def along_a_dimension(output, target):
    return (output - target)[target > 0].square().mean(dim=0)


def distilled(output, target):
    tokens = target.unflatten(1, (-1, 2))
    mask = tokens[..., 0] > 0
    student = output.view_as(tokens)[mask].log_softmax(-1)
    return functional.kl_div(student, tokens[mask].softmax(-1), reduction="batchmean")


def pooled(output, target):
    """With one row, its first divisor is one number, and yet no count of the batch's."""
    weights = target.abs()
    return masked(output / weights.sum(1, keepdim=True), target)


@pytest.mark.parametrize(
    "loss_fn", [mse, summed, masked, selected, along_a_dimension, distilled, pooled]
)
@on_ranks(2)
def test_a_sequential_with_any_reduction(loss_fn):
    pair = exact_pair(chain(), loss_fn)
    pair.step(batch_of(rows=10))
    pair.step(batch_of(rows=5))


@pytest.mark.parametrize("empty_rows", [2, 8])
@on_ranks(2)
def test_a_clamped_count_adds_nothing_for_a_microbatch_with_no_targets(empty_rows):
    def clamped(output, target):
        mask = target > 0
        return ((output - target).square() * mask).sum() / mask.sum().clamp(min=1).double()

    batch = batch_of()
    batch["target"][:empty_rows] = -1
    exact_pair(chain(), clamped).step(batch)


def through_blocks(net, x):
    for block in net.blocks:
        x = block(x)
    return x


class Tempered(nn.Linear):
    def forward(self, x):
        return super().forward(x) / 2


@on_ranks(2)
def test_the_head_may_divide_too():
    model = Net(lambda net, x: net.head(through_blocks(net, x)))
    model.head = Tempered(WIDTH, WIDTH).to(DEVICE, torch.double)
    exact_pair(model, masked).step(batch_of())


@on_ranks(2)
def test_a_loss_may_read_a_weight_through_the_model():
    def loss_fn(result, target):
        hidden, net = result
        return masked(hidden @ net.head.weight, target)

    model = Net(lambda net, x: (through_blocks(net, x), net))
    exact_pair(model, loss_fn, cut=[2, 2]).step(batch_of())


@on_ranks(2)
def test_a_weight_that_the_model_does_not_hand_over_is_refused():
    def loss_fn(output, target, weight):
        return mse(output @ weight, target)

    model = Net(through_blocks)
    foreign = nn.Parameter(model.head.weight.detach().clone())
    for weight, message in [(model.head.weight, "head.weight"), (foreign, "no part of the model")]:
        with pytest.raises(schedc.Error, match=f"cannot cut this model: .*{message}"):
            split(model, batch_of(), 4, loss_fn=functools.partial(loss_fn, weight=weight))
        assert weight.grad is None


@on_ranks(2)
def test_a_teacher_may_stay_outside_the_model():
    teacher = chain(Block())

    def loss_fn(output, target):
        with torch.no_grad():
            taught = teacher(target)
        return mse(output, taught)

    exact_pair(chain(), loss_fn).step(batch_of())


class Carrying(Block):
    def forward(self, both):
        return super().forward(both[0]), both[1]


@on_ranks(2)
def test_a_count_that_has_passed_through_the_layers_is_refused():
    model = chain(*(Carrying() for _ in range(4)))
    x, y = batch_of().values()
    with pytest.raises(schedc.Error, match="Take the mask from the batch"):
        split(model, {"input": (x, y)}, 4, loss_fn=lambda both, _: masked(*both))


@on_ranks(2)
def test_a_mean_over_tokens_before_the_last_layer_is_refused():
    def supervised(loss_fn, net, x):
        total, target = 0, x
        for block in net.blocks:
            x = block(x)
            total = total + loss_fn(net.head(x), target)
        return total

    options = {"loss_fn": lambda loss, _: loss}
    exact_pair(Net(functools.partial(supervised, mse)), **options).step(batch_of(rows=9))
    with pytest.raises(schedc.Error, match="before its last layer"):
        split(Net(functools.partial(supervised, masked)), batch_of(), 4, **options)


@on_ranks(2)
def test_a_loss_that_takes_other_means_than_on_the_example_raises():
    def loss_fn(output, target):
        return masked(output / 2 if len(output) > 4 else output, target)

    pipeline = split(chain(), batch_of(), 4, dist.new_group(), loss_fn=loss_fn)
    with pytest.raises(RuntimeError, match="another number of means"):
        pipeline.step(**batch_of(rows=20))
        pipeline.schedule.synchronize()
