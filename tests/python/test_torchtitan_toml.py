"""A plan's torchtitan.toml, in the real trainer of 0.2, the last release to read TOML."""

import dataclasses
import itertools
import os

import pytest

if not pytest.importorskip("torchtitan").__version__.startswith("0.2"):
    pytest.skip("needs torchtitan 0.2", allow_module_level=True)

import titan_on_cpu  # noqa: F401

# isort: split
import torch
from plan_command import write_plan
from rank_pool import results_on_ranks
from torchtitan.config import ConfigManager
from torchtitan.distributed import ParallelDims
from torchtitan.models import llama3
from torchtitan.protocols.train_spec import register_train_spec
from torchtitan.train import Trainer

MODEL = llama3.TransformerModelArgs(dim=32, n_layers=6, n_heads=2, vocab_size=64, multiple_of=32)
SIZES = {
    "model_type": "llama",
    "num_hidden_layers": 6,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "intermediate_size": 96,
    "vocab_size": 64,
}
register_train_spec(
    "small",
    dataclasses.replace(
        llama3.get_train_spec(),
        model_args={"small": MODEL},
        build_tokenizer_fn=None,
        build_dataloader_fn=None,
    ),
)


def load(folder):
    arguments = """--job.config-file plan/torchtitan.toml --model.name small --model.flavor small
        --training.mixed-precision-param float32 --debug.seed 0"""
    os.chdir(folder)
    return ConfigManager().parse_args(arguments.split())


def weights_trained(folder):
    """Their names on this rank, and how many tokens the step took."""
    os.environ["LOCAL_RANK"] = "0"
    config = load(folder)
    trainer = Trainer(config)
    tokens = torch.randint(MODEL.vocab_size, (config.training.local_batch_size, 17))
    trainer.step = 1
    batches = itertools.repeat(({"input": tokens[:, :-1]}, tokens[:, 1:]))
    trainer.train_step(trainer.batch_generator(batches))
    names = [
        name.replace("_checkpoint_wrapped_module.", "")
        for part in trainer.model_parts
        for name, weight in part.named_parameters()
        if weight.grad.norm() > 0
    ]
    return names, trainer.gradient_accumulation_steps * tokens[:, 1:].numel()


@pytest.mark.parametrize(
    "flags",
    [
        "--chunks 1 --micro-batch 2 --recompute full",
        "--chunks 2 --micro-batch 1 --recompute none",
        "--chunks 3 --recompute selective --no-flash-attention --split half-layers",
    ],
)
def test_a_plan_trains_the_whole_model_on_the_whole_batch(flags, tmp_path):
    write_plan(tmp_path, SIZES, f"--gpus 2 --pp 2 --global-batch 8 --seq-len 16 {flags}")
    (first, tokens), (second, _) = results_on_ranks(2, weights_trained, folder=tmp_path)
    with torch.device("meta"):
        whole = llama3.Transformer(MODEL)
    assert sorted(first + second) == sorted(dict(whole.named_parameters()))
    assert tokens == 8 * 16


def test_the_degrees_of_a_plan_with_experts_make_a_mesh(tmp_path, monkeypatch):
    sizes = SIZES | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
    write_plan(tmp_path, sizes, "--gpus 16 --pp 2 --tp 2 --ep 2 --global-batch 8 --seq-len 16")
    monkeypatch.chdir(tmp_path)
    degrees = load(tmp_path).parallelism
    dims = ParallelDims(
        dp_replicate=degrees.data_parallel_replicate_degree,
        dp_shard=degrees.data_parallel_shard_degree,
        cp=degrees.context_parallel_degree,
        tp=degrees.tensor_parallel_degree,
        pp=degrees.pipeline_parallel_degree,
        ep=degrees.expert_parallel_degree,
        etp=degrees.expert_tensor_parallel_degree,
        world_size=16,
    )
    assert (dims.dp_shard, dims.ep, dims.etp) == (4, 2, 2)
