"""Times a step of Megatron-Core's GPTModel under Megatron's own schedules, and under schedc's.

It takes the trainer's loop and the stand-ins for CUDA from tests/python, which must be on the path.
"""

import argparse
import importlib
import json
import random
import statistics
import sys
import time
from typing import Any

from ranks import RANKS, run_ranks

MODEL = {"num_layers": 4, "hidden_size": 512, "num_attention_heads": 8, "vocabulary": 512}
BATCH = {"length": 128, "rows": 2}
MICROBATCHES = (2, 4, 8)
TURNS = 25
#: Each row's library, schedule and chunks. The first is the one to beat.
ROWS = [
    ("Megatron", "1f1b", 1),
    ("Megatron", "interleaved-1f1b", 2),
    ("schedc", "1f1b", 1),
    ("schedc", "zb-h1", 1),
    ("schedc", "interleaved-zb", 2),
]


def time_turns(microbatches: int) -> list[list[float]]:
    """The rows take turns, so that all meet the same load on the machine."""
    import torch.distributed as dist

    gpt: Any = importlib.import_module("megatron_gpt")
    import schedc.megatron

    trainers = {chunks: gpt.Trainer(RANKS, chunks, **MODEL) for chunks in (1, 2)}

    def step(library: str, schedule: str, chunks: int) -> float:
        function = (
            schedc.megatron.get_forward_backward_func(schedule)
            if library == "schedc"
            else gpt.megatrons_func(RANKS, chunks if chunks > 1 else None)
        )
        dist.barrier()
        start = time.perf_counter()
        trainers[chunks].step(function, microbatches, **BATCH)
        dist.barrier()
        return time.perf_counter() - start

    shuffler = random.Random(0)  # Both ranks draw the same orders.

    def turn() -> list[float]:
        """In a new order each time, since a row finds the caches as the one before left them."""
        seconds = {row: step(*row) for row in shuffler.sample(ROWS, len(ROWS))}
        return [seconds[row] for row in ROWS]

    warm_up = 3  # schedc orders its transfers by the times of its first three steps.
    return [turn() for _ in range(warm_up + TURNS)][warm_up:]


def run_rank(microbatches: int) -> None:
    import torch.distributed as dist

    dist.init_process_group("gloo")
    result = time_turns(microbatches)
    dist.destroy_process_group()
    print(json.dumps(result))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--as-rank", type=int, help=argparse.SUPPRESS)
    if microbatches := parser.parse_args().as_rank:
        return run_rank(microbatches)
    print("Megatron-Core, a step in ms (target: 1.1 times as fast as Megatron's 1F1B)")
    print(f"{'microbatches':14}{'run by':10}{'schedule':18}{'step':>7}{'speed-up':>10}", flush=True)
    for count in MICROBATCHES:
        output = run_ranks(RANKS, [sys.executable, __file__, "--as-rank", str(count)], 900)
        turns = json.loads(output.splitlines()[-1])
        for row, (library, schedule, _) in enumerate(ROWS):
            taken = 1e3 * statistics.median(turn[row] for turn in turns)
            # Within each turn, since the machine's speed drifts.
            speed_up = statistics.median(turn[0] / turn[row] for turn in turns)
            print(f"{count:<14}{library:10}{schedule:18}{taken:7.0f}{speed_up:9.2f}x", flush=True)


if __name__ == "__main__":
    main()
