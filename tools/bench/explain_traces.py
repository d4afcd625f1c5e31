"""How right the costs are that `schedc explain` takes from traces, and how fast it reads them."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from profiled_pipelines import PYTORCH, SCHEDC, Job, record  # type: ignore[import-not-found]
from rank_pool import results_on_ranks  # type: ignore[import-not-found]

RANKS = 4
FORWARD = (0.03, 0.045, 0.03, 0.06)
SCHEDULES = [
    "1F1B",
    "GPipe",
    "Interleaved1F1B",
    "LoopedBFS",
    "InterleavedZeroBubble",
    "ZBVZeroBubble",
    "DualPipeV",
]
LARGE_BYTES = 1e9
# A child's peak memory starts at its parent's, so a small process stands between it and ours.
REPORT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def print_cost(title: str, words: list[str]) -> None:
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", REPORT_PEAK, *words])
    seconds = time.perf_counter() - start
    print(f"{title:34}{seconds:6.1f} s {int(output.split()[-1]) / 1e3:6.0f} MB", flush=True)


def explain(command: str, folder: Path) -> Any:
    """The report. The costs go into the folder."""
    words = [command, "explain", ".", "--emit-costs", "costs", "--json"]
    return json.loads(subprocess.check_output(words, cwd=folder))


def worst_error(command: str, job: Job) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        results_on_ranks(RANKS, record, job=job, folder=folder)
        explain(command, folder)
        costs = json.loads((folder / "costs").read_text())
    errors = (
        float(cost / (factor * FORWARD[stage % RANKS]) - 1)
        for key, factor in (("forward", 1), ("backward", 2))
        for stage, cost in enumerate(costs[key])
    )
    return max(errors, key=abs)


def repeat_steps(path: Path, times: int, period: float) -> None:
    """Rewrites a trace of one step as one of many, `period` microseconds apart."""
    trace = json.loads(path.read_text())
    events = trace.pop("traceEvents")
    with path.open("w") as out:
        out.write(json.dumps(trace)[:-1] + ', "traceEvents": [\n')
        for step in range(times):
            shifted = [{**event, "ts": event["ts"] + step * period} for event in events]
            out.write(",\n" * (step > 0) + json.dumps(shifted)[1:-1])
        out.write("]}")


def print_speed(command: str) -> None:
    """The traces of two ranks grow until the larger has the full size."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = Job("1F1B", microbatches=64, steps=1, forward=(0,), marks_steps=False)
        results_on_ranks(2, record, job=job, folder=folder)
        period = 2e6 * explain(command, folder)["step_seconds"] + 1e6
        large = folder / "rank-1.json"
        size = len(json.dumps(json.loads(large.read_text())))
        steps = int(LARGE_BYTES / size) + 1
        for rank in range(2):
            repeat_steps(folder / f"rank-{rank}.json", steps, period)
        total = sum(path.stat().st_size for path in folder.glob("*.json"))
        print(f"\nReading {steps} steps of two ranks, {total / 1e9:.2f} GB in all", end=" ")
        print("(target: 30 s and 1,000 MB for each GB)")
        print_cost("schedc explain", [command, "explain", name])
        load = "import json, sys; json.load(open(sys.argv[1]))"
        print_cost("json.load, of one rank alone", [sys.executable, "-c", load, str(large)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the path of schedc")
    command = os.path.abspath(parser.parse_args().command)
    # The ranks inherit these. The last keeps the profiler from logging each start and stop.
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", KINETO_LOG_LEVEL="6")
    print("The worst error in a stage's F or B, from traces of sleeping stages (target: 5%)")
    print(f"{'schedule':24}{'PyTorch':>9}{'schedc':>9}")
    for schedule in SCHEDULES:
        errors = (
            worst_error(command, Job(schedule, library, steps=1, forward=FORWARD))
            for library in (PYTORCH, SCHEDC)
        )
        print(f"{schedule:24}" + "".join(f"{error:9.1%}" for error in errors), flush=True)
    print_speed(command)


if __name__ == "__main__":
    main()
