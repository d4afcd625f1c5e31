"""Times `split` on SmolLM2-135M's architecture, beside PyTorch's schedules and the limit."""

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.distributed.pipelining as theirs
from ranks import RANKS, run_ranks
from schedc.pipelining import split
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

SMOLLM2_135M = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
    "use_cache": False,
}
MICROBATCHES = 4
LINE, LOOP, V = [0, 1], [0, 1, 0, 1], [0, 1, 1, 0]
#: PyTorch's schedules for each placement.
SCHEDULES = [
    (LINE, ["1F1B", "GPipe"]),
    (LOOP, ["Interleaved1F1B", "InterleavedZeroBubble", "LoopedBFS"]),
    (V, ["ZBVZeroBubble", "DualPipeV"]),
]


class Runner(NamedTuple):
    step: Callable[[], object]
    #: It has the gradients.
    model: nn.Module


class Part(nn.Module):
    """A stage for PyTorch, cut by hand."""

    def __init__(self, model: Any, cut: Sequence[int], stage: int) -> None:
        super().__init__()
        body, start = model.model, sum(cut[:stage])
        self.embed = body.embed_tokens if stage == 0 else nn.Identity()
        self.rotary = body.rotary_emb
        self.layers = body.layers[start : start + cut[stage]]
        self.head = nn.Sequential(*[body.norm, model.lm_head] if stage == len(cut) - 1 else [])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.embed(x)
        positions = self.rotary(x, torch.arange(x.shape[1])[None])
        for layer in self.layers:
            x = layer(x, position_embeddings=positions)
        return self.head(x)


def new_model() -> Any:
    torch.manual_seed(0)
    return LlamaForCausalLM(LlamaConfig(**SMOLLM2_135M))


def alone(model: Any, tokens: torch.Tensor, parts: int) -> Runner:
    def step() -> None:
        for part in tokens.chunk(RANKS)[dist.get_rank()].chunk(parts):
            model(input_ids=part, labels=part).loss.backward()

    return Runner(step, model)


def pytorch(
    model: Any, tokens: torch.Tensor, name: str, cut: Sequence[int], homes: list[int]
) -> Runner:
    """PyTorch knows nothing of ties, so the embedding's gradient is summed after its step."""
    group, rank = dist.new_group(), dist.get_rank()
    stages = [
        theirs.PipelineStage(Part(model, cut, n), n, len(cut), torch.device("cpu"), group=group)
        for n, home in enumerate(homes)
        if home == rank
    ]
    loss_fn = functools.partial(model.loss_function, vocab_size=model.config.vocab_size)
    schedule = theirs.schedules.get_schedule_class(name)(
        stages if len(stages) > 1 else stages[0], MICROBATCHES, loss_fn=loss_fn
    )

    def step() -> None:
        inputs = [tokens] if rank == homes[0] else []
        schedule.step(*inputs, target=tokens if rank == homes[-1] else None, return_outputs=False)
        if homes[0] != homes[-1]:
            dist.all_reduce(model.lm_head.weight.grad, group=group)

    return Runner(step, model)


def even_cut(stages: int) -> list[int]:
    """The first and the last stage have more to do, so the others take the remainder."""
    layers, spare = divmod(SMOLLM2_135M["num_hidden_layers"], stages)
    return [layers + (0 < stage <= spare) for stage in range(stages)]


def seconds_of(work: Callable[[], object]) -> float:
    dist.barrier()
    start = time.perf_counter()
    work()
    dist.barrier()
    return time.perf_counter() - start


def take_turns(runners: dict[str, Runner], turns: int) -> dict[str, list[float]]:
    """So that all meet the same load on the machine."""
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(turns):
        for name, (step, model) in runners.items():
            seconds[name].append(seconds_of(step))
            model.zero_grad()
    return seconds


def run_rank(length: int, turns: int) -> None:
    dist.init_process_group("gloo")
    model, ours = new_model(), new_model()
    tokens = torch.randint(model.config.vocab_size, (MICROBATCHES, length))
    batch = {"input_ids": tokens, "labels": tokens}
    start = time.perf_counter()
    pipeline = split(ours, batch, MICROBATCHES)
    choosing = time.perf_counter() - start
    cut, homes = pipeline.choice.cut, pipeline.choice.schedule.rank_of_stage

    runners = {
        "split": Runner(lambda: pipeline.step(**batch), pipeline),
        "alone, in 2 microbatches": alone(model, tokens, 2),
        "alone, in 1": alone(model, tokens, 1),
    }
    steps = take_turns({"split": runners["split"]}, 5)["split"]
    step = statistics.median(steps)
    error = pipeline.choice.seconds / step - 1
    print(f"the next 5 steps took {step:.2f} s, so that is off by {error:+.1%} (target: within 5%)")
    print(f"those steps range from {min(steps):.2f} to {max(steps):.2f} s")
    simulated = pipeline.choice.schedule.simulate().makespan
    print(f"the simulation alone gave {simulated:.2f} s, off by {simulated / step - 1:+.1%}")
    print(f"choosing took {choosing:.0f} s, or {choosing / step:.1f} steps (target: at most 10)\n")

    for placement, names in SCHEDULES:
        cuts = {"even": even_cut(len(placement))} | ({"our": cut} if placement == homes else {})
        for name in names:
            for kind, layers in cuts.items():
                runners[f"{name}, {kind} cut"] = pytorch(model, tokens, name, layers, placement)
    first = take_turns(runners, 2)  # These warm up, and find the contenders.

    finalists = ["split", *(name for name in first if "alone" in name), "1F1B, even cut"]
    others = sorted(first.keys() - finalists, key=lambda name: min(first[name]))
    for kind, count in [("even cut", 2), ("our cut", 1)]:
        finalists += [name for name in others if kind in name][:count]
    seconds = take_turns({name: runners[name] for name in finalists}, turns)
    report(first, seconds)
    dist.destroy_process_group()


def report(first: dict[str, list[float]], seconds: dict[str, list[float]]) -> None:
    """A ratio is the median of those within each turn."""
    print(f"{'':34}{'step, s':>9}{'steps':>7}{'over split':>12}")
    for name, (_, once) in first.items():
        times, base = (seconds[name], seconds) if name in seconds else ([once], first)
        pairs = zip(times, base["split"][-len(times) :], strict=True)
        ratio = statistics.median(theirs / ours for theirs, ours in pairs)
        print(f"{name:34}{statistics.median(times):9.2f}{len(times):7}{ratio:11.3f}x")
    print("targets: alone at least 0.952x, 1F1B at least 1.35x, every even cut at least 1.15x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=256, help="tokens in a microbatch")
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        run_rank(options.length, options.turns)
        return
    print(
        f"split: SmolLM2-135M, {MICROBATCHES} microbatches of {options.length} tokens", flush=True
    )
    print(run_ranks(RANKS, [sys.executable, *sys.argv, "--as-rank"], timeout=3600), end="")


if __name__ == "__main__":
    main()
