"""Megatron-Core's GPTModel under our schedules, against Megatron's own on the same ranks.

The bodies import Megatron themselves, since its stand-ins for CUDA must stay within the ranks.
"""

import collections
import gc
import warnings
import weakref

import pytest
import schedc
import torch
import torch.distributed as dist
from megatron_cases import EXPERTS, FULL_RECOMPUTE, OVERLAP, cases, needs_megatron, needs_v
from rank_pool import on_ranks
from torch.profiler import ProfilerActivity, profile

pytestmark = needs_megatron


def times_128(loss):
    return 128 * loss


@pytest.mark.parametrize(
    ("source", "chunks"),
    [
        *[(name, 1) for name in ("1f1b", "gpipe", "zb-h1", "zb-h2")],
        *[(name, 2) for name in ("interleaved-1f1b", "interleaved-zb", "looped-bfs")],
        ("pipe-offload", 2),
    ],
)
@on_ranks(2)
def test_schedules_give_megatrons_gradients(source, chunks):
    import megatron_gpt as gpt

    # The fourth step runs the transfers in the order that the runtime has measured.
    gpt.compare_with_megatron(source, [4, 4, 6, 4, 2], chunks=chunks)


@pytest.mark.parametrize(("source", "chunks"), [("zb-h1", 1), ("interleaved-zb", 2)])
@cases(
    tied={"tied": True},
    fused={"gradient_accumulation_fusion": True},
    fused_and_tied={"gradient_accumulation_fusion": True, "tied": True},
    deferred_head={"gradient_accumulation_fusion": True, "defer_embedding_wgrad_compute": True},
    partly_deferred_head={
        "gradient_accumulation_fusion": True,
        "defer_embedding_wgrad_compute": True,
        "wgrad_deferral_limit": 2,
    },
    per_token={"calculate_per_token_loss": True},
    loss_without_tokens={"counts_tokens": False},
    scaled_experts={"grad_scale_func": times_128, **EXPERTS},
    per_token_experts={"calculate_per_token_loss": True, **EXPERTS},
    idle_experts=EXPERTS | {"num_moe_experts": 16, "step": {"length": 2, "rows": 1}},
    multi_token={"mtp_num_layers": 1, "grad_scale_func": times_128},
    full_recompute=FULL_RECOMPUTE,
    recomputed_dropout={"hidden_dropout": 0.2, **FULL_RECOMPUTE},
    selective_recompute={"recompute_granularity": "selective"},
    recomputed_parts={
        "recompute_granularity": "selective",
        "recompute_modules": ["layernorm", "mlp"],
        "add_bias_linear": False,  # Megatron's backward of a recomputed MLP with a bias never ends.
    },
    bf16={"bf16": True, "params_dtype": torch.bfloat16},
)
@on_ranks(2)
def test_settings_give_megatrons_gradients(source, chunks, options):
    import megatron_gpt as gpt

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "stage . cannot split")
        gpt.compare_with_megatron(source, [4], chunks=chunks, **options)


@cases(
    tied={"tied": True},
    fused_and_tied={"tied": True, "gradient_accumulation_fusion": True},
    overlapped={"ddp": OVERLAP},
)
@on_ranks(2)
def test_a_pipeline_of_one_rank(options):
    import megatron_gpt as gpt

    gpt.compare_with_megatron("zb-h1", [3, 1, 2], pipeline=1, **options)


@on_ranks(2)
def test_counts_of_microbatches_that_megatron_refuses():
    import megatron_gpt as gpt

    gpt.compare_with_unsplit("interleaved-zb", [1, 3, 5], chunks=2)
    gpt.compare_with_unsplit("zb-h1", [1, 3])


@on_ranks(2)
def test_deallocating_outputs_changes_nothing():
    import megatron_gpt as gpt

    # Megatron's interleaving is no reference here: it frees outputs that Gloo is still sending.
    gpt.compare_with_unsplit("interleaved-zb", [4], chunks=2, deallocate_pipeline_outputs=True)


@on_ranks(2)
def test_a_layout_with_empty_stages():
    import megatron_gpt as gpt

    layout = "E|ttt||tL"
    gpt.compare_with_megatron(
        "interleaved-zb", [4], chunks=2, pipeline_model_parallel_layout=layout
    )


@needs_v
@pytest.mark.parametrize("source", ["zbv", "v-half", "dualpipe-v"])
@cases(plain={}, per_token={"calculate_per_token_loss": True, **EXPERTS})
@on_ranks(2)
def test_v_placements(source, options):
    import megatron_gpt as gpt

    ours = gpt.compare_with_unsplit(source, [4, 5], chunks=2, in_v=True, **options)
    function = schedc.megatron.get_forward_backward_func(source)
    evaluated = ours.step(function, 3, forward_only=True)
    torch.testing.assert_close(evaluated, ours.step(function, 4)[:3])
    assert len(evaluated) == (3 if dist.get_rank() == 0 else 0)


@on_ranks(2)
def test_a_schedule_tuned_from_measured_steps():
    import megatron_gpt as gpt

    ours, function = gpt.compare_with_megatron("interleaved-zb", [4], chunks=2)
    expected = ours.gradients()
    with function.schedule.measure():
        ours.step(function, 4)
    gpt.assert_close(ours.gradients(), expected)
    costs = function.schedule.profile()
    tuned = schedc.tune(ranks=2, microbatches=4, chunks=2, place="loop", costs=costs, iterations=50)
    ours, function = gpt.compare_with_megatron(tuned, [4, 4], chunks=2)
    assert len(ours.step(function, 3, forward_only=True)) == 3 * dist.get_rank()
    with pytest.raises(schedc.Error, match="microbatches"):
        ours.step(function, 6)


SHUFFLED = "0F2,0F0,0F1,0B1,0I0,0B2,0W0\n1F1,1F0,1I1,1F2,1I0,1B2,1W0,1W1"


@on_ranks(2)
def test_forwards_out_of_order_take_their_own_batches():
    import megatron_gpt as gpt

    step = {"lengths": [4, 8, 6]}
    shuffled = schedc.parse(SHUFFLED)
    gpt.compare_with_unsplit(shuffled, [3], step=step, variable_seq_lengths=True)
    gpt.compare_with_megatron(shuffled, [3, 3, 3], ddp=OVERLAP)


@on_ranks(2)
def test_the_length_may_change_between_steps():
    import megatron_gpt as gpt

    for length in (8, 12):
        ours, function = gpt.compare_with_megatron("zb-h1", [2], step={"length": length})
    expected = ours.step(gpt.megatrons_func(), 2, length=6, rows=3), ours.gradients()
    torch.testing.assert_close(ours.step(function, 2, length=6, rows=3), expected[0])
    gpt.assert_close(ours.gradients(), expected[1])


@pytest.mark.parametrize("chunks", [1, 2])
@pytest.mark.parametrize("collects", [False, True])
@on_ranks(2)
def test_forward_only(chunks, collects):
    import megatron_gpt as gpt

    trainer = gpt.Trainer(chunks=chunks, finalize_model_grads_func=pytest.fail)
    arguments = {"forward_only": True, "collect_non_loss_data": collects}
    expected = trainer.step(gpt.megatrons_func(), 4, **arguments)
    function = schedc.megatron.get_forward_backward_func("interleaved-zb")
    torch.testing.assert_close(trainer.step(function, 4, **arguments), expected)
    assert len(expected) == 4 * dist.get_rank()
    assert not any(gradient.any() for gradient in trainer.gradients().values())


def products_by_action(run):
    """The floating-point operations of the matrix products in each of this rank's actions."""
    with profile(activities=[ProfilerActivity.CPU], with_flops=True) as profiler:
        run()
    flops = collections.Counter()
    for event in profiler.events():
        if event.name == "aten::mm":
            action = event
            while action and not action.name.startswith("PP:"):
                action = action.cpu_parent
            flops[action.name.removeprefix("PP:")] += event.flops
    return flops


@cases(plain={}, recomputed=FULL_RECOMPUTE)
@on_ranks(2)
def test_w_does_the_weights_products_and_nothing_is_done_twice(options):
    import megatron_gpt as gpt

    trainer = gpt.Trainer(**options)
    split = schedc.megatron.get_forward_backward_func("zb-h1")
    whole = schedc.megatron.get_forward_backward_func("1f1b")
    halves = products_by_action(lambda: trainer.step(split, 2))
    wholes = products_by_action(lambda: trainer.step(whole, 2))
    assert split.schedule.unsplit_stages() == {}
    stage = dist.get_rank()
    assert halves[f"{stage}I1"] + halves[f"{stage}W1"] == wholes[f"{stage}B1"]
    if stage == 1:  # A linear layer's three products are of one size.
        assert halves["1W1"] == halves["1F1"] > 0


@on_ranks(2)
def test_each_weights_hooks_fire_once_for_each_microbatch():
    import megatron_gpt as gpt

    def gradients_seen(function):
        trainer, seen = gpt.Trainer(chunks=2), collections.defaultdict(list)
        for model in trainer.models:
            for name, weight in gpt.named_weights(model):
                weight.register_post_accumulate_grad_hook(
                    lambda weight, name=name: seen[name].append(weight.grad.clone())
                )
        trainer.step(function, 4)
        return {name: torch.stack(gradients) for name, gradients in seen.items()}

    ours = gradients_seen(schedc.megatron.get_forward_backward_func("interleaved-zb"))
    gpt.assert_close(ours, gradients_seen(gpt.megatrons_func()))
    assert {len(gradients) for gradients in ours.values()} == {4}


@pytest.mark.parametrize(("source", "chunks"), [("1f1b", 1), ("interleaved-1f1b", 2)])
@on_ranks(2)
def test_the_trainers_callbacks_get_what_megatron_gives_them(source, chunks):
    import megatron_gpt as gpt

    def calls_under(function):
        calls = []

        def forward_step(batches, model, checkpoints_all_layers):
            calls.append((trainer.chunks.index(model), checkpoints_all_layers))
            return trainer.forward_step(batches, model)

        def finalize(model, tokens, pg_collection, force_all_reduce):
            calls.append((model == trainer.chunks, int(tokens), pg_collection.pp, force_all_reduce))

        trainer = gpt.Trainer(
            chunks=chunks,
            num_microbatches_with_partial_activation_checkpoints=1,
            calculate_per_token_loss=True,
            finalize_model_grads_func=finalize,
        )
        for index, chunk in enumerate(trainer.chunks):
            chunk.set_is_first_microbatch = lambda index=index: calls.append(("first", index))
        trainer.step(function, 4, forward_step_func=forward_step, force_all_reduce=True)
        return calls

    ours = calls_under(schedc.megatron.get_forward_backward_func(source))
    assert ours == calls_under(gpt.megatrons_func())


@on_ranks(2)
def test_timers_and_explicit_process_groups():
    import megatron_gpt as gpt
    from megatron.core.pipeline_parallel.p2p_communication import P2PCommunicator
    from megatron.core.process_groups_config import ProcessGroupCollection
    from megatron.core.timers import Timers

    trainer = gpt.Trainer(timers=Timers(2, "max"))
    expected = trainer.step(gpt.megatrons_func(), 2)
    trainer.config.timers = timers = Timers(2, "max")
    groups = ProcessGroupCollection.use_mpu_process_groups()
    results = trainer.step(
        schedc.megatron.get_forward_backward_func("zb-h1", pp_size=2),
        2,
        model=trainer.chunks[0],
        data_iterator=trainer.batches([8, 8], 2),
        pg_collection=groups,
        p2p_communicator=P2PCommunicator(groups.pp, trainer.config),
    )
    torch.testing.assert_close(results, expected)
    assert timers("forward-backward").elapsed() > timers("forward-compute").elapsed() > 0


@on_ranks(2)
def test_unwrapped_chunks_accumulate_over_calls_that_share_a_pipeline():
    import megatron_gpt as gpt

    trainer = gpt.Trainer(finalize_model_grads_func=None, wraps=False)
    schedules = []
    for _ in range(2):
        function = schedc.megatron.get_forward_backward_func("zb-h1")
        trainer.step(function, 2)
        schedules.append(weakref.ref(function.schedule))
    assert schedules[0]() is schedules[1]()
    twice = {name: weight.grad / 2 for name, weight in gpt.named_weights(trainer.models[0])}
    reference = gpt.Trainer()
    reference.step(gpt.megatrons_func(), 2)
    gpt.assert_close(twice, reference.gradients())


@on_ranks(2)
def test_a_pipeline_goes_with_its_model():
    import megatron_gpt as gpt

    model = torch.nn.Linear(2, 2)
    model.config, model.set_input_tensor = gpt.Trainer(pipeline=1).config, lambda _: None
    model.config.finalize_model_grads_func = None
    function = schedc.megatron.get_forward_backward_func("1f1b")
    function(
        forward_step_func=lambda _, model: (model(torch.ones(2)), lambda out: (out.sum(), {})),
        data_iterator=None,
        model=model,
        num_microbatches=2,
        seq_length=1,
        micro_batch_size=1,
    )
    schedule = weakref.ref(function.schedule)
    del function, model
    gc.collect()
    gc.collect()
    assert schedule() is None
