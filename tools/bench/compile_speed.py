"""Times `schedc compile` beside PyTorch building and lowering the same schedule."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

RANKS, MICROBATCHES, CHUNKS = 64, 1024, 4


class Usage(NamedTuple):
    seconds: float
    #: Outside the kernel, and so without the page faults, which a virtual machine can make slow.
    user_seconds: float
    megabytes: float


def measure_schedc(program: str, microbatches: int, runs: int) -> Usage:
    """The median times and the highest memory of the whole process, writing to a file."""
    shape = ["-p", str(RANKS), "-m", str(microbatches), "-v", str(CHUNKS)]
    command = [program, "compile", "interleaved-1f1b", *shape, "--to", "torch-comms-csv"]
    seconds, user_seconds, megabytes = [], [], []
    for _ in range(runs):
        with tempfile.TemporaryFile() as output:
            start = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
            seconds.append(time.perf_counter() - start)
        if status != 0:
            raise subprocess.CalledProcessError(status, command)
        user_seconds.append(usage.ru_utime)
        megabytes.append(usage.ru_maxrss * 1024 / 1e6)
    return Usage(statistics.median(seconds), statistics.median(user_seconds), max(megabytes))


def measure_pytorch() -> float:
    """Seconds to build, validate and lower. Importing torch is not counted, nor is any writing."""
    import torch_schedules

    start = time.perf_counter()
    torch_schedules.build("interleaved-1f1b", RANKS, MICROBATCHES, CHUNKS)
    return time.perf_counter() - start


def main(program: str) -> None:
    # Ours come first: a child's peak memory starts at its parent's, and torch is large.
    small = measure_schedc(program, MICROBATCHES, runs=11)
    large = measure_schedc(program, 10 * MICROBATCHES, runs=3)
    peer = measure_pytorch()

    actions = 2 * RANKS * CHUNKS * MICROBATCHES
    print(f"Compiling interleaved 1F1B, {actions:,} actions (target: 50x, under 300 MB)")
    print(f"PyTorch {peer:7.2f} s")
    print(
        f"schedc  {small.seconds:7.2f} s {small.megabytes:6.0f} MB   "
        f"{peer / small.seconds:.0f}x faster"
    )
    print("\nTen times as many actions (target: about 10x)")
    for name, unit, once, tenfold in zip(
        ("time", "outside the kernel", "memory"), ("s", "s", "MB"), small, large, strict=True
    ):
        print(f"{name:20}{tenfold:8.2f} {unit:3}{tenfold / once:6.1f}x")


if __name__ == "__main__":
    main(sys.argv[1])
