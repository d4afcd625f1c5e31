"""Tiny Hugging Face decoders and their batches."""

import torch
import transformers
from rank_pool import DEVICE

VOCABULARY = 96
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
_EXPERTS = {"num_experts_per_tok": 2, "experts_implementation": "eager"}
FAMILIES = {
    "llama": {**_SIZES, "tie_word_embeddings": True},
    "qwen3": _SIZES,
    "qwen3_moe": {**_SIZES, **_EXPERTS, "num_experts": 4, "moe_intermediate_size": 16},
    "gemma3_text": {
        **_SIZES,
        "sliding_window": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
    },
    "gpt2": {
        **{key: _SIZES[key] for key in ("vocab_size", "bos_token_id", "eos_token_id")},
        **{"n_embd": 32, "n_layer": 4, "n_head": 4, "n_positions": 64},
        **dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0),
    },
    "gpt_oss": {**_SIZES, **_EXPERTS, "num_local_experts": 4, "sliding_window": 4},
    "deepseek_v3": {
        **{key: each for key, each in _SIZES.items() if key != "head_dim"},
        **_EXPERTS,
        **{"num_key_value_heads": 4, "n_routed_experts": 4, "n_group": 2, "topk_group": 1},
        **{"first_k_dense_replace": 1, "moe_intermediate_size": 16, "v_head_dim": 8},
        **{"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4},
    },
}


def decoder(family="llama", dtype=torch.double, device=DEVICE, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **{**FAMILIES[family], **changes})
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).train()


def tokens(rows=4, length=12, seed=0, left=False):
    """Each row is padded to another extent."""
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(3, VOCABULARY, (rows, length), generator=generator)
    mask = torch.arange(length) < torch.randint(3, length + 1, (rows, 1), generator=generator)
    mask = mask.flip(1) if left else mask
    batch = {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.where(mask, -100)}
    return {name: each.to(DEVICE) for name, each in batch.items()}
