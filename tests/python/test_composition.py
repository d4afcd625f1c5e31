"""The pipeline together with PyTorch's other ways of spreading and shrinking a model."""

import functools
import warnings

import pytest
import torch
from rank_pool import on_ranks
from torch import nn
from torch.distributed._composable.replicate_with_fsdp import replicate
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from twins import WIDTH, Block, Twins, assert_close, data, mse

SOURCES = ["1f1b", "interleaved-1f1b", "zb-h1", "zbv", "dualpipe-v"]


@functools.cache
def mesh_2x2(second):
    return init_device_mesh("cpu", (2, 2), mesh_dim_names=("pp", second))


def accumulate_on_replicas(source, wrap):
    mesh = mesh_2x2("dp")
    twins = Twins(source, 4, wrap=wrap, group=mesh.get_group("pp"))
    schedule = twins.schedule()
    share = slice(mesh.get_local_rank("dp"), None, 2)
    for seed in range(2):
        x, y = data(8, seed)
        twins.call(schedule.eval, x[share], y[share])
        twins.step(schedule, x, y, share=share)
    twins.assert_equal_gradients()
    return twins


@pytest.mark.parametrize("source", SOURCES)
@on_ranks(4)
def test_ddp(source):
    group = mesh_2x2("dp").get_group("dp")
    accumulate_on_replicas(
        source, lambda module: DistributedDataParallel(module, process_group=group)
    )


@on_ranks(4)
def test_ddp_accumulates_under_no_sync_and_refuses_a_static_graph():
    mesh = mesh_2x2("dp")
    wrap = functools.partial(DistributedDataParallel, process_group=mesh.get_group("dp"))
    twins = Twins("1f1b", 4, wrap=wrap, group=mesh.get_group("pp"))
    schedule = twins.schedule()
    share = slice(mesh.get_local_rank("dp"), None, 2)
    with twins.stages[0].submod.no_sync(), torch.profiler.profile() as profile:
        twins.step(schedule, *data(8, 0), share=share)
    assert not any("allreduce" in event.name for event in profile.events())
    twins.step(schedule, *data(8, 1), share=share)
    twins.assert_equal_gradients()

    wrap = functools.partial(wrap, static_graph=True)
    twins = Twins("1f1b", 4, wrap=wrap, group=mesh.get_group("pp"))
    with pytest.raises(NotImplementedError, match="static_graph"):
        twins.call(twins.schedule().step, *data(4))


def shard(module):
    fully_shard(module.up, mesh=mesh_2x2("dp")["dp"])
    return fully_shard(module, mesh=mesh_2x2("dp")["dp"])


@pytest.mark.parametrize("source", SOURCES)
@on_ranks(4)
def test_fsdp2(source):
    for stage in accumulate_on_replicas(source, shard).stages:
        assert all(isinstance(each, DTensor) for each in stage.submod.parameters())


@on_ranks(4)
def test_fsdp2_gathers_each_stage_once_a_step():
    twins = Twins("interleaved-1f1b", 8, wrap=shard, group=mesh_2x2("dp").get_group("pp"))
    schedule = twins.schedule()
    with torch.profiler.profile() as profile:
        twins.call(schedule.step, *data(8))
    sharded = [
        each
        for stage in twins.stages
        for each in stage.submod.modules()
        if isinstance(each, FSDPModule)
    ]
    assert sum(event.name == "c10d::_allgather_base_" for event in profile.events()) == len(sharded)


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return self.down(self.up(x).tanh())


@pytest.mark.parametrize(
    "placement", [None, Replicate(), Shard(1)], ids=["plain", "replicated", "sharded"]
)
@pytest.mark.parametrize("source", ["1f1b", "zbv"])
@on_ranks(4)
def test_tensor_parallelism(source, placement):
    mesh = mesh_2x2("tp")
    twins = Twins(source, 2, make=lambda stage: Mlp(), group=mesh.get_group("pp"))
    for stage in twins.stages:
        leaves_plain = placement is None or stage.is_last
        plan = {
            "up": ColwiseParallel(input_layouts=None if stage.is_first else placement),
            "down": RowwiseParallel(
                output_layouts=None if leaves_plain else placement, use_local_output=leaves_plain
            ),
        }
        parallelize_module(stage.submod, mesh["tp"], plan)
    twins.step(twins.schedule(), *data(4, 0, 6))
    twins.assert_equal_gradients()


@on_ranks(4)
def test_tensor_parallelism_beside_plain_parameters():
    mesh = mesh_2x2("tp")
    twins = Twins("1f1b", 2, group=mesh.get_group("pp"))
    plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
    parallelize_module(twins.stages[0].submod, mesh["tp"], plan)
    twins.step(twins.schedule(), *data(4))
    twins.assert_equal_gradients()


class Checkpointed(nn.Module):
    def __init__(self, inner, reentrant):
        super().__init__()
        self.inner, self.reentrant = inner, reentrant

    def forward(self, x):
        # The reentrant kind gives no gradients at all for an input that needs none.
        return checkpoint(self.inner, x, use_reentrant=self.reentrant and x.requires_grad)


def count_warnings_of_whole_backward(twins):
    schedule = twins.schedule()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for seed in range(2):
            twins.step(schedule, *data(4, seed))
    twins.assert_equal_gradients()
    return sum("cannot split its backward" in str(each.message) for each in caught)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("source", ["1f1b", "zbv"])
@on_ranks(2)
def test_activation_checkpointing(source, reentrant):
    twins = Twins(source, 4, wrap=lambda module: Checkpointed(module, reentrant))
    assert count_warnings_of_whole_backward(twins) == (reentrant and source == "zbv")


@pytest.mark.parametrize("source", ["1f1b", "zbv"])
@on_ranks(2)
def test_torch_compile(source):
    twins = Twins(source, 4, wrap=lambda module: torch.compile(module, backend="aot_eager"))
    assert count_warnings_of_whole_backward(twins) == (source == "zbv")


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return x * weight

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        for_weight = (gradient * x).sum(0)
        return gradient.mul_(weight), for_weight  # In place, as fused kernels do.


@on_ranks(2)
def test_a_custom_function_runs_its_backward_once():
    class Scaled(Block):
        def forward(self, x):
            return Scale.apply(super().forward(x), self.norm.weight)

    assert count_warnings_of_whole_backward(Twins("zbv", 4, make=lambda stage: Scaled())) == 1


@pytest.mark.parametrize("source", ["1f1b", "zbv"])
@on_ranks(2)
def test_autocast(source):
    twins = Twins(source, 2, make=lambda stage: Mlp(), dtype=torch.float)
    schedule = twins.schedule()
    x, y = data(4, dtype=torch.float)
    twins.call(schedule.eval, x, y)  # In float32 first: the types that travel then change.
    with torch.autocast("cpu", torch.bfloat16):
        twins.call(schedule.eval, x, y)  # Its casts of the weights, with no gradients, are cached.
        output = twins.call(schedule.step, x, y)
    for part, target in zip(x.chunk(2), y.chunk(2), strict=True):
        with torch.autocast("cpu", torch.bfloat16):
            expected = twins.forward_unsplit(part)
            loss = mse(expected, target) / 2
        loss.backward()
    twins.assert_equal_gradients(1e-6)
    if twins.is_last:
        assert output.dtype == torch.bfloat16
        assert_close(output[2:], expected, 0)


@on_ranks(2)
def test_selective_checkpointing():
    def wrap(module):
        contexts = functools.partial(
            create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default]
        )
        return checkpoint_wrapper(module, context_fn=contexts)

    assert count_warnings_of_whole_backward(Twins("zbv", 4, wrap=wrap)) == 1


@on_ranks(2)
def test_a_stage_may_decline_to_split():
    assert count_warnings_of_whole_backward(Twins("zbv", 4, split_backward=False)) == 1


@on_ranks(2)
def test_an_input_written_into_a_slice_of_a_weight():
    class Prefixed(Block):
        def forward(self, x):
            joined = self.norm.bias.expand(len(x), -1).clone()
            joined[:, 1:] += x[:, 1:]
            return super().forward(joined)

    assert count_warnings_of_whole_backward(Twins("zbv", 4, make=lambda stage: Prefixed())) == 1


@on_ranks(4)
def test_replicate_with_fsdp():
    mesh = mesh_2x2("dp")["dp"]
    accumulate_on_replicas("zbv", lambda module: replicate(module, mesh=mesh))
