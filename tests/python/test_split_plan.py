"""`split` follows a plan, or says why it cannot."""

import json

import pytest
import schedc
import torch.distributed as dist
from decoders import decoder, tokens
from pairs import Pair
from rank_pool import DEVICE, on_ranks
from schedc.pipelining import split
from schedc.pipelining.splitting.orders import order_of
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor

JOB = {"gpu": "h100-80gb", "gpus": 2, "global_batch": 4, "seq_len": 12, "pp": 2, "micro_batch": 1}
RECOMPUTING = "version 2 place linear rank r { repeat microbatches { F R B } }"


def assert_follows(plan, source, model):
    pair = Pair(model, tokens(), None, plan=source)
    pair.step(tokens())
    assert pair.pipeline.choice.cut == plan.split
    assert pair.pipeline.choice.order == order_of(plan.checked_schedule)


@pytest.mark.parametrize("is_written", [False, True])
@on_ranks(2)
def test_a_plan_gives_the_unsplit_gradients(is_written, tmp_path):
    model = decoder()
    plan = schedc.plan(model.config, **JOB, chunks=2, recompute="none", top=1)
    if dist.get_rank() == 0:
        plan.write(tmp_path)
    assert_follows(plan, tmp_path if is_written else plan, model)


@on_ranks(2)
def test_a_plan_may_overlap_cells_and_leave_its_ends_without_layers():
    model = decoder()
    plan = schedc.estimate(model.config, **JOB, schedule="dualpipe-v", split="E|t|ttt|L")
    assert_follows(plan, plan, model)


@on_ranks(2)
def test_a_plan_may_recompute(tmp_path):
    model = decoder()
    (path := tmp_path / f"{dist.get_rank()}.sched").write_text(RECOMPUTING)
    plan = schedc.estimate(model.config, **JOB, schedule=path, split=[3, 1])
    assert_follows(plan, plan, model)

    model = decoder()
    model.gradient_checkpointing_enable()
    plan = schedc.estimate(model.config, **JOB, recompute="full")
    assert_follows(plan, plan, model)


@on_ranks(2)
def test_replicas_shard_the_optimizer_if_the_plan_does():
    model, mesh = decoder(), init_device_mesh(DEVICE, (2, 1), mesh_dim_names=("dp", "pp"))
    plan = schedc.estimate(model.config, **JOB | {"pp": 1}, optimizer_sharding="zero1")
    rows = slice(2 * dist.get_rank(), 2 * dist.get_rank() + 2)
    pair = Pair(model, tokens(rows=2), None, group=mesh, plan=plan)
    pair.step(tokens(), rows)
    assert any(isinstance(weight, DTensor) for weight in pair.pipeline.parameters())


@on_ranks(2)
def test_a_plan_that_cannot_be_followed_is_refused():
    model = decoder("qwen3_moe")
    for settings, words in [
        ({"gpus": 4, "tp": 2}, "tensor parallelism"),
        ({"gpus": 4, "cp": 2}, "context parallelism"),
        ({"gpus": 4, "ep": 2}, "expert parallelism"),
        ({"split": [1.5, 2.5]}, "within a layer"),
        ({"recompute": "full"}, "gradient_checkpointing_enable"),
        ({"recompute": "moe"}, "recomputation by module"),
        ({"offload": "moe_act"}, "offloading by module"),
        ({"prediction_layers": 1}, "prediction_layers=0"),
        ({"gpus": 4, "pp": 4}, "has pp 4 and dp 1, but the group has pp 2 and dp 1"),
        ({"gpus": 4}, "has pp 2 and dp 2, but the group has pp 2 and dp 1"),
        ({"global_batch": 8}, "4 rows into 8 microbatches"),
    ]:
        with pytest.raises((schedc.Error, ValueError), match=words):
            split(model, tokens(), plan=schedc.estimate(model.config, **JOB | settings))

    plan = schedc.estimate(model.config, **JOB)
    with pytest.raises(ValueError, match="for 4 layers, but the model has 6"):
        split(decoder(num_hidden_layers=6), tokens(), plan=plan)
    with pytest.raises(ValueError, match="has 4 microbatches, not 2"):
        split(model, tokens(), 2, plan=plan)
    with pytest.raises(ValueError, match="its own cut"):
        split(model, tokens(), plan=plan, cut=[2, 2])


def test_a_folder_without_a_sound_plan_is_refused(tmp_path):
    model = decoder()
    with pytest.raises(schedc.Error, match="schedc plan -o"):
        split(model, tokens(), plan=tmp_path)
    schedc.plan(model.config, **JOB, top=1, tune=False).write(tmp_path)
    fields = json.loads((tmp_path / "plan.json").read_text())
    for text, words in [
        ("{", "not JSON"),
        (json.dumps(fields | {"version": 9}), "version 9"),
        (json.dumps(fields | {"dp": "1"}), "'dp' is missing or has the wrong type"),
        (json.dumps(fields | {"split": [4]}), "a number for each"),
    ]:
        (tmp_path / "plan.json").write_text(text)
        with pytest.raises(schedc.Error, match=words):
            split(model, tokens(), plan=tmp_path)
