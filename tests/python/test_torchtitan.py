"""torchtitan's real trainer on two processes, under schedc and under its own pipeline."""

import dataclasses
import re
import warnings

import pytest

pytest.importorskip("torchtitan")

import schedc
import torch
import torch.distributed as dist
from rank_pool import on_ranks, results_on_ranks
from schedc.torchtitan import adapt, configure, pipelining_fn
from schedc.torchtitan.recipe import _overriding_pipeline
from titan_recipes import IS_0_3, SPLIT, recipe
from titan_runs import assert_same, build, reference, reference_of, train
from torch.testing._internal.distributed.fake_pg import FakeStore
from torchtitan.distributed.pipeline_parallel import pipeline_llm
from torchtitan.models.common import Linear
from twins import BACKEND

only_0_3 = pytest.mark.skipif(not IS_0_3, reason="0.4 has no pipelining_fn")
only_0_4 = pytest.mark.skipif(IS_0_3, reason="0.3 has no such setting")

#: Rank 0 has three stages and the loss, and rank 1 has one.
UNEVEN = """version 2
stage 0 on 0  stage 1 on 1  stage 2 on 0  stage 3 on 0
rank r {
  let own = if r == 0 then 3 else 1
  repeat microbatches {
    for c in 0..own { F(c) }
    for c in 0..own { I(own - 1 - c) W }
  }
}
"""
ZIGZAG = """place v
rank r {
  for c in 0..chunks { repeat microbatches { F(c) } }
  for c in 0..chunks { repeat microbatches { B(chunks - 1 - c) } }
}
"""
#: The rank `recomputes` does so, and the other offloads.
FRUGAL = """version 2
place linear
param recomputes = 0
rank r {
  repeat microbatches { F if r != recomputes { O D } }
  repeat microbatches { if r == recomputes { R } else { L } I W }
}
"""
FORKED = """version 2
stage 0 on 0  stage 1 on 0  stage 2 on 1
edge 0 -> 2  edge 1 -> 2
rank r { repeat microbatches { if r == 0 { F(0) F(1) B(0) B(1) } else { F B } } }
"""


def stages_of(run):
    return [stage.stage_index for stage in run.schedule._stages]


def stages_trained_by(source, **options):
    """This rank's, in a run that is checked against torchtitan's own."""
    run = train(configure(recipe(), source, **options))
    assert_same(run, reference())
    return stages_of(run)


def tuned():
    return schedc.tune(2, 4, place="v", costs={"forward": [1, 2, 1, 3]}, iterations=50)


def products_in(event):
    if event.name in ("aten::mm", "aten::addmm", "aten::addmm_"):
        return 1
    return sum(map(products_in, event.cpu_children))


@pytest.mark.parametrize(
    "name", ["1F1B", "Interleaved1F1B", "InterleavedZeroBubble", "ZBVZeroBubble"]
)
@on_ranks(2)
def test_training_and_validation_equal_those_of_its_own_pipeline(name):
    run = train(configure(recipe(validations=1, pipeline_parallel_schedule=name)))
    assert isinstance(run.schedule, schedc.pipelining.Schedule)
    assert len(run.validation_losses) == 3
    assert_same(run, reference(validations=1))
    assert run.schedule.unsplit_stages() == {}


@pytest.mark.parametrize(
    ("name", "microbatches"), [("1F1B", 1), ("DualPipeV", 1), ("Interleaved1F1B", 5)]
)
@on_ranks(2)
def test_shapes_that_pytorch_refuses(name, microbatches):
    with pytest.raises(ValueError, match="microbatches"):
        build(recipe(microbatches, pipeline_parallel_schedule=name))
    run = train(configure(recipe(microbatches, pipeline_parallel_schedule=name)))
    assert_same(run, reference(microbatches))


@pytest.mark.parametrize(
    ("source", "options", "stages"),
    [
        ("zb-h1", {}, [[0], [1]]),
        ("v-half", {}, [[0, 3], [1, 2]]),
        ("interleaved-zb", {"chunks": 3}, [[0, 2, 4], [1, 3, 5]]),
        ("pipe-offload", {"params": {"copy": 0}}, [[0, 2], [1, 3]]),
        ("zb-h1", {"tune_steps": True}, [[0], [1]]),
    ],
)
def test_a_library_schedule_decides_the_stages(source, options, stages):
    assert results_on_ranks(2, stages_trained_by, source=source, **options) == stages


@pytest.mark.parametrize(
    ("text", "chunks", "stages"),
    [
        (UNEVEN, None, [[0, 2, 3], [1]]),
        (ZIGZAG, 3, [[0, 3, 4], [1, 2, 5]]),
        (FRUGAL, None, [[0], [1]]),
    ],
    ids=["uneven", "zigzag", "frugal"],
)
def test_a_sched_file_may_do_what_torchtitan_has_no_name_for(text, chunks, stages, tmp_path):
    path = tmp_path / "own.sched"
    path.write_text(text)
    assert results_on_ranks(2, stages_trained_by, source=path, chunks=chunks) == stages


@pytest.mark.parametrize("name", ["tuned.csv", "tuned.json"])
def test_a_saved_schedule_brings_its_own_placement(name, tmp_path):
    tuned().schedule.save(tmp_path / name)
    assert results_on_ranks(2, stages_trained_by, source=tmp_path / name) == [[0, 3], [1, 2]]


@on_ranks(2)
def test_the_tuner_s_result_needs_no_file():
    assert stages_trained_by(tuned()) == [[0, 3], [1, 2]][dist.get_rank()]


@pytest.mark.parametrize(
    "settings",
    [
        {"pipeline_parallel_layers_per_stage": 1},
        {SPLIT: [["tok_embeddings"], *([f"layers.{n}"] for n in range(6)), ["norm", "lm_head"]]},
    ],
    ids=["layers_per_stage", "modules"],
)
@on_ranks(2)
def test_the_settings_decide_what_the_schedule_leaves_open(settings):
    run = train(configure(recipe(**settings), "interleaved-zb"))
    assert stages_of(run) == list(range(dist.get_rank(), 8, 2))
    assert_same(run, reference())


@pytest.mark.parametrize("defers", [False, pytest.param(True, marks=only_0_4)])
@on_ranks(2)
def test_gradients_accumulate_over_several_steps_of_the_pipeline(defers):
    settings = {"fsdp_defer_gradient_reduction": True} if defers else {}
    assert_same(train(configure(recipe(2, sequences=4, **settings), "zbv")), reference())


@on_ranks(2)
def test_mixed_precision():
    ours, theirs = recipe(), recipe()
    if not IS_0_3:  # To accumulate in place takes a product of mixed types, which only CUDA has.
        for _, linear, _, _ in theirs.model.traverse(Linear.Config):
            linear.inplace_wgrad_accum = False
    ours.training.mixed_precision_param = theirs.training.mixed_precision_param = "bfloat16"
    assert_same(train(configure(ours, "zbv")), reference_of(theirs), tolerance=3e-2)


@on_ranks(2)
def test_compiled():
    config = recipe()
    if IS_0_3:
        config.compile.enable, config.compile.backend = True, BACKEND
        run = train(configure(config, "zbv"))
    else:
        config.model.local_compile_regions = ["loss", "fused_binary_activation", "rope"]
        with torch.compiler.set_stance(force_backend=BACKEND):
            run = train(configure(config, "zbv"))
    assert_same(run, reference())
    assert run.schedule.unsplit_stages() == {}


@on_ranks(2)
def test_experts():
    run = train(configure(recipe(has_experts=True), "zb-h1"))
    assert_same(run, reference(has_experts=True))
    assert run.schedule.unsplit_stages() == {}


@on_ranks(2)
def test_weight_gradients_wait_for_w_under_the_default_checkpointing():
    config = configure(recipe(), "zb-h1")
    assert (config.activation_checkpoint if IS_0_3 else config.activation_remat) is not None
    config.training.steps = 1
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
    run = train(config, lambda _: profiler)
    ws = [event for event in profiler.events() if re.fullmatch(r"PP:\dW\d", event.name)]
    # A layer has at least four matrices: two for attention, and two for its MLP.
    assert ws
    assert all(products_in(w) >= 4 * len(run.parts[0].layers) for w in ws)


@only_0_4
@pytest.mark.parametrize(("source", "stays_on"), [("1f1b", True), ("zb-h1", False)])
@on_ranks(2)
def test_accumulation_in_place_stays_on_unless_the_backward_splits(source, stays_on):
    run = train(configure(recipe(), source), lambda run: run.schedule.measure())
    linears = [module for module in run.parts[0].modules() if isinstance(module, torch.nn.Linear)]
    assert {module.inplace_wgrad_accum for module in linears} == {stays_on}
    assert_same(run, reference())


@only_0_4
@pytest.mark.parametrize("source", ["1f1b", "zbv"])
@on_ranks(2)
def test_a_step_that_is_replayed_gives_the_same_bits(source):
    from torchtitan.observability.sdc_replayer import SDCReplayer

    config = recipe()
    config.debug.deterministic = True
    config.sdc_replayer = SDCReplayer.Config()
    try:
        assert_same(train(configure(config, source)), reference())
    finally:
        torch.use_deterministic_algorithms(False)


@only_0_3
@on_ranks(2)
def test_pipelining_fn_takes_the_place_of_pipeline_llm():
    config = recipe(pipeline_parallel_schedule="ZBVZeroBubble")
    config.model_spec = dataclasses.replace(config.model_spec, pipelining_fn=pipelining_fn)
    assert_same(train(config), reference())


@only_0_3
@on_ranks(2)
def test_a_loss_on_a_rank_that_saves_no_metrics_is_warned_of():
    config = recipe()
    config.model_spec.pipelining_fn = adapt(config.model_spec.pipelining_fn, "zbv")
    with pytest.warns(UserWarning, match="pipeline_parallel_schedule = 'ZBVZeroBubble'"):
        build(config)


@on_ranks(2)
def test_a_setting_without_effect_is_warned_of():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="schedc")
        build(configure(recipe(), "zbv"))
    with pytest.warns(UserWarning, match="fsdp_reshard_after_forward = 'always' has no effect"):
        build(configure(recipe(fsdp_reshard_after_forward="always")))


@on_ranks(2)
def test_a_step_that_has_failed_late_is_not_saved():
    _, engine = build(configure(recipe()))

    def fail():
        raise schedc.Error("runtime", "a rank was lost")

    engine.pp_schedule.synchronize = fail
    with pytest.raises(schedc.Error, match="lost"):
        engine.model_parts[0].state_dict()


@on_ranks(2)
def test_cuda_graphs_are_refused_with_the_setting():
    config = configure(recipe())
    config.training.disable_cuda_graphs = False
    with pytest.raises(ValueError, match=r"training\.disable_cuda_graphs"):
        build(config)


def test_a_fake_process_group_is_refused_with_the_setting():
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        with pytest.raises(NotImplementedError, match=r'set comm\.\w+ = "default"'):
            build(configure(recipe()))
    finally:
        dist.destroy_process_group()


@only_0_4
@on_ranks(2)
def test_dist_moe_is_refused():
    from torchtitan.models.common.dist_moe.routed_experts import DistMoeRoutedExperts

    def with_dist_moe(model, **options):
        # Building one takes a package for GPUs.
        model.experts = torch.nn.Module()
        model.experts.__class__ = DistMoeRoutedExperts
        return adapt(pipeline_llm)(model, **options)

    config = recipe()
    config.model = _overriding_pipeline(config.model, with_dist_moe)
    with pytest.raises(NotImplementedError, match="leave DistMoeTransform out"):
        build(config)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ((["layers.5", "norm", "output"]), r"'lm_head' is in 0 stages.*\['output'\] name nothing"),
        ((["norm", "lm_head"]), r"'layers\.5' is in 0 stages"),
        ((["layers.4", "layers.5", "norm", "lm_head"]), r"'layers\.4' is in 2 stages"),
    ],
)
@on_ranks(2)
def test_a_split_that_drops_or_doubles_a_module_is_refused(split, message):
    first = ["tok_embeddings", *(f"layers.{layer}" for layer in range(5))]
    with pytest.raises(ValueError, match=message):
        build(configure(recipe(**{SPLIT: [first, split]})))


@on_ranks(2)
def test_recomputing_the_chunked_loss_is_refused():
    source = schedc.parse(FRUGAL, 2, 4, params={"recomputes": 1})
    with pytest.raises(NotImplementedError, match=r"no R, or set loss = CrossEntropyLoss"):
        build(configure(recipe(), source))


@on_ranks(2)
def test_the_later_of_two_calls_counts():
    _, engine = build(configure(configure(recipe(), "zbv"), "zb-h1"))
    assert len(engine.model_parts) == 1


@on_ranks(2)
def test_a_model_with_stages_of_its_own_kind_is_refused():
    class Routing(torch.distributed.pipelining.PipelineStage):
        pass

    def pipeline(model, **options):
        schedule, *rest = pipeline_llm(model, **options)
        schedule._stage.__class__ = Routing
        return schedule, *rest

    config = recipe()
    if IS_0_3:
        config.model_spec.pipelining_fn = adapt(pipeline)
    else:
        config.model = _overriding_pipeline(config.model, adapt(pipeline))
    with pytest.raises(NotImplementedError, match="stages of its own kind, Routing"):
        build(config)


@pytest.mark.parametrize(
    ("source", "settings", "error", "message"),
    [
        ("dualpipe", {}, NotImplementedError, "copies of stages.*dualpipe-v"),
        (schedc.parse(FORKED, 2, 4), {}, NotImplementedError, "form a graph"),
        ("forward-only", {}, ValueError, "no backward"),
        (schedc.check("1f1b", 2, 8), {}, ValueError, "8 microbatches, but torchtitan is set to"),
        (
            schedc.check("1f1b", 2, 4),
            {"pipeline_parallel_layers_per_stage": 2},
            ValueError,
            "has 2 stages, but parallelism.pipeline_parallel_layers_per_stage makes 4",
        ),
        (
            "zbv",
            {"pipeline_parallel_layers_per_stage": 1},
            schedc.Error,
            "(?s)two chunks.*8 stages by parallelism.pipeline_parallel_layers_per_stage",
        ),
    ],
)
def test_a_schedule_that_does_not_suit_is_refused_at_once(source, settings, error, message):
    with pytest.raises(error, match=message):
        configure(recipe(**settings), source)
