"""The flags that `schedc plan` writes for Megatron-LM, through a real shell and into Megatron.

From 0.21 on, Megatron-Core ships Megatron-LM's parser and its validation. With an earlier version,
a table here puts the flags into Megatron's config.
"""

import argparse
import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import schedc
import torch.distributed as dist
from megatron_cases import needs_megatron
from plan_command import write_plan
from rank_pool import SECONDS_PER_TEST, results_on_ranks

pytestmark = needs_megatron
EXAMPLES = Path(__file__).parents[2] / "examples" / "models"
TINY = {
    "model_type": "llama",
    "num_hidden_layers": 6,
    "hidden_size": 16,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "vocab_size": 64,
}
#: The flags that have a field of their own in the config, and their types.
FIELDS = {
    "tensor_model_parallel_size": int,
    "context_parallel_size": int,
    "pipeline_model_parallel_size": int,
    "pipeline_model_parallel_layout": str,
    "recompute_granularity": str,
    "recompute_method": str,
    "recompute_num_layers": int,
}


def ships_parser():
    return importlib.util.find_spec("megatron.training") is not None


def plan(folder, model, flags):
    """The plan for Megatron as JSON, and the words that a shell makes of its file."""
    report = write_plan(folder, model, f"--top 1 --no-tune {flags}")
    script = "printf '%s\\n' $(cat megatron.args)"
    shell = ["bash", "-O", "failglob", "-O", "extglob", "-c", script]
    words = subprocess.run(
        shell, cwd=folder / "plan", check=True, capture_output=True, text=True
    ).stdout
    return report["megatron"], words.splitlines()


def parse_as_megatron_lm(words, model, gpus):
    from megatron.training.arguments import parse_args, validate_args

    own = (
        f"--num-layers {model['num_hidden_layers']} --hidden-size {model['hidden_size']} "
        f"--ffn-hidden-size {model['intermediate_size']} --max-position-embeddings 8192 "
        f"--num-attention-heads {model['num_attention_heads']} --group-query-attention "
        f"--num-query-groups {model['num_key_value_heads']} --disable-bias-linear --bf16 "
        "--transformer-impl local --no-rope-fusion --no-persist-layer-norm"
    ).split()
    if experts := model.get("num_local_experts"):
        own += ["--num-experts", str(experts), "--swiglu"]
    job = {"RANK": "1", "WORLD_SIZE": str(gpus), "CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    with (
        mock.patch.object(sys, "argv", ["pretrain_gpt.py", *own, *words]),
        mock.patch.dict(os.environ, job),
    ):
        return validate_args(parse_args())


def parse_by_table(words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    sizes = dict.fromkeys(["micro_batch_size", "global_batch_size", "seq_length"], int)
    for name, kind in (FIELDS | sizes).items():
        parser.add_argument("--" + name.replace("_", "-"), type=kind)
    for name in ("use-distributed-optimizer", "overlap-grad-reduce", "overlap-param-gather"):
        parser.add_argument("--" + name, action="store_true")
    parser.add_argument("--sequence-parallel", action="store_true")
    return parser.parse_args(words)


def train(words):
    """One step under Megatron's own schedule. Gives each stage's layers, and the rank's order."""
    import megatron_gpt as gpt
    from megatron.core.transformer.pipeline_parallel_layer_layout import (
        PipelineParallelLayerLayout,
    )

    gpus = dist.get_world_size()
    args = parse_as_megatron_lm(words, TINY, gpus) if ships_parser() else parse_by_table(words)
    names = [*FIELDS, "sequence_parallel"]
    options = {name: getattr(args, name) for name in names} | {"num_layers": 6}
    ranks, tensor = args.pipeline_model_parallel_size, args.tensor_model_parallel_size
    stages = PipelineParallelLayerLayout.get_num_stages_from_str(
        args.pipeline_model_parallel_layout
    )
    wrapper = ("use_distributed_optimizer", "overlap_grad_reduce", "overlap_param_gather")
    options |= {"pipeline": ranks, "chunks": stages // ranks, "tensor": tensor}
    options["ddp"] = {name: getattr(args, name) for name in wrapper}
    count = args.global_batch_size // args.micro_batch_size // (gpus // ranks // tensor)
    step = {"length": args.seq_length, "rows": args.micro_batch_size}
    trainer, _ = gpt.compare_with_megatron("interleaved-zb", [count], step=step, **options)

    rank = trainer.models[0].pg_collection.pp.rank()
    layers, order = {}, []
    for chunk, model in enumerate(trainer.models):
        stage = chunk * ranks + rank
        layers[stage] = len(model.decoder.layers)

        def note(_model, _inputs, output, stage=stage):
            order.append(f"{stage}F")
            output.register_hook(lambda _: order.append(f"{stage}B"))

        model.register_forward_hook(note)
    trainer.step(gpt.megatrons_func(), count, **step)
    return rank, layers, order, count


@pytest.mark.parametrize(
    ("gpus", "flags", "chunks"),
    [
        (2, "--tp 1 --chunks 1 --global-batch 3 --recompute full", 1),
        (2, "--tp 1 --chunks 2 --global-batch 4", 2),
        (2, "--tp 1 --chunks 3 --global-batch 2 --recompute selective", 3),
        (2, "--tp 1 --chunks 2 --global-batch 5", 1),  # Its rounds need a microbatch for each rank.
        (2, "--tp 1 --chunks 2 --global-batch 1", 1),
        (4, "--tp 2 --chunks 2 --global-batch 4", 2),
        (4, "--tp 1 --chunks 2 --global-batch 6", 1),
    ],
)
def test_megatron_trains_the_planned_layers_in_the_planned_order(tmp_path, gpus, flags, chunks):
    planned, words = plan(
        tmp_path, TINY, f"--gpus {gpus} --pp 2 --micro-batch 1 --seq-len 8 {flags}"
    )
    assert planned["chunks"] == chunks
    for rank, layers, order, count in results_on_ranks(gpus, train, words=words):
        assert layers == {stage: planned["split"][stage] for stage in range(rank, 2 * chunks, 2)}
        rows = schedc.check(planned["schedule"], 2, count, chunks).compile("rows").splitlines()
        assert order == re.findall(r"\d+[FB]", rows[rank])


def validate(words, model, gpus):
    import megatron_on_cpu  # noqa: F401
    from megatron.training.arguments import core_transformer_config_from_args

    args = parse_as_megatron_lm(words, model, gpus)
    args.padded_vocab_size = model["vocab_size"]
    config = core_transformer_config_from_args(args)
    return args.data_parallel_size, config.virtual_pipeline_model_parallel_size or 1


@pytest.mark.parametrize(
    ("name", "gpus", "flags"),
    [
        ("llama-3-8b", 8, "--global-batch 18 --pp 4"),
        ("llama-3-70b", 64, "--global-batch 128"),
        ("llama-3-70b", 64, "--global-batch 128 --trainer megatron --precision fp8"),
        ("mixtral-8x7b", 64, "--global-batch 96 --tp 2"),
    ],
)
def test_megatron_lm_accepts_the_plans_of_real_models(tmp_path, name, gpus, flags):
    if not ships_parser():
        pytest.skip("this Megatron-Core has no megatron.training")
    model = json.loads((EXAMPLES / f"{name}.json").read_text())
    planned, words = plan(tmp_path, model, f"--gpus {gpus} --seq-len 8192 {flags}")
    (result,) = results_on_ranks(1, validate, words=words, model=model, gpus=gpus)
    assert result == (planned["dp"], planned["chunks"])


def settings_of(words, model, gpus, names):
    import megatron_on_cpu  # noqa: F401
    from megatron.training.arguments import core_transformer_config_from_args

    args = parse_as_megatron_lm(words, model, gpus)
    args.padded_vocab_size = model["vocab_size"]
    config = core_transformer_config_from_args(args)
    return {name: getattr(config, name) for name in names}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "--tp 2 --etp 1 --ep 8 --ep-overlap --recompute layernorm,moe_act --dispatcher deepep",
            {
                "expert_tensor_parallel_size": 1,
                "overlap_moe_expert_parallel_comm": True,
                "recompute_modules": ["layernorm", "moe_act"],
                "moe_token_dispatcher_type": "flex",
                "moe_flex_dispatcher_backend": "deepep",
            },
        ),
        ("--recompute 3 --chunks 1", {"recompute_method": "block", "recompute_num_layers": 3}),
        ("--cuda-graphs partial", {"cuda_graph_impl": "transformer_engine"}),
        ("--cuda-graphs full --dispatcher hybridep", {"cuda_graph_impl": "full_iteration"}),
        ("--offload expert_fc1,moe_act", {"offload_modules": ["expert_fc1", "moe_act"]}),
        ("--prediction-layers 1", {"mtp_num_layers": 1}),
    ],
)
def test_megatron_lm_reads_the_settings_of_a_plan(tmp_path, flags, expected):
    if not ships_parser():
        pytest.skip("this Megatron-Core has no megatron.training")
    model = json.loads((EXAMPLES / "mixtral-8x7b.json").read_text())
    job = "--trainer megatron --gpus 64 --pp 4 --global-batch 256 --seq-len 4096"
    _, words = plan(tmp_path, model, f"{job} {flags}")
    words += ["--transformer-impl", "transformer_engine", "--position-embedding-type", "rope"]
    found = results_on_ranks(1, settings_of, words=words, model=model, gpus=64, names=[*expected])
    assert found == [expected]


def pretrain(folder, schedule):
    """The losses and the gradients' norms that Megatron-LM logs, with the flags of the plan."""
    own = (
        "--num-layers 6 --hidden-size 16 --num-attention-heads 2 --max-position-embeddings 8 "
        "--train-iters 5 --lr 0.01 --log-interval 1 --eval-iters 1 --eval-interval 3 "
        "--tokenizer-type NullTokenizer --vocab-size 64 --num-workers 0 --distributed-backend gloo "
        "--transformer-impl local --use-cpu-initialization --no-masked-softmax-fusion "
        "--no-rope-fusion --no-persist-layer-norm"
    )
    script = Path(__file__).with_name("megatron_pretrain.py")
    command = ["bash", "-c", f'exec "$0" "$1" {own} $(cat plan/megatron.args)']
    job = {"WORLD_SIZE": "2", "SCHEDULE": schedule, "STORE": f"file://{folder}/store-{schedule}"}
    processes = [
        subprocess.Popen(
            [*command, sys.executable, script],
            cwd=folder,
            env=os.environ | job | {"RANK": str(rank)},
            stdout=subprocess.PIPE if rank == 1 else subprocess.DEVNULL,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        log = processes[1].communicate(timeout=SECONDS_PER_TEST)[0]
        assert [process.wait(SECONDS_PER_TEST) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [float(number) for number in re.findall(r"(?:lm loss|value|grad norm): (\S+)", log)]


def test_megatron_lms_pretrain_takes_the_plan_and_trains_alike_under_our_schedule(tmp_path):
    if not ships_parser():
        pytest.skip("this Megatron-Core has no megatron.training")
    plan(tmp_path, TINY, "--gpus 2 --pp 2 --chunks 1 --micro-batch 1 --global-batch 5 --seq-len 8")
    theirs = pretrain(tmp_path, "")
    assert len(theirs) == 5 * 2 + 3  # Five steps, and three evaluations.
    assert pretrain(tmp_path, "zb-h1") == pytest.approx(theirs, rel=1e-5)
