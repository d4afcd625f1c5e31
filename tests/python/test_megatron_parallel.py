"""Two pipelines of two ranks, coupled by tensor, data or expert parallelism, and one of four."""

import pytest
import schedc
import torch
import torch.distributed as dist
from megatron_cases import EXPERTS, FULL_RECOMPUTE, OVERLAP, cases, needs_megatron, needs_v
from rank_pool import on_ranks

pytestmark = needs_megatron
split_schedules = pytest.mark.parametrize(
    ("source", "chunks"), [("zb-h1", 1), ("interleaved-zb", 2)]
)
SHARDED = {"use_distributed_optimizer": True, **OVERLAP}


@cases(
    plain={},
    tied={"tied": True},
    sequence={"sequence_parallel": True},
    fused_sequence={"sequence_parallel": True, "gradient_accumulation_fusion": True},
    recomputed_sequence={"sequence_parallel": True, **FULL_RECOMPUTE},
    distributed_activations={"distribute_saved_activations": True, **FULL_RECOMPUTE},
    experts={"sequence_parallel": True, **EXPERTS},
)
@split_schedules
@on_ranks(4)
def test_tensor_parallelism(source, chunks, options):
    import megatron_gpt as gpt

    gpt.compare_with_megatron(source, [4], chunks=chunks, tensor=2, **options)


@cases(
    plain={},
    per_token={"calculate_per_token_loss": True, "tied": True},
    overlapped={"ddp": OVERLAP},
    aligned={"ddp": OVERLAP, "aligns": True},
    fused={"ddp": OVERLAP, "gradient_accumulation_fusion": True},
    recomputed={"ddp": OVERLAP, **FULL_RECOMPUTE},
    sharded={"ddp": SHARDED},
    experts={"ddp": OVERLAP, "expert_model_parallel_size": 2, **EXPERTS},
)
@split_schedules
@on_ranks(4)
def test_data_parallelism(source, chunks, options):
    import megatron_gpt as gpt

    # From its second step on, the wrapper reduces by the count of each weight's hooks.
    gpt.compare_with_megatron(source, [4, 2], chunks=chunks, **options)


@on_ranks(4)
def test_one_model_may_change_between_megatrons_schedule_and_ours():
    import megatron_gpt as gpt

    trainer = gpt.Trainer(ddp=OVERLAP)
    trainer.step(gpt.megatrons_func(), 4)
    expected = trainer.gradients()
    ours = schedc.megatron.get_forward_backward_func("zb-h1")
    for function in (ours, gpt.megatrons_func(), ours):
        trainer.step(function, 4)
        gpt.assert_close(trainer.gradients(), expected)


@on_ranks(4)
def test_each_chunk_is_reduced_once_after_its_last_w_and_gathered_before_its_first_f():
    import megatron_gpt as gpt

    trainer, events = gpt.Trainer(chunks=2, ddp=OVERLAP), []
    trainer.config.grad_sync_func = [lambda _, c=c: events.append(f"reduce {c}") for c in (0, 1)]
    trainer.config.param_sync_func = [lambda _, c=c: events.append(f"gather {c}") for c in (0, 1)]
    for index, model in enumerate(trainer.models):
        model.register_forward_pre_hook(lambda *_, c=index: events.append(f"F {c}"))
        weight = model.decoder.layers[0].mlp.linear_fc1.weight
        weight.register_hook(lambda _, c=index: events.append(f"W {c}"))
    trainer.step(schedc.megatron.get_forward_backward_func("interleaved-zb"), 2)
    assert events[:3] == ["gather 0", "gather 1", "F 0"]
    for index, model in enumerate(trainer.models):
        own = [event.split()[0] for event in events if event.endswith(str(index))]
        # The first stage's own hooks reduce it, within its last W.
        assert own == ["gather", "F", "F", "W", "W"] + ["reduce"] * (not model.pre_process)


@split_schedules
@on_ranks(4)
def test_training_with_the_distributed_optimizer(source, chunks):
    import megatron_gpt as gpt
    from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer

    def train(function):
        gathers = {"overlap_param_gather": True, "align_param_gather": chunks > 1}
        trainer = gpt.Trainer(chunks=chunks, ddp=SHARDED | gathers, aligns=True)
        settings = OptimizerConfig(
            lr=0.01, adam_eps=1e-3, clip_grad=0, use_distributed_optimizer=True
        )
        optimizer = get_megatron_optimizer(settings, trainer.chunks, use_gloo_process_groups=False)
        losses = []
        for _ in range(4):
            optimizer.zero_grad()
            losses.append([result["loss"] for result in trainer.step(function, 4)])
            optimizer.step()
        return losses

    losses = train(schedc.megatron.get_forward_backward_func(source))
    torch.testing.assert_close(losses, train(gpt.megatrons_func()))
    assert sum(losses[-1]) < sum(losses[0]) or not losses[0]


@needs_v
@on_ranks(4)
def test_a_v_with_replicas_gives_the_gradients_of_no_pipeline():
    import megatron_gpt as gpt

    ours = gpt.Trainer(chunks=2, in_v=True, ddp=OVERLAP)
    for _ in range(2):
        ours.step(schedc.megatron.get_forward_backward_func("zbv"), 4)
    own = ours.gradients()
    whole = gpt.Trainer(pipeline=1)
    whole.seed = ours.seed  # Each of the two replicas' data, twice.
    whole.step(gpt.megatrons_func(), 4)
    expected = whole.gradients()
    gpt.assert_close(own, {name: expected[name] for name in own})


@on_ranks(4)
def test_pipelines_with_different_orders_are_refused():
    import megatron_gpt as gpt

    trainer = gpt.Trainer(tensor=2)
    function = schedc.megatron.get_forward_backward_func(["1f1b", "gpipe"][dist.get_rank() % 2])
    with pytest.raises(ValueError, match="were given different schedules"):
        trainer.step(function, 4)


@split_schedules
@on_ranks(4)
def test_four_ranks(source, chunks):
    import megatron_gpt as gpt

    gpt.compare_with_megatron(source, [8], pipeline=4, chunks=chunks, num_layers=8, tied=True)
