"""Holds the models that `schedc estimate` reads against those that transformers builds."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
import transformers
from plan_command import COMMAND
from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING

PROJECT = Path(__file__).parents[2]
PUBLISHED = Path(os.environ.get("SCHEDC_SHARED_DATA", PROJECT.parent / "shared/data")) / "models"

#: Sizes that all differ, so that a formula with the wrong key gives a wrong count.
SMALL = dict(
    hidden_size=96,
    vocab_size=130,
    num_attention_heads=12,
    num_key_value_heads=4,
    head_dim=24,
    global_head_dim=40,
    num_global_key_value_heads=2,
    intermediate_size=112,
    intermediate_size_mlp=136,
    moe_intermediate_size=44,
    shared_expert_intermediate_size=52,
    moe_shared_expert_intermediate_size=52,
    moe_latent_size=28,
    num_experts=10,
    num_local_experts=10,
    n_routed_experts=10,
    n_shared_experts=3,
    num_experts_per_tok=5,
    top_k_experts=5,
    first_k_dense_replace=2,
    decoder_sparse_step=2,
    interleave_moe_layer_step=3,
    mlp_only_layers=[3],
    sliding_window=18,
    max_window_layers=3,
    attention_chunk_size=22,
    q_lora_rank=20,
    kv_lora_rank=36,
    v_head_dim=14,
    linear_num_key_heads=3,
    linear_num_value_heads=6,
    linear_key_head_dim=26,
    num_heads=3,
    n_groups=1,
    num_kv_shared_layers=1,
    pad_token_id=0,
)

SMALL_TOWER = dict(
    depth=3,
    num_hidden_layers=3,
    hidden_size=64,
    num_heads=4,
    num_attention_heads=4,
    num_key_value_heads=4,
    intermediate_size=72,
    out_hidden_size=96,
    patch_size=7,
    deepstack_visual_indexes=[1],
    vision_use_head=False,
)

#: What transformers cannot build, or schedc refuses, with the defaults alone.
NEEDED = {
    "deepseek_v2": dict(num_experts_per_tok=6),
    "gemma4": dict(hidden_size_per_layer_input=0),
    "gemma4_text": dict(hidden_size_per_layer_input=0),
    "ministral": dict(head_dim=128),
    "nemotron": dict(num_key_value_heads=4),
}

#: Attributes of a config class that are only worked out from its keys.
NOT_SETTABLE = {
    "deepseek_v4": "intermediate_size",
    "glm4_moe_lite": "head_dim",
    "qwen3_vl_moe": "sliding_window",
}

SWITCHES = """attention_bias attention_out_bias attention_k_eq_v enable_moe_block lm_head_bias
    mlp_bias qk_layernorm qkv_bias tie_word_embeddings use_bias use_conv_bias use_double_wide_mlp
    use_qk_norm use_sliding_window"""


def is_built(family):
    """Whether transformers has it as a whole model, and not just as a part of another."""
    if family not in CONFIG_MAPPING:
        return False
    whole = CONFIG_MAPPING[family]
    return whole.sub_configs or whole in MODEL_FOR_CAUSAL_LM_MAPPING


FAMILIES = sorted(p.stem for p in PROJECT.glob("planner/families/*.json") if is_built(p.stem))


def defaults_of(family):
    return CONFIG_MAPPING[family]().get_text_config()


def config_of(family, tower=None, **keys):
    """`keys` are the language model's, and `tower` has those of the vision tower."""
    keys = {**NEEDED.get(family, {}), **keys}
    if not CONFIG_MAPPING[family].sub_configs:
        return {"model_type": family, **keys}
    return {"model_type": family, "text_config": keys, "vision_config": tower or {}}


def small_keys(family):
    usual = defaults_of(family)
    keys = {key: size for key, size in SMALL.items() if hasattr(usual, key)}
    if family == "mamba2":
        keys["head_dim"] = 64
    keys.pop(NOT_SETTABLE.get(family), None)
    tower = {**SMALL_TOWER, "embed_dim": 32} if family == "qwen2_vl" else SMALL_TOWER
    return {**keys, "num_hidden_layers": 7, "tower": tower}


def estimate(folder):
    flags = "--gpu h100-80gb --gpus 1 --tp 1 --pp 1 --micro-batch 1 --global-batch 1 --seq-len 8"
    arguments = [COMMAND, "estimate", "--model", folder, "--json", *flags.split()]
    report = json.loads(subprocess.run(arguments, stdout=subprocess.PIPE, check=False).stdout)
    assert "parameters" in report, report["errors"]
    return report


def build(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    auto = "AutoModelForImageTextToText" if config.sub_configs else "AutoModelForCausalLM"
    with torch.device("meta"):
        return getattr(transformers, auto).from_config(config)


def mixer_of(config, index):
    window = getattr(config, "sliding_window", None)
    usual = "sliding_attention" if window else "full_attention"
    kind = config.layer_types[index] if getattr(config, "layer_types", None) else usual
    if kind in ("sliding_attention", "heavily_compressed_attention"):
        return f"sliding {window}"
    if kind == "chunked_attention":
        return f"chunked {config.attention_chunk_size}"
    if hasattr(config, "index_topk"):
        return f"sparse {config.index_topk + (window or 0)}"
    others = {"attention": "full", "moe": "no mixer", "mlp": "no mixer"}
    return others.get(kind, kind.removesuffix("_attention"))


def check(folder, config, tolerance=0):
    (folder / "config.json").write_text(json.dumps(config))
    report, model = estimate(folder), build(folder)
    count = sum(parameter.numel() for parameter in model.parameters())
    assert report["parameters"] == pytest.approx(count, rel=tolerance, abs=0)
    language = model.config.get_text_config()
    mixers, mlps = zip(*(layer.split(", ") for layer in report["model_layers"]), strict=True)
    assert list(mixers) == [mixer_of(language, i) for i in range(language.num_hidden_layers)]
    for mlp in mlps:
        if "experts" in mlp:
            active = getattr(language, "top_k_experts", None) or language.num_experts_per_tok
            assert mlp.startswith(f"{active} of ")


@pytest.mark.parametrize("family", FAMILIES)
def test_absent_keys_get_the_defaults_of_transformers(family, tmp_path):
    check(tmp_path, config_of(family, hidden_size=defaults_of(family).hidden_size))


@pytest.mark.parametrize("family", FAMILIES)
def test_small_models_as_typed_and_as_saved(family, tmp_path):
    keys = small_keys(family)
    check(tmp_path, config_of(family, **keys))
    transformers.AutoConfig.from_pretrained(tmp_path).save_pretrained(tmp_path)
    check(tmp_path, json.loads((tmp_path / "config.json").read_text()))


@pytest.mark.parametrize("family", FAMILIES)
def test_switches_turned_the_other_way(family, tmp_path):
    usual = defaults_of(family)
    turned = {key: not getattr(usual, key) for key in SWITCHES.split() if hasattr(usual, key)}
    config = config_of(family, **small_keys(family), **turned)
    # Where there is a tower, this key stands in two places, and they need not agree.
    config["tie_word_embeddings"] = not CONFIG_MAPPING[family]().tie_word_embeddings
    check(tmp_path, config)


@pytest.mark.parametrize("family", ["qwen2_vl", "qwen2_5_vl"])
def test_older_configs_have_the_language_model_at_the_top(family, tmp_path):
    config = config_of(family, **small_keys(family))
    check(tmp_path, {**config.pop("text_config"), **config, "tie_word_embeddings": True})


def test_mistral_follows_its_list_of_layers(tmp_path):
    kinds = ["full_attention"] + 6 * ["sliding_attention"]
    check(tmp_path, config_of("mistral", **small_keys("mistral"), layer_types=kinds))


@pytest.mark.parametrize("path", sorted(PUBLISHED.glob("*--*.json")), ids=lambda path: path.stem)
def test_published_configs(path, tmp_path):
    config = json.loads(path.read_text())
    if config["model_type"] not in FAMILIES:
        pytest.skip(f"transformers {transformers.__version__} lacks this type")
    # This transformers gives an indexer even to the layers of GLM-5.2 that share one.
    check(tmp_path, config, tolerance=1e-3 if "shared" in config.get("indexer_types", []) else 0)
