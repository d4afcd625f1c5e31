"""A trainer's loop around Megatron-Core's GPTModel, on the CPU. Only ranks import it."""

import megatron_on_cpu  # noqa: F401

# isort: split
import copy
import functools
import gc
import zlib

import schedc.megatron
import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.enums import ModelType
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import (
    get_gpt_layer_local_spec,
    get_gpt_mtp_block_spec,
)
from megatron.core.pipeline_parallel import get_forward_backward_func as megatrons_func
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.module import Float16Module

VOCABULARY = 64
_GROUPS_OF_OTHERS = len(dist.distributed_c10d._world.pg_map)
_layout = None


def lay_out(tensor, pipeline, chunks, expert):
    """Makes Megatron's process groups, unless it has these already."""
    global _layout
    if _layout != (wanted := (tensor, pipeline, expert)):
        parallel_state.destroy_model_parallel()
        gc.collect()
        # Megatron only forgets its groups, and each has threads.
        for group in list(dist.distributed_c10d._world.pg_map)[_GROUPS_OF_OTHERS:]:
            dist.destroy_process_group(group)
        parallel_state.initialize_model_parallel(
            tensor, pipeline, expert_model_parallel_size=expert, create_gloo_process_groups=False
        )
        _layout = wanted
    parallel_state.set_virtual_pipeline_model_parallel_world_size(chunks if chunks > 1 else None)


class Trainer:
    """`settings` go to Megatron's config, and `ddp` to its wrapper's. A weight's first value
    depends on its name in the whole model, so all placements start from one model."""

    def __init__(
        self,
        pipeline=2,
        chunks=1,
        tensor=1,
        *,
        tied=False,
        ddp=None,
        wraps=True,
        aligns=False,
        in_v=False,
        counts_tokens=True,
        vocabulary=VOCABULARY,
        adapt=lambda model: None,
        **settings,
    ):
        lay_out(tensor, pipeline, chunks, settings.get("expert_model_parallel_size", 1))
        defaults = {
            "num_layers": 4,
            "hidden_size": 16,
            "num_attention_heads": 2,
            "moe_token_dispatcher_type": "alltoall",
            "hidden_dropout": 0,
            "attention_dropout": 0,
            "use_cpu_initialization": True,
            "pipeline_dtype": settings.get("params_dtype", torch.float32),
            "tensor_model_parallel_size": tensor,
            "pipeline_model_parallel_size": pipeline,
            "virtual_pipeline_model_parallel_size": chunks if chunks > 1 else None,
            # Over Gloo, batched messages between two interleaved ranks get mixed up.
            "batch_p2p_comm": False,
            "overlap_p2p_comm": chunks > 1,
            "finalize_model_grads_func": finalize_model_grads,
        }
        self.config = TransformerConfig(**defaults | settings)
        self.seed = parallel_state.get_data_parallel_rank()
        self.vocabulary = vocabulary
        self.counts_tokens = counts_tokens
        groups = schedc.megatron.v_process_groups() if in_v else [None] * chunks
        self.models = [self._model(chunk, tied, own) for chunk, own in enumerate(groups)]
        for model in self.models:
            adapt(model)
        self.chunks = self.models
        if wraps:
            self._wrap(ddp or {}, aligns)

    def _wrap(self, ddp, aligns):
        config = self.config
        self.chunks = [
            DistributedDataParallel(
                config,
                DistributedDataParallelConfig(grad_reduce_in_fp32=True, **ddp),
                Float16Module(config, model) if config.bf16 else model,
            )
            for model in self.models
        ]

        def of_each_chunk(name):
            methods = [getattr(chunk, name) for chunk in self.chunks]
            return methods if len(methods) > 1 else methods[0]

        if self.chunks[0].ddp_config.overlap_grad_reduce:
            config.no_sync_func = of_each_chunk("no_sync")
            config.grad_sync_func = of_each_chunk("start_grad_sync") if aligns else None
        if self.chunks[0].ddp_config.align_param_gather:
            config.param_sync_func = of_each_chunk("start_param_sync")

    def _model(self, chunk, tied, groups):
        config = self.config
        chunks = config.virtual_pipeline_model_parallel_size
        rank = groups.pp.rank() if groups else parallel_state.get_pipeline_model_parallel_rank()
        stage = chunk * config.pipeline_model_parallel_size + rank
        vp_stage = chunk if chunks else None
        spec = get_gpt_layer_local_spec(config.num_moe_experts)
        model = GPTModel(
            config,
            spec,
            self.vocabulary,
            max_sequence_length=256,
            pre_process=stage == 0,
            post_process=stage == (chunks or 1) * config.pipeline_model_parallel_size - 1,
            share_embeddings_and_output_weights=tied,
            mtp_block_spec=config.mtp_num_layers
            and get_gpt_mtp_block_spec(config, spec, False, vp_stage),
            pg_collection=groups,
            vp_stage=vp_stage,
        )
        model.model_type = ModelType.encoder_or_decoder
        if config.defer_embedding_wgrad_compute:  # It expects Transformer Engine in the decoder.
            for layer in model.decoder.modules():
                layer.config = copy.copy(config)
                layer.config.defer_embedding_wgrad_compute = False
        for name, weight in named_weights(model):
            is_copy = getattr(weight, "shared", False)
            name = "embedding.word_embeddings.weight" if is_copy else name
            if getattr(weight, "tensor_model_parallel", False):
                name += str(parallel_state.get_tensor_model_parallel_rank())
            generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
            weight.data.copy_(0.2 * torch.randn(weight.shape, generator=generator))
        return model

    def batches(self, lengths, rows):
        generator = torch.Generator().manual_seed(self.seed)
        for length in lengths:
            text = torch.randint(self.vocabulary, (rows, length + 1), generator=generator)
            yield text[:, :-1], text[:, 1:], torch.rand(rows, length, generator=generator) < 0.8

    def forward_step(self, batches, model):
        tokens, labels, mask = next(batches)
        rows, length = tokens.shape
        positions = torch.arange(length).expand(rows, length)
        future = torch.ones(1, 1, length, length, dtype=torch.bool).triu(1)
        output = model(tokens, positions, future, labels=labels, loss_mask=mask.float())
        return output, functools.partial(self.loss, mask)

    def loss(self, mask, losses, non_loss_data=False):
        if non_loss_data:
            return losses.detach()
        total = (losses * mask).sum()
        report = {"loss": total.detach().clone()}
        return (total, mask.sum().int(), report) if self.counts_tokens else (total, report)

    def step(self, function, microbatches, length=8, rows=2, lengths=None, **arguments):
        """Starts from empty gradient buffers, and gives what `function` does."""
        for chunk in self.chunks:
            if isinstance(chunk, DistributedDataParallel):
                chunk.zero_grad_buffer()
        torch.manual_seed(0)  # For dropout.
        lengths = lengths or [length] * microbatches
        usual = {
            "forward_step_func": self.forward_step,
            "data_iterator": [self.batches(lengths, rows) for _ in self.chunks],
            "model": self.chunks,
            "num_microbatches": microbatches,
            "seq_length": length,
            "micro_batch_size": rows,
        }
        return function(**usual | arguments)

    def gradients(self):
        return {
            name: weight.main_grad.clone()
            for model in self.models
            for name, weight in named_weights(model)
            if weight.requires_grad
        }


def named_weights(model):
    """Under the names that they have in the whole model."""
    for name, weight in model.named_parameters():
        if name.startswith("decoder.layers."):
            index, rest = name.removeprefix("decoder.layers.").split(".", 1)
            name = f"decoder.layers.{model.decoder.layers[int(index)].layer_number - 1}.{rest}"
        yield name, weight


def assert_close(ours, theirs, tolerance=1e-5):
    """Each gradient, to within a share of its largest value."""
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        bound = tolerance * expected.abs().max().item() + 1e-9
        torch.testing.assert_close(ours[name], expected, rtol=0, atol=bound, msg=name)


def compare_with_megatron(source, counts, tolerance=1e-5, step=None, **options):
    """Takes a step for each count of microbatches, on each of two equal models."""
    theirs, ours = Trainer(**options), Trainer(**options)
    for count in counts:
        expected = theirs.step(megatrons_func(), count, **step or {})
        function = schedc.megatron.get_forward_backward_func(source)
        torch.testing.assert_close(ours.step(function, count, **step or {}), expected)
        assert_close(ours.gradients(), theirs.gradients(), tolerance)
    assert any(gradient.any() for gradient in ours.gradients().values())
    return ours, function


def compare_with_unsplit(source, counts, step=None, **options):
    """For the shapes that Megatron's own pipelines refuse. All ranks are one pipeline."""
    alone = options | {"pipeline": 1, "chunks": 1, "in_v": False}
    alone.pop("pipeline_model_parallel_layout", None)
    whole = Trainer(**alone)
    whole.seed = 0  # Its replicas all take the same data, so their mean is that of one.
    expected = []
    for count in counts:
        expected.append((whole.step(megatrons_func(), count, **step or {}), whole.gradients()))
    ours = Trainer(**options | {"pipeline": dist.get_world_size()})
    for count, (losses, gradients) in zip(counts, expected, strict=True):
        results = ours.step(schedc.megatron.get_forward_backward_func(source), count, **step or {})
        has_loss = any(model.post_process for model in ours.models)
        torch.testing.assert_close(results, losses if has_loss else [])
        own = ours.gradients()
        assert_close(own, {name: gradients[name] for name in own})
    return ours
