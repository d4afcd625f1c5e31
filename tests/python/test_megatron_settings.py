"""What a step under Megatron-Core refuses, and how it serves Transformer Engine's layers."""

import queue
import re
import types
import warnings

import pytest
import schedc
import torch
import torch.distributed as dist
from megatron_cases import OVERLAP, cases, needs_megatron, needs_v
from rank_pool import on_ranks

pytestmark = needs_megatron


def assert_refused(trainer, source, message, microbatches=2, **arguments):
    with pytest.raises((NotImplementedError, ValueError, schedc.Error), match=re.escape(message)):
        trainer.step(schedc.megatron.get_forward_backward_func(source), microbatches, **arguments)


@on_ranks(2)
def test_settings_that_need_megatrons_own_schedules_are_refused_by_name():
    import megatron_gpt as gpt

    trainer = gpt.Trainer()
    for name, value, served in [
        ("cuda_graph_impl", "local", "none"),
        ("cpu_offloading", True, False),
        ("fine_grained_activation_offloading", True, False),
        ("moe_paged_stash", True, False),
        ("overlap_moe_expert_parallel_comm", True, False),
        ("gtp_weight_remat_size", 2, 1),
    ]:
        setattr(trainer.config, name, value)
        assert_refused(trainer, "zb-h1", f"with {name}={value!r}, since")
        assert_refused(trainer, "zb-h1", f"set it to {served!r}")
        setattr(trainer.config, name, served)
    trainer.step(schedc.megatron.get_forward_backward_func("zb-h1"), 2)  # No harm was done.


@on_ranks(2)
def test_wrappers_and_arguments_that_cannot_be_served():
    import megatron_gpt as gpt
    from megatron.core.process_groups_config import ProcessGroupCollection

    trainer = gpt.Trainer(ddp=OVERLAP)
    groups = ProcessGroupCollection.use_mpu_process_groups()
    assert_refused(trainer, "zb-h1", "it joins several models", pg_collection={})
    assert_refused(trainer, "zb-h1", "plain P2PCommunicator", p2p_communicator=object())
    assert_refused(trainer, "zb-h1", "each of the 1 model chunks", data_iterator=[None, None])
    assert_refused(trainer, "zb-h1", "set grad_sync_func too", model=trainer.models)
    torchs = torch.nn.parallel.DistributedDataParallel(trainer.models[0], process_group=groups.dp)
    assert_refused(trainer, "zb-h1", "use Megatron's DistributedDataParallel", model=torchs)
    groups.pp = groups.dp
    assert_refused(trainer, "zb-h1", "built for the pipeline of ranks [0, 1]", pg_collection=groups)
    trainer.chunks[0].ddp_config.num_distributed_optimizer_instances = 2
    assert_refused(trainer, "zb-h1", "num_distributed_optimizer_instances above 1")
    trainer.chunks[0].ddp_config.use_megatron_fsdp = True
    assert_refused(trainer, "zb-h1", "use_megatron_fsdp")


@on_ranks(2)
def test_schedules_that_do_not_suit_the_model():
    import megatron_gpt as gpt

    trainer = gpt.Trainer()
    recomputes = schedc.parse("version 2 place linear rank r { F R B }", 2, 1)
    assert_refused(trainer, recomputes, "set recompute_granularity instead", 1)
    assert_refused(trainer, "seq-1f1b", "seq-1f1b has slices")
    assert_refused(trainer, "forward-only", "serves only forward_only=True")
    assert_refused(trainer, "dualpipe", "has copies", 4)
    assert_refused(trainer, "zbv", "Megatron has built 1 chunk on each of 2 ranks")

    trainer = gpt.Trainer(chunks=2, ddp=OVERLAP, gradient_accumulation_fusion=True)
    assert_refused(trainer, "zb-h1", "Megatron has built 2 chunks on each of 2 ranks")
    assert_refused(trainer, "zbv", "[0, 1, 1, 0], but the model's are on [0, 1, 0, 1]")
    assert_refused(trainer, "pipe-offload", "under a schedule that offloads")


@needs_v
@on_ranks(2)
def test_what_a_v_cannot_have():
    import megatron_gpt as gpt

    assert_refused(gpt.Trainer(chunks=2, in_v=True), "interleaved-zb", "such as zbv")
    assert_refused(gpt.Trainer(chunks=2, in_v=True, tied=True), "zbv", "ties an embedding only")
    laid_out = gpt.Trainer(chunks=2, in_v=True, pipeline_model_parallel_layout="Et|t|t|tL")
    assert_refused(laid_out, "zbv", "pipeline_model_parallel_layout on a V")


@on_ranks(2)
def test_settings_that_rely_on_backwards_in_the_order_of_the_forwards():
    import megatron_gpt as gpt

    reversing = schedc.parse("0F0,0F1,0B1,0B0\n1F0,1F1,1B1,1B0")
    trainer = gpt.Trainer(gradient_accumulation_fusion=True, defer_embedding_wgrad_compute=True)
    assert_refused(trainer, reversing, "defer_embedding_wgrad_compute under this schedule")

    trainer = gpt.Trainer(gradient_accumulation_fusion=True)
    trainer.models[0].decoder.is_first_microbatch = True
    assert_refused(trainer, reversing, "set disable_parameter_transpose_cache")
    trainer.config.disable_parameter_transpose_cache = True
    trainer.step(schedc.megatron.get_forward_backward_func(reversing), 2)


@on_ranks(2)
def test_batches_out_of_order_are_drawn_once_and_no_further_than_needed():
    import megatron_gpt  # noqa: F401
    from schedc.megatron.data import Batches

    numbers = iter(range(10))
    batches = Batches(3, numbers)
    second = batches.iterator_for(1)
    assert [next(second), next(batches.iterator_for(0)), next(numbers)] == [1, 0, 2]
    with pytest.raises(RuntimeError, match="stage 3 draws twice"):
        next(second)


class _DelayedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx, activation, weight, waiting):
        ctx.save_for_backward(activation, weight)
        ctx.waiting = waiting
        return activation @ weight.t()

    @staticmethod
    def backward(ctx, gradient):
        activation, weight = ctx.saved_tensors
        ctx.waiting.put((activation.detach().clone(), gradient.clone()))
        return gradient @ weight, None, None


class DelayingLinear(torch.nn.Module):
    """Behaves as Transformer Engine's layers do under delay_wgrad_compute, since those need a GPU.
    It runs on the two halves of its input in turn, as a layer that is used twice."""

    def __init__(self, linear):
        super().__init__()
        self.weight = linear.weight
        self.weight.skip_backward_post_hook = True
        self.wgrad_store = types.SimpleNamespace(
            context=queue.Queue(), delay_wgrad_compute=lambda: True
        )
        self.hooks, self.most_waiting = [], 0

    def register_wgrad_accumulation_and_reduce_hooks(self, hook):
        self.hooks.append(hook)

    def forward(self, activation):
        waiting = self.wgrad_store.context
        halves = [_DelayedProduct.apply(half, self.weight, waiting) for half in activation.chunk(2)]
        return torch.cat(halves), None

    def backward_dw(self):
        self.most_waiting = max(self.most_waiting, self.wgrad_store.context.qsize())
        activation, gradient = self.wgrad_store.context.get_nowait()
        self.weight.grad = gradient.flatten(0, 1).t() @ activation.flatten(0, 1)
        for hook in self.hooks:
            hook()


def delay_products(model):
    for layer in model.decoder.layers:
        for owner, name in [
            (layer.mlp, "linear_fc1"),
            (layer.mlp, "linear_fc2"),
            (layer.self_attention, "linear_qkv"),
        ]:
            setattr(owner, name, DelayingLinear(getattr(owner, name)))


@cases(plain={}, overlapped=OVERLAP)
@pytest.mark.parametrize("source", ["zb-h1", "1f1b"])
@on_ranks(2)
def test_delayed_products_wait_for_w(source, options):
    import megatron_gpt as gpt

    theirs = gpt.Trainer(add_bias_linear=False)
    ddp = {"delay_wgrad_compute": True, **options}
    ours = gpt.Trainer(add_bias_linear=False, adapt=delay_products, ddp=ddp)
    for count in (4, 3):
        theirs.step(gpt.megatrons_func(), count)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "stage . cannot split")
            ours.step(schedc.megatron.get_forward_backward_func(source), count)
        gpt.assert_close(ours.gradients(), theirs.gradients())
    # Under zb-h1, the second rank's W is one microbatch behind its I.
    microbatches = 2 if (source, dist.get_rank()) == ("zb-h1", 1) else 1
    assert ours.models[0].decoder.layers[0].mlp.linear_fc1.most_waiting == 2 * microbatches


@on_ranks(2)
def test_delayed_products_that_would_be_lost_are_refused():
    import megatron_gpt as gpt

    trainer = gpt.Trainer(add_bias_linear=False, adapt=delay_products)
    assert_refused(trainer, "zb-h1", "set it in the DistributedDataParallelConfig too")
    trainer.chunks[0].ddp_config.delay_wgrad_compute = True
    trainer.config.use_transformer_engine_op_fuser = True
    assert_refused(trainer, "zb-h1", "use_transformer_engine_op_fuser")
