"""What `schedc plan -o` writes, loaded by torchtitan's own loader and trained by its trainer."""

from pathlib import Path

import pytest

pytest.importorskip("torchtitan")

from rank_pool import on_ranks, results_on_ranks
from titan_plans import EXPERTS, WITH_EXPERTS, load, plan_into, train_plan
from titan_recipes import IS_0_3, SPLIT, recipe
from titan_runs import reference_of


@pytest.mark.parametrize(
    ("flags", "chunks", "name"),
    [
        ("--micro-batch 2 --recompute full", 1, "with_schedc"),
        ("--micro-batch 2 --recompute full", 1, "alone"),
        ("--micro-batch 1 --recompute none", 2, "with_schedc"),
        ("--micro-batch 1 --recompute none", 2, "alone"),
        ("--micro-batch 1 --trainer torchtitan", 4, "with_schedc"),
        ("--micro-batch 1 --trainer torchtitan", 4, "alone"),
        ("--recompute selective --no-flash-attention --split half-layers", 3, "with_schedc"),
        ("--recompute selective --no-flash-attention --split half-layers", 3, "alone"),
    ],
)
def test_a_plan_trains_the_whole_model_on_the_whole_batch(flags, chunks, name, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    plan_into(folder, f"--gpus 2 --pp 2 --chunks {chunks} {flags}")
    assert results_on_ranks(2, train_plan, folder=folder, name=name) == [chunks] * 2


@on_ranks(2)
def test_its_own_split_backward_loses_a_gradient_under_the_chunked_loss():
    """The reason for the refusal below."""
    config = recipe(pipeline_parallel_schedule="ZBVZeroBubble")
    setattr(config, "activation_checkpoint" if IS_0_3 else "activation_remat", None)
    gradients = reference_of(config).gradients[0]
    assert [name for name, gradient in gradients.items() if not gradient.any()] == ["norm.weight"]


def test_without_schedc_a_split_backward_refuses_the_chunked_loss(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    plan_into(folder, "--gpus 2 --pp 2 --micro-batch 1")
    with pytest.raises(ValueError, match="gradient of the last norm"):
        load(folder, "alone_with_chunked_loss")


def test_a_plan_without_a_pipeline_accumulates_its_microbatches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    plan_into(folder, "--gpus 2 --pp 1 --tp 1 --micro-batch 1")
    assert results_on_ranks(2, train_plan, folder=folder, name="alone") == [1, 1]


@pytest.mark.parametrize("experts", ["--ep 2", "--ep 4 --trainer torchtitan"])
def test_the_settings_mean_what_the_plan_does(experts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    flags = f"--gpus 16 --pp 2 --tp 2 {experts} --micro-batch 1 --recompute full"
    plan_into(folder, flags, WITH_EXPERTS, **EXPERTS)
    config = load(folder, "alone")
    parallelism = config.parallelism
    assert (parallelism.data_parallel_shard_degree, parallelism.tensor_parallel_degree) == (4, 2)
    assert parallelism.expert_parallel_degree == 4  # Tensor neighbours hold different experts.
    assert getattr(parallelism, SPLIT)[-1][-2:] == ["norm", "lm_head"]
    assert Path(parallelism.pipeline_parallel_schedule_csv) == folder / "plan" / "schedule.csv"
    policy = config.activation_checkpoint if IS_0_3 else config.activation_remat
    assert type(policy).__qualname__.startswith("Full")


def test_a_plan_for_another_model_is_refused(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    plan_into(folder, "--gpus 2 --pp 2", num_hidden_layers=4)
    with pytest.raises(ValueError, match="for a model of 4 layers"):
        load(folder, "alone")


@pytest.mark.skipif(IS_0_3, reason="0.3 reads these settings after the recipe has run")
@pytest.mark.parametrize(
    ("flags", "model", "message"),
    [
        ("--tp 2 --no-sequence-parallel", {}, "enable_sequence_parallel=False"),
        ("--tp 1 --ep 2", EXPERTS, "expert_parallel_degree=2"),
    ],
)
def test_a_model_that_was_built_for_another_layout_is_refused(
    flags, model, message, tmp_path_factory
):
    folder = tmp_path_factory.mktemp("job")
    plan_into(folder, f"--gpus 4 --pp 2 {flags}", {"has_experts": bool(model)}, **model)
    with pytest.raises(ValueError, match=f"build the model with {message}"):
        load(folder, "alone")
