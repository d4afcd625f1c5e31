"""Stages that compute their weights' gradients by themselves."""

import collections

import pytest
import torch
from meshes import mesh_2x2
from rank_pool import on_ranks
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from twins import WIDTH, Twins, data


class Product(torch.autograd.Function):
    """Its backward keeps the operands of the weight's gradient as they are, with no copy."""

    @staticmethod
    def forward(context, x, weight, queue):
        context.save_for_backward(x, weight)
        context.queue = queue
        return x @ weight

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        context.queue.append((x.detach(), gradient))
        return gradient @ weight.T, None, None


class Deferring(nn.Module):
    """Autograd gives the gradient of the bias, and a part of the weight's."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(WIDTH, WIDTH) / 4)
        self.bias = nn.Parameter(torch.randn(WIDTH))
        self.queue = None

    def forward(self, x):
        x = (x + self.bias + self.weight[0]).tanh()
        return x @ self.weight if self.queue is None else Product.apply(x, self.weight, self.queue)


def deferring_twins(source, microbatches, log, **options):
    twins = Twins(source, microbatches, make=lambda stage: Deferring(), **options)
    for stage in twins.stages:
        layer = getattr(stage.submod, "module", stage.submod)
        layer.queue = collections.deque()

        def build(layer=layer, index=stage.stage_index):
            x, gradient = layer.queue.pop()  # It is there only if the backward has run.
            log.append(f"{index}I")

            def run():
                log.append(f"{index}W")
                term = x.T @ gradient
                earlier = layer.weight.grad
                layer.weight.grad = term if earlier is None else earlier + term

            return run

        stage.dw_builder = build
    return twins


@pytest.mark.parametrize("source", ["1f1b", "zb-h2", "zbv", "dualpipe-v"])
@on_ranks(2)
def test_the_runner_is_the_w_of_its_microbatch(source):
    log = []
    twins = deferring_twins(source, 6, log)
    schedule = twins.schedule()
    for seed in range(4):  # The first steps are measured, and run some backwards in another form.
        log.clear()
        twins.step(schedule, *data(12, seed))
        twins.assert_equal_gradients()
    assert not schedule.unsplit_stages()

    row = schedule.pipeline_order[schedule.rank]
    actions = [part for cell in row for part in cell.sub_actions or [cell]]
    letters = {"F": "", "B": "IW", "I": "I", "W": "W"}
    assert log == [
        f"{action.stage_index}{letter}"
        for action in actions
        for letter in letters[str(action).strip("0123456789")]
    ]


@pytest.mark.parametrize("source", ["1f1b", "zb-h1"])
@on_ranks(4)
def test_ddp_averages_what_the_runner_adds_after_a_bucket_has_left(source):
    mesh = mesh_2x2("dp")

    def wrap(module):
        return DistributedDataParallel(
            module, process_group=mesh.get_group("dp"), bucket_cap_mb=1e-5
        )

    twins = deferring_twins(source, 2, [], wrap=wrap, group=mesh.get_group("pp"))
    schedule = twins.schedule()
    for seed in range(3):
        twins.step(schedule, *data(8, seed), share=slice(mesh.get_local_rank("dp"), None, 2))
        twins.assert_equal_gradients()


@on_ranks(1)
def test_a_builder_must_return_a_function():
    twins = Twins("1f1b", 1, dw_builder=lambda: None)
    with pytest.raises(TypeError, match="dw_builder must return a function, not a NoneType"):
        twins.finish_step(twins.schedule(), *data(2))
