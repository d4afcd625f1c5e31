"""Times `split` on a small Llama: with samples of unequal length, and with little memory."""

import argparse
import contextlib
import copy
import functools
import io
import math
import statistics
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.distributed.pipelining as theirs
from ranks import RANKS, run_ranks
from schedc.pipelining import split
from schedc.pipelining.native import peak_memory_of
from split_model import Part, seconds_of
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

SMALL_LLAMA = {
    "vocab_size": 2048,
    "hidden_size": 256,
    "intermediate_size": 688,
    "num_hidden_layers": 12,
    "num_attention_heads": 4,
    "use_cache": False,
}
MICROBATCHES = 8
SIGMA = 0.7
CPU = torch.device("cpu")
Batch = dict[str, torch.Tensor]


class Runner(NamedTuple):
    step: Callable[[Batch], object]
    #: It has this rank's weights and gradients.
    share: nn.Module


def batch_of(lengths: Sequence[int]) -> Batch:
    """As a collator makes it: padded to its own longest row."""
    tokens = torch.randint(SMALL_LLAMA["vocab_size"], (len(lengths), max(lengths)))
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return {"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens.where(mask, -100)}


def log_normal_batches(count: int, median: int) -> list[Batch]:
    drawn = torch.empty(count, MICROBATCHES).log_normal_(math.log(median), SIGMA)
    return [batch_of(lengths) for lengths in drawn.ceil().long().tolist()]


def ours(model: Any, example: Batch, checkpoints: bool = False, **options: Any) -> Runner:
    model = copy.deepcopy(model)
    if checkpoints:
        model.gradient_checkpointing_enable()
    with contextlib.redirect_stdout(io.StringIO()):
        pipeline = split(model, example, MICROBATCHES, optimizer_states=0, **options)
    return Runner(lambda batch: pipeline.step(**batch), pipeline)


def pytorch(model: Any, cut: Sequence[int]) -> Runner:
    """Its stages have fixed shapes, so each width gets a schedule. Attention needs no mask."""
    group, rank = dist.new_group(), dist.get_rank()
    part = Part(copy.deepcopy(model), cut, rank)
    loss_fn = functools.partial(model.loss_function, vocab_size=model.config.vocab_size)

    @functools.cache
    def schedule_for(_width: int) -> Any:
        stage = theirs.PipelineStage(part, rank, RANKS, CPU, group=group)
        return theirs.Schedule1F1B(stage, MICROBATCHES, loss_fn=loss_fn)

    def step(batch: Batch) -> None:
        inputs, target = ([batch["input_ids"]], None) if rank == 0 else ([], batch["labels"])
        schedule_for(batch["labels"].shape[1]).step(*inputs, target=target, return_outputs=False)

    return Runner(step, part)


def on_fullest_rank(own: int) -> int:
    most = torch.tensor(own)
    dist.all_reduce(most, dist.ReduceOp.MAX)
    return int(most)


def memory_of(runner: Runner, batches: Sequence[Batch]) -> tuple[int, int]:
    """The most that a step adds to the weights and their gradients, and the most with them."""
    held = 2 * sum(weight.nbytes for weight in runner.share.parameters())
    runner.step(batches[0])  # So that the gradients exist.
    added = max(peak_memory_of(CPU, functools.partial(runner.step, batch)) for batch in batches)
    runner.share.zero_grad()
    return on_fullest_rank(added), on_fullest_rank(held + added)


def take_turns(
    runners: dict[str, Runner], batches: Sequence[Batch], turns: int
) -> dict[str, float]:
    """The mean over the batches of the median step. The first turn only warms up."""
    seconds: dict[str, list[list[float]]] = {name: [[] for _ in batches] for name in runners}
    for _ in range(1 + turns):
        for index, batch in enumerate(batches):
            for name, (step, share) in runners.items():
                seconds[name][index].append(seconds_of(functools.partial(step, batch)))
                share.zero_grad()
    return {
        name: statistics.mean(statistics.median(times[1:]) for times in by_batch)
        for name, by_batch in seconds.items()
    }


def widest_of(batches: Sequence[Batch]) -> Batch:
    return max(batches, key=lambda batch: batch["labels"].shape[1])


def compare_orders(model: Any, batches: Sequence[Batch], turns: int) -> None:
    plain = ours(model, widest_of(batches), schedule="1f1b")
    runners = {
        "split": ours(model, widest_of(batches)),
        "our 1F1B, trimmed, in the order of arrival": plain,
        "PyTorch's 1F1B, padded": pytorch(model, plain.share.choice.cut),
    }
    seconds = take_turns(runners, batches, turns)
    print(f"\n{'Log-normal lengths (targets: 1.2x and 1.8x)':46}{'step, s':>9}{'over split':>12}")
    for name, own in seconds.items():
        print(f"{name:46}{own:9.3f}{own / seconds['split']:11.2f}x")
    print(f"cuts: {runners['split'].share.choice.cut}, and {plain.share.choice.cut} for 1F1B")


def compare_memory(title: str, model: Any, batches: Sequence[Batch], turns: int) -> None:
    example = widest_of(batches)
    plain = ours(model, example, schedule="1f1b")
    activations, total = memory_of(plain, batches)
    limit = total - activations // 2
    runners = {
        "split, under the limit": ours(model, example, memory_limit=limit),
        "our 1F1B, every layer checkpointed": ours(model, example, True, schedule="1f1b"),
        "split, every layer checkpointed": ours(model, example, True),
        "our 1F1B": plain,
    }
    seconds = take_turns(runners, batches, turns)
    print(f"\n{title}, at half of 1F1B's activations: {limit / 2**20:.0f} MiB with the weights")
    print(f"{'(target: faster than checkpointed)':46}{'step, s':>9}{'over split':>12}{'MiB':>6}")
    for name, own in seconds.items():
        ratio, peak = own / seconds["split, under the limit"], memory_of(runners[name], batches)[1]
        print(f"{name:46}{own:9.3f}{ratio:11.2f}x{peak / 2**20:6.0f}")
    print(runners["split, under the limit"].share.choice)


def run_rank(options: argparse.Namespace) -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(options.seed)
    batches = log_normal_batches(options.batches, options.length)
    equal = batch_of([2 * options.length] * MICROBATCHES)
    model = LlamaForCausalLM(LlamaConfig(**SMALL_LLAMA))
    if options.only in (None, "order"):
        compare_orders(model, batches, options.turns)
    if options.only in (None, "memory"):
        compare_memory("Log-normal lengths", model, batches, options.turns)
    if options.only in (None, "equal"):
        compare_memory("Equal lengths", model, [equal], 3 * options.turns)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=128, help="the median number of tokens")
    parser.add_argument("--batches", type=int, default=8)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["order", "memory", "equal"])
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        run_rank(options)
        return
    print(f"split: a small Llama, {MICROBATCHES} microbatches of one sequence each", flush=True)
    print(run_ranks(RANKS, [sys.executable, *sys.argv, "--as-rank"], timeout=3600), end="")


if __name__ == "__main__":
    main()
