"""Times `schedc compile` beside PyTorch building and lowering the same schedule."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

RANKS, MICROBATCHES, CHUNKS = 64, 1024, 4


def measure_schedc(program: str, microbatches: int, runs: int) -> tuple[float, float]:
    """The median seconds and the highest megabytes of the whole process, writing to a file."""
    shape = ["-p", str(RANKS), "-m", str(microbatches), "-v", str(CHUNKS)]
    command = [program, "compile", "interleaved-1f1b", *shape, "--to", "torch-comms-csv"]
    seconds, megabytes = [], []
    for _ in range(runs):
        with tempfile.TemporaryFile() as output:
            start = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
            seconds.append(time.perf_counter() - start)
        if status != 0:
            raise subprocess.CalledProcessError(status, command)
        megabytes.append(usage.ru_maxrss * 1024 / 1e6)
    return statistics.median(seconds), max(megabytes)


def measure_pytorch() -> float:
    """Seconds to build, validate and lower. Importing torch is not counted, nor is any writing."""
    import torch_schedules

    start = time.perf_counter()
    torch_schedules.build("interleaved-1f1b", RANKS, MICROBATCHES, CHUNKS)
    return time.perf_counter() - start


def main(program: str) -> None:
    # Ours come first: a child's peak memory starts at its parent's, and torch is large.
    seconds, megabytes = measure_schedc(program, MICROBATCHES, runs=11)
    large_seconds, large_megabytes = measure_schedc(program, 10 * MICROBATCHES, runs=3)
    peer = measure_pytorch()

    actions = 2 * RANKS * CHUNKS * MICROBATCHES
    print(f"Compiling interleaved 1F1B, {actions:,} actions (target: 50x, under 300 MB)")
    print(f"PyTorch          {peer:7.2f} s")
    print(f"schedc           {seconds:7.2f} s {megabytes:6.0f} MB   {peer / seconds:.0f}x faster")
    print(
        f"schedc, 10x size {large_seconds:7.2f} s {large_megabytes:6.0f} MB   "
        f"{large_seconds / seconds:.1f}x the time, {large_megabytes / megabytes:.1f}x the memory"
    )


if __name__ == "__main__":
    main(sys.argv[1])
