"""Compares the library with PyTorch's own generators, which are run here and now.

    compare_library.py SCHEDC

Where PyTorch takes a shape, ours is no slower and no larger. Where it refuses one, ours is no
slower than PyTorch's at the next larger number of microbatches that it takes.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tools" / "bench"))
import torch_schedules

RANKS = (1, 3, 5, 6)
CHUNKS = {"interleaved-1f1b": (1, 2, 4), "looped-bfs": (1, 4), "interleaved-zb": (1, 2, 4)}


def simulate(schedc: str, *arguments: object) -> tuple[float, float]:
    """The makespan, and the highest peak of memory."""
    command = [schedc, "sim", "--json", *map(str, arguments)]
    figures = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return figures["makespan"], max(figures["peak_memory"])


def simulate_peer(schedc: str, name: str, *shape: int) -> tuple[float, float] | None:
    """None if PyTorch refuses the shape."""
    try:
        schedule = torch_schedules.build(name, *shape)
    except (ValueError, AssertionError):
        return None
    with tempfile.NamedTemporaryFile(suffix=".csv") as csv:
        schedule._dump_csv(csv.name, format="compute_only")
        return simulate(schedc, csv.name)


def shortfalls(schedc: str, name: str, ranks: int, chunks: int) -> Iterator[str]:
    peer_makespan = None
    # Downwards from a multiple of the ranks, which every generator takes.
    for microbatches in range(4 * ranks, 0, -1):
        peer = simulate_peer(schedc, name, ranks, microbatches, chunks)
        makespan, peak = simulate(schedc, name, "-p", ranks, "-m", microbatches, "-v", chunks)
        peer_makespan, peer_peak = peer or (peer_makespan, peak)
        if makespan > peer_makespan or peak > peer_peak:
            yield (
                f"{name} -p {ranks} -m {microbatches} -v {chunks}: makespan {makespan} against "
                f"{peer_makespan}, peak {peak} against {peer_peak}"
            )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    found = [
        line
        for name in torch_schedules.CLASS_NAMES
        for ranks in RANKS
        for chunks in CHUNKS.get(name, (2,))
        for line in shortfalls(sys.argv[1], name, ranks, chunks)
    ]
    sys.exit("\n".join(found) or None)
