"""torchtitan's trainer needs a GPU, so a small loop drives its real pipelining function instead,
with its own debug model, parallelisation and loss."""

import functools

import pytest
import torch
import torch.distributed as dist
from rank_pool import on_ranks

pytest.importorskip("torchtitan")

STEPS, BATCH, LENGTH = 3, 4, 16


@functools.cache
def parallel_dims():
    from torch.distributed.device_mesh import init_device_mesh
    from torchtitan.distributed import ParallelDims

    class OnTheCpu(ParallelDims):
        def build_mesh(self):
            mesh = init_device_mesh("cpu", (2, 1), mesh_dim_names=("pp", "fsdp"))
            self._single_axis_meshes = {name: mesh[name] for name in mesh.mesh_dim_names}
            return mesh

    return OnTheCpu(
        dp_replicate=1,
        dp_shard=1,
        cp=1,
        tp=1,
        pp=2,
        ep=1,
        world_size=2,
        spmd_backend="partial_dtensor",
    )


def train(pipelining_fn, schedule_name):
    from torchtitan.components.loss import CrossEntropyLoss
    from torchtitan.config import CompileConfig, ParallelismConfig, TrainingConfig
    from torchtitan.models.common.attention import ScaledDotProductAttention
    from torchtitan.models.llama3 import model_registry

    spec = model_registry("debugmodel")
    for layer in spec.model.layers:  # Its flex attention has no backward on the CPU.
        layer.attention.inner_attention = ScaledDotProductAttention.Config()
    with torch.device("meta"):
        model = spec.model.build()
    schedule, parts, is_first, is_last = pipelining_fn(
        model,
        parallel_dims=parallel_dims(),
        training=TrainingConfig(local_batch_size=BATCH, mixed_precision_param="float32"),
        parallelism=ParallelismConfig(
            pipeline_parallel_degree=2,
            pipeline_parallel_schedule=schedule_name,
            spmd_backend="partial_dtensor",
        ),
        compile_config=CompileConfig(),
        ac_config=None,
        dump_folder="",
        device=torch.device("cpu"),
        model_config=spec.model,
        parallelize_fn=spec.parallelize_fn,
        loss_fn=CrossEntropyLoss(CrossEntropyLoss.Config()),
    )
    torch.manual_seed(dist.get_rank())
    for part in parts:
        part.to_empty(device="cpu")
        with torch.no_grad():
            part.init_weights()
    optimizer = torch.optim.SGD([each for part in parts for each in part.parameters()], lr=0.1)

    tokens = torch.randint(100, (BATCH, 1, LENGTH + 1), generator=torch.Generator().manual_seed(0))
    history = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        losses = [] if is_last else None
        schedule.step(
            arg_mbs=[(row[:, :-1],) for row in tokens] if is_first else None,
            kwarg_mbs=[{"positions": torch.arange(LENGTH)[None]}] * BATCH,
            target_mbs=[row[:, 1:] for row in tokens] if is_last else None,
            losses=losses,
            loss_kwargs={"global_valid_tokens": torch.tensor(BATCH * LENGTH)},
            return_outputs=False,
        )
        optimizer.step()
        history += [torch.stack(losses).sum().item()] if is_last else []
    return history


@pytest.mark.parametrize("schedule_name", ["1F1B", "Interleaved1F1B", "ZBVZeroBubble"])
@on_ranks(2)
def test_the_loss_equals_that_of_its_own_pipeline(schedule_name):
    from schedc.torchtitan import pipelining_fn
    from torchtitan.distributed.pipeline_parallel import pipeline_llm

    ours = train(pipelining_fn, schedule_name)
    assert ours == pytest.approx(train(pipeline_llm, schedule_name), rel=1e-5)
    assert not ours or ours[-1] < ours[0] - 0.1
