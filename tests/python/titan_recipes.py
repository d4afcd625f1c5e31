"""Recipes for torchtitan 0.3 and 0.4: small copies of their debug models, with their default
checkpointing and their chunked loss. Plain attention stands in for kernels that need a GPU, and
random tokens for a data set."""

import itertools
from dataclasses import dataclass, replace

import titan_on_cpu  # noqa: F401

# isort: split
import torch
import torchtitan
from torchtitan.components.loss import ChunkedLossWrapper, CrossEntropyLoss
from torchtitan.components.tokenizer import BaseTokenizer
from torchtitan.config import TrainingConfig
from torchtitan.models import llama3, qwen3
from torchtitan.models.common import attention
from torchtitan.trainer import Trainer

IS_0_3 = torchtitan.__version__.startswith("0.3")
LAYERS, WIDTH, HEADS, VOCABULARY, EXPERTS, LENGTH = 6, 32, 2, 64, 4, 16
SPLIT = "module_fqns_per_model_part" if IS_0_3 else "pipeline_parallel_module_fqns_per_model_part"

if IS_0_3:
    from torchtitan.components.dataloader import BaseDataLoader
    from torchtitan.components.optimizer import default_adamw
    from torchtitan.components.validate import Validator
    from torchtitan.config import ParallelismConfig

    PlainAttention = attention.ScaledDotProductAttention
else:
    from torchtitan.components.data.loader import BaseDataLoader
    from torchtitan.components.data.types import TokenizedTrainingMicrobatch
    from torchtitan.components.optim import AdamW
    from torchtitan.components.validator import Validator
    from torchtitan.config.parallelism import ParallelismConfig

    class PlainAttention(attention.VarlenInnerAttention):
        """Takes the real metadata, whose shape differs between microbatches."""

        @dataclass(kw_only=True, slots=True)
        class Config(attention.VarlenInnerAttention.Config):
            pass

        def forward(self, q_THK, k_THK, v_THV, *, attention_metadata, scale, enable_gqa):
            tokens = torch.arange(len(q_THK))
            document = torch.bucketize(tokens, attention_metadata.cu_seq_q, right=True)
            mask = (document[:, None] == document) & (tokens[:, None] >= tokens)
            q, k, v = (tensor.transpose(0, 1)[None] for tensor in (q_THK, k_THK, v_THV))
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, mask, scale=scale, enable_gqa=enable_gqa
            )[0].transpose(0, 1)


class NoTokenizer(BaseTokenizer):
    @dataclass(kw_only=True, slots=True)
    class Config(BaseTokenizer.Config):
        pass

    def __init__(self, config, tokenizer_path):
        super().__init__()

    encode = decode = get_vocab_size = None


class RandomTokens(BaseDataLoader):
    """The n-th sequence is the same however sequences are dealt to replicas and microbatches."""

    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):
        # The validator sets one of these.
        repeat: bool = True
        infinite: bool = True

    def __init__(self, config, *, dp_world_size, dp_rank, **sizes):
        self._numbers = itertools.count(dp_rank, dp_world_size)
        self._rows = sizes.get("local_batch_size") or sizes["num_tokens_per_microbatch"] // LENGTH

    def __iter__(self):
        while True:
            rows = [_sequence(next(self._numbers)) for _ in range(self._rows)]
            inputs, labels, positions = map(torch.stack, zip(*rows, strict=True))
            if IS_0_3:
                yield {"input": inputs, "positions": positions}, labels
                continue
            yield TokenizedTrainingMicrobatch(
                input=inputs.flatten(),
                labels=labels.flatten(),
                positions=positions.flatten(),
                padding_mask=torch.zeros(inputs.numel(), dtype=torch.bool),
                loss_token_counts=(labels >= 0).sum(),
                routing_token_counts=torch.tensor([inputs.numel()]),
            )

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


def _sequence(number):
    """Sequences differ in their count of documents, and of labels."""
    generator = torch.Generator().manual_seed(number)
    tokens = torch.randint(VOCABULARY, (LENGTH + 1,), generator=generator)
    labels = tokens[1:].clone()
    labels[: number % 5] = -100
    return tokens[:-1], labels, torch.arange(LENGTH) % (LENGTH - 5 * (number % 3))


def recipe(microbatches=4, *, sequences=None, has_experts=False, validations=0, **parallelism):
    """`sequences` is the global batch, and `validations` the number of batches to validate on after
    each step. Further arguments are fields of `parallelism`."""
    parallelism = ParallelismConfig(**{"pipeline_parallel_degree": 2, **parallelism})
    common = {
        "parallelism": parallelism,
        "training": TrainingConfig(
            steps=3, disable_cuda_graphs=True, mixed_precision_param="float32"
        ),
        "loss": ChunkedLossWrapper.Config(
            num_chunks=2, loss_fn=CrossEntropyLoss.Config(global_vocab_size=VOCABULARY)
        ),
        "tokenizer": NoTokenizer.Config(),
        "dataloader": RandomTokens.Config(),
        "hf_assets_path": ".",
    }
    validation = {"freq": 1, "steps": validations or 1, "dataloader": RandomTokens.Config()}
    family, flavor = (qwen3, "debugmodel_moe") if has_experts else (llama3, "debugmodel")
    # Experts multiply in bfloat16, so weights that differ in a last bit would soon drift apart.
    adam = {"lr": 0.0 if has_experts else 1e-3, "eps": 1e-4}
    if IS_0_3:
        config = Trainer.Config(model_spec=family.model_registry(flavor), **common)
        model = config.model_spec.model
        config.training.seq_len = LENGTH
        config.training.local_batch_size = microbatches
        config.training.global_batch_size = sequences or -1
        config.optimizer = default_adamw(**adam)
        config.lr_scheduler.warmup_steps = 1
        config.validator = Validator.Config(enable=validations > 0, **validation)
    else:
        model = family.build_model_config(flavor, seq_len=LENGTH, parallelism=parallelism)
        model.local_compile_regions = []
        common["training"].max_context_length = LENGTH
        config = Trainer.Config(model=model, **common)
        parallelism.num_pp_microbatches = microbatches
        config.training.num_tokens_per_microbatch_per_dp_rank = LENGTH
        config.training.num_tokens_per_train_step = sequences * LENGTH if sequences else -1
        config.optim.optimizer.optimizers = [AdamW.Config(pattern=".*", **adam)]
        config.optim.lr_scheduler.warmup_steps = 1
        config.validator = Validator.Config(**validation) if validations else None
    _shrink(model, has_experts, parallelism)
    for layer in model.layers:
        layer.attention.inner_attention = PlainAttention.Config(
            sharding_config=layer.attention.inner_attention.sharding_config
        )
    config.metrics.log_freq = 1
    config.debug.seed = 0
    return config


def _shrink(model, has_experts, parallelism):
    model.dim, model.vocab_size = WIDTH, VOCABULARY
    model.tok_embeddings.num_embeddings, model.tok_embeddings.embedding_dim = VOCABULARY, WIDTH
    model.norm.normalized_shape = WIDTH
    model.lm_head.in_features, model.lm_head.out_features = WIDTH, VOCABULARY
    sizes = {
        "n_layers": LAYERS,
        "dim": WIDTH,
        "n_heads": HEADS,
        "n_kv_heads": HEADS,
        "attn_backend": "varlen",
        "rope": replace(model.layers[0].attention.rope, dim=WIDTH // HEADS),
    }
    if not IS_0_3:
        sizes["enable_sp"] = parallelism.enable_sequence_parallel
    if not has_experts:
        flavors = llama3 if IS_0_3 else llama3.flavors
        model.layers = flavors._build_llama3_layers(hidden_dim=2 * WIDTH, **sizes)
        return
    sizes |= {"head_dim": WIDTH // HEADS, "moe_hidden_dim": WIDTH, "num_experts": EXPERTS}
    if IS_0_3:
        model.layers = qwen3._build_qwen3_moe_layers(top_k=2, moe_comm_backend="standard", **sizes)
    else:
        has_ep = parallelism.expert_parallel_degree > 1
        model.layers = qwen3.flavors._build_qwen3_moe_layers(top_k=2, enable_ep=has_ep, **sizes)
