"""torchtitan's real trainer on four processes: the pipeline with its other parallelisms."""

import pytest

pytest.importorskip("torchtitan")

import titan_plans
from rank_pool import on_ranks, results_on_ranks
from schedc.torchtitan import configure
from titan_recipes import IS_0_3, recipe
from titan_runs import assert_same, reference, train


def check(config, source, **options):
    """However it is laid out, `config` trains on 8 sequences a step and validates on 8."""
    run = train(configure(config, source, **options))
    assert_same(run, reference(4, validations=1))
    assert run.schedule.unsplit_stages() == {}


@pytest.mark.parametrize(
    ("source", "options"), [("1f1b", {}), ("zbv", {}), ("interleaved-zb", {"gathered_stages": 1})]
)
@on_ranks(4)
def test_fsdp(source, options):
    check(recipe(4, validations=1), source, **options)


@pytest.mark.parametrize("replicates", [1, 2])
@on_ranks(4)
def test_replicas_accumulate_gradients(replicates):
    settings = {"data_parallel_replicate_degree": replicates}
    if not IS_0_3:
        settings["fsdp_defer_gradient_reduction"] = True
    check(recipe(2, sequences=8, validations=2, **settings), "zbv")


@on_ranks(4)
def test_tensor_parallelism():
    check(recipe(4, sequences=8, validations=2, tensor_parallel_degree=2), "zbv")


@on_ranks(4)
def test_fewer_microbatches_than_ranks():
    check(recipe(2, sequences=8, validations=4, pipeline_parallel_degree=4), "zb-h1")


@on_ranks(4)
def test_expert_parallelism():
    run = train(configure(recipe(2, sequences=8, **titan_plans.WITH_EXPERTS), "zbv"))
    assert_same(run, reference(2, sequences=8, **titan_plans.WITH_EXPERTS))
    assert run.schedule.unsplit_stages() == {}


def test_a_plan_with_experts_and_tensor_parallelism(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    flags = "--gpus 4 --pp 2 --tp 2 --ep 1 --micro-batch 1"
    titan_plans.plan_into(folder, flags, titan_plans.WITH_EXPERTS, **titan_plans.EXPERTS)
    # Experts multiply in bfloat16, so only the same layout gives the same sums.
    arguments = {"folder": folder, "name": "with_schedc", "tensor_parallel_degree": 2}
    results_on_ranks(4, titan_plans.train_plan, **arguments, **titan_plans.WITH_EXPERTS)
