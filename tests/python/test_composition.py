"""The pipeline together with PyTorch's other ways of spreading and shrinking a model."""

import functools
from unittest import mock

import pytest
import torch
from meshes import mesh_2x2, replicated, sharded
from rank_pool import DEVICE, on_ranks
from torch import nn
from torch.distributed._composable.replicate_with_fsdp import replicate
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from twins import SETTINGS, WIDTH, Block, Twins, assert_close, data, mse

SOURCES = ["1f1b", "interleaved-1f1b", "zb-h1", "zbv", "dualpipe-v"]


def host_profile():
    """Without the GPU's events, which repeat the names of the calls."""
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])


def accumulate_on_replicas(source, wrap, **options):
    mesh = mesh_2x2("dp")
    twins = Twins(source, 4, wrap=wrap, group=mesh.get_group("pp"), **options)
    schedule = twins.schedule()
    share = slice(mesh.get_local_rank("dp"), None, 2)
    for seed in range(2):
        x, y = data(8, seed, 3)
        twins.call(schedule.eval, x[share], y[share])
        twins.step(schedule, x, y, share=share)
    twins.assert_equal_gradients()
    assert not schedule.unsplit_stages()
    return twins


@pytest.mark.parametrize("source", SOURCES)
@on_ranks(4)
def test_ddp(source):
    accumulate_on_replicas(source, replicated)


@on_ranks(4)
def test_ddp_accumulates_under_no_sync_and_refuses_a_static_graph():
    mesh = mesh_2x2("dp")
    wrap = functools.partial(DistributedDataParallel, process_group=mesh.get_group("dp"))
    twins = Twins("1f1b", 4, wrap=wrap, group=mesh.get_group("pp"))
    schedule = twins.schedule()
    share = slice(mesh.get_local_rank("dp"), None, 2)
    with twins.stages[0].submod.no_sync(), host_profile() as profile:
        twins.step(schedule, *data(8, 0), share=share)
    assert not any("allreduce" in event.name for event in profile.events())
    twins.step(schedule, *data(8, 1), share=share)
    twins.assert_equal_gradients()

    wrap = functools.partial(wrap, static_graph=True)
    twins = Twins("1f1b", 4, wrap=wrap, group=mesh.get_group("pp"))
    with pytest.raises(NotImplementedError, match="static_graph"):
        twins.call(twins.schedule().step, *data(4))


def ddp_twins(**options):
    mesh = mesh_2x2("dp")
    wrap = functools.partial(DistributedDataParallel, process_group=mesh.get_group("dp"), **options)
    return Twins("1f1b", 2, wrap=wrap, group=mesh.get_group("pp"))


@pytest.mark.parametrize(
    "options",
    [{}, {"gradient_as_bucket_view": True}, {"find_unused_parameters": True}],
    ids=["plain", "bucket_view", "find_unused"],
)
@on_ranks(4)
def test_ddp_reduces_in_buckets_within_the_last_backward_in_its_own_memory(options):
    twins = ddp_twins(bucket_cap_mb=1e-4, **options)
    module = twins.stages[0].submod
    schedule = twins.schedule()
    share = slice(mesh_2x2("dp").get_local_rank("dp"), None, 2)
    twins.step(schedule, *data(4), share=share)
    module.zero_grad()
    for each in twins.unsplit:
        each.zero_grad()

    x, y = data(4, 1)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        twins.call(schedule.step, x[share], y[share])
    mse(twins.forward_unsplit(x), y).backward()
    twins.assert_equal_gradients()

    def starts_of(word):
        return [event.time_range.start for event in profile.events() if word in event.name]

    assert len(starts_of("c10d::allreduce_")) > 2
    assert min(starts_of("c10d::allreduce_")) < max(starts_of("AddmmBackward"))
    gradient_bytes = sum(each.nbytes for each in module.parameters())
    for event in profile.events():
        assert event.cpu_memory_usage + event.device_memory_usage != gradient_bytes
    storages = {each.grad.untyped_storage().data_ptr() for each in module.parameters()}
    assert len(storages) == len(module.reducer._get_zeros_like_grad_buckets())


@on_ranks(4)
def test_ddp_leaves_a_gradient_that_the_trainer_has_kept():
    twins = ddp_twins()
    module = twins.stages[0].submod
    schedule = twins.schedule()
    twins.call(schedule.step, *data(4))
    kept = [each.grad.detach() for each in module.parameters()]
    copies = [each.clone() for each in kept]
    module.zero_grad()
    twins.step(schedule, *data(4, 1))
    twins.assert_equal_gradients()
    assert all(map(torch.equal, kept, copies))


@pytest.mark.parametrize("source", ["1f1b", "zbv"])
@on_ranks(4)
def test_ddp_with_a_weight_that_two_reentrant_checkpoints_use(source):
    group = mesh_2x2("dp").get_group("dp")

    def make(stage):
        shared = SETTINGS["reentrant"](Block())
        return nn.Sequential(nn.Linear(WIDTH, WIDTH), shared, shared)

    wrap = functools.partial(DistributedDataParallel, process_group=group, bucket_cap_mb=1e-4)
    accumulate_on_replicas(source, wrap, make=make)


@on_ranks(4)
def test_ddp_with_a_weight_that_an_earlier_stage_borrows():
    group = mesh_2x2("dp").get_group("dp")
    wrap = functools.partial(DistributedDataParallel, process_group=group)
    twins = Twins("interleaved-1f1b", 2, wrap=wrap, group=mesh_2x2("dp").get_group("pp"))

    def lend(lender, borrower):
        borrower.register_forward_hook(lambda _module, _inputs, out: out * lender.down.bias)

    lend(*(stage.submod.module for stage in reversed(twins.stages)))
    for rank in range(2):
        lend(twins.unsplit[rank + 2], twins.unsplit[rank])
    share = slice(mesh_2x2("dp").get_local_rank("dp"), None, 2)
    twins.step(twins.schedule(), *data(4), share=share)
    twins.assert_equal_gradients()


def shard(module):
    sharded(module.up)
    return sharded(module)


@pytest.mark.parametrize("source", SOURCES)
@on_ranks(4)
def test_fsdp2(source):
    for stage in accumulate_on_replicas(source, shard).stages:
        assert all(isinstance(each, DTensor) for each in stage.submod.parameters())


@on_ranks(4)
def test_fsdp2_gathers_each_stage_once_a_step():
    twins = Twins("interleaved-1f1b", 8, wrap=shard, group=mesh_2x2("dp").get_group("pp"))
    schedule = twins.schedule()
    with host_profile() as profile:
        twins.call(schedule.step, *data(8))
    wrappers = [
        each
        for stage in twins.stages
        for each in stage.submod.modules()
        if isinstance(each, FSDPModule)
    ]
    assert sum(event.name == "c10d::_allgather_base_" for event in profile.events()) == len(
        wrappers
    )


@pytest.mark.parametrize(
    ("gathered_stages", "expected"), [(1, "gwF gwF"), (2, "ggwF wF"), (3, "ggwF wF")]
)
@on_ranks(4)
def test_fsdp2_awaits_a_gather_at_its_first_use(gathered_stages, expected):
    twins = Twins("looped-bfs", 1, wrap=sharded, group=mesh_2x2("dp").get_group("pp"))
    schedule = twins.schedule(gathered_stages=gathered_stages)
    with host_profile() as profile:
        twins.call(schedule.step, *data(2))
    mse(twins.forward_unsplit(data(2)[0]), data(2)[1]).backward()
    twins.assert_equal_gradients()
    letters = {"FSDP::all_gather": "g", "FSDP::all_gather_copy_out": "w", "aten::layer_norm": "F "}
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    assert "".join(letters.get(event.name.split()[0], "") for event in events).startswith(expected)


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


@pytest.mark.parametrize("source", ["1f1b", "zbv"])
@on_ranks(2)
def test_autocast(source):
    twins = Twins(source, 2, make=lambda stage: Mlp(), dtype=torch.float)
    schedule = twins.schedule()
    x, y = data(4, dtype=torch.float)
    twins.call(schedule.eval, x, y)  # In float32 first: the types that travel then change.
    with torch.autocast(DEVICE, torch.bfloat16):
        twins.call(schedule.eval, x, y)  # Its casts of the weights, with no gradients, are cached.
        output = twins.call(schedule.step, x, y)
    for part, target in zip(x.chunk(2), y.chunk(2), strict=True):
        with torch.autocast(DEVICE, torch.bfloat16):
            expected = twins.forward_unsplit(part)
            loss = mse(expected, target) / 2
        loss.backward()
    twins.assert_equal_gradients(1e-6)
    if twins.is_last:
        assert output.dtype == torch.bfloat16
        assert_close(output[2:], expected, 0)


@on_ranks(4)
def test_replicate_with_fsdp():
    mesh = mesh_2x2("dp")["dp"]
    accumulate_on_replicas("zbv", lambda module: replicate(module, mesh=mesh))


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("spread", [replicated, sharded])
@on_ranks(4)
def test_a_backward_splits_on_replicas(spread, setting):
    accumulate_on_replicas("zbv", lambda module: spread(SETTINGS[setting](module)))


@on_ranks(4)
def test_a_compiled_backward_splits_where_ddp_cuts_it_into_buckets():
    group = mesh_2x2("dp").get_group("dp")
    wrap = functools.partial(DistributedDataParallel, process_group=group, bucket_cap_mb=1e-4)
    with mock.patch.object(torch.distributed, "_DEFAULT_FIRST_BUCKET_BYTES", 1):
        accumulate_on_replicas("zbv", lambda module: SETTINGS["compiled"](wrap(module)))


@pytest.mark.parametrize("setting", SETTINGS)
@on_ranks(4)
def test_a_backward_splits_under_tensor_parallelism(setting):
    mesh = mesh_2x2("tp")
    plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
    twins = Twins(
        "zbv",
        2,
        wrap=lambda module: SETTINGS[setting](parallelize_module(module, mesh["tp"], plan)),
        group=mesh.get_group("pp"),
    )
    schedule = twins.schedule()
    twins.step(schedule, *data(4, 0, 6))
    twins.assert_equal_gradients()
    assert not schedule.unsplit_stages()


@on_ranks(4)
def test_two_tables_do_not_share_a_gradient_under_fsdp():
    class Tables(nn.Module):
        def __init__(self):
            super().__init__()
            self.tables = nn.ParameterList(torch.randn(3, WIDTH) for _ in range(2))

        def forward(self, x):
            return (x + self.tables[0].unsqueeze(0) + self.tables[1].unsqueeze(0)).sin()

    accumulate_on_replicas("1f1b", sharded, make=lambda stage: Tables())


class Probed(Block):
    """Gives a side output, which the next stage adds only for rows that are marked."""

    def __init__(self):
        super().__init__()
        self.side, self.probe = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 1)

    def forward(self, x, side=None, probe=None, *, marks):
        hidden = super().forward(x + side if side is not None and marks.any() else x)
        return hidden, self.side(hidden), self.probe(hidden)


@pytest.mark.parametrize("spread", [replicated, sharded])
@on_ranks(4)
def test_a_weight_keeps_none_only_if_no_replica_uses_it(spread):
    mesh = mesh_2x2("dp")
    twins = Twins("zb-h1", 2, make=lambda stage: Probed(), wrap=spread, group=mesh.get_group("pp"))
    schedule = twins.schedule(lambda output, target: mse(output[0], target))
    replica = mesh.get_local_rank("dp")
    for seed in range(2):
        x, y = data(4, seed)
        marks = torch.full([2], replica, device=DEVICE)
        twins.call(schedule.step, x[replica::2], y[replica::2], marks=marks)
        for each in range(2):
            output = twins.forward_unsplit(x[each::2], marks=torch.tensor(each))
            (mse(output[0], y[each::2]) / 2).backward()
    twins.assert_equal_gradients()
    assert twins.unsplit[0].side.bias.grad is not None
    assert twins.unsplit[0].probe.bias.grad is None


@pytest.mark.parametrize("reduces_in", [torch.float16, torch.float32])
@on_ranks(4)
def test_scale_grads_does_not_overflow_what_fsdp_collects_in_float16(reduces_in):
    mesh = mesh_2x2("dp")
    policy = MixedPrecisionPolicy(torch.float16, reduces_in)
    twins = Twins(
        "1f1b",
        32,
        make=lambda stage: nn.Linear(2, 2, bias=False),
        wrap=lambda module: fully_shard(module, mesh=mesh["dp"], mp_policy=policy),
        group=mesh.get_group("pp"),
        dtype=torch.float,
    )
    schedule = twins.schedule(lambda output, _: output.float().sum() * 20000)
    x = torch.ones(32, 2, device=DEVICE)
    for _ in range(2):
        twins.call(schedule.step, x, x)
        (twins.forward_unsplit(x[:1]).sum() * 20000).backward()
    twins.assert_equal_gradients(5e-3)


@pytest.mark.parametrize("source", ["1f1b", "zbv"])
@pytest.mark.parametrize("reduce_dtype", [None, torch.double])
@on_ranks(4)
def test_fsdp_reduces_only_in_the_step_that_finalizes(source, reduce_dtype):
    mesh = mesh_2x2("dp")
    dtype, tolerance = (torch.float, 1e-5) if reduce_dtype else (torch.double, 1e-10)
    policy = MixedPrecisionPolicy(reduce_dtype=reduce_dtype)
    wrap = functools.partial(fully_shard, mesh=mesh["dp"], mp_policy=policy)
    twins = Twins(source, 3, wrap=wrap, group=mesh.get_group("pp"), dtype=dtype)
    schedule = twins.schedule()
    share = slice(mesh.get_local_rank("dp"), None, 2)

    def collectives_in_step(seed, finalizes):
        x, y = data(6, seed, dtype=dtype)
        with host_profile() as profile:
            twins.call(schedule.step, x[share], y[share], finalize_gradients=finalizes)
        mse(twins.forward_unsplit(x), y).backward()
        names = " ".join(event.name for event in profile.events())
        return [word for word in ("allgather", "reduce_scatter") if word in names]

    assert collectives_in_step(0, True) == ["allgather", "reduce_scatter"]
    assert collectives_in_step(1, False) == ["allgather"]
    assert collectives_in_step(2, False) == []
    with pytest.raises(RuntimeError, match="finalize_gradients"):
        schedule.clip_grad_norm_(1.0)
    schedule.n_microbatches = 1
    with pytest.raises(ValueError, match="finalize_gradients before n_microbatches changes"):
        collectives_in_step(3, True)
    schedule.n_microbatches = 3
    assert collectives_in_step(3, True) == ["reduce_scatter"]
    twins.assert_equal_gradients(tolerance)

    collectives_in_step(4, False)
    twins.call(schedule.eval, *data(3, dtype=dtype))
    collectives_in_step(5, True)
    twins.assert_equal_gradients(tolerance)


@pytest.mark.parametrize("source", ["1f1b", "zbv"])
@on_ranks(4)
def test_fsdp_with_a_frozen_stage_that_has_no_backward(source):
    accumulate_on_replicas(source, sharded, make=lambda stage: Block().requires_grad_(stage > 0))


class PartlyUsed(Block):
    def __init__(self):
        super().__init__()
        self.unused = nn.Linear(WIDTH, WIDTH)


@on_ranks(4)
def test_fsdp_reduces_in_one_type_what_only_a_w_has_given():
    mesh = mesh_2x2("dp")
    policy = MixedPrecisionPolicy(reduce_dtype=torch.double)
    twins = Twins(
        "zb-h1",
        1,
        make=lambda stage: PartlyUsed(),
        wrap=functools.partial(fully_shard, mesh=mesh["dp"], mp_policy=policy),
        group=mesh.get_group("pp"),
        dtype=torch.float,
    )
    schedule = twins.schedule(costs={"forward": 1})  # No step is measured, so every I has its W.
    share = slice(mesh.get_local_rank("dp"), None, 2)
    twins.step(schedule, *data(4, dtype=torch.float), share=share)
    twins.assert_equal_gradients(1e-5)
