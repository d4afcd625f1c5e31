"""What the benchmarks of a step share: their schedules, and starting ranks over loopback."""

import os
import socket
import subprocess
from collections.abc import Callable, Sequence

RANKS = 2
# Each schedule's name in PyTorch, and the stages of a rank.
SCHEDULES: dict[str, tuple[str, Callable[[int], list[int]]]] = {
    "1f1b": ("1F1B", lambda rank: [rank]),
    "interleaved-1f1b": ("Interleaved1F1B", lambda rank: [rank, rank + RANKS]),
    "zbv": ("ZBVZeroBubble", lambda rank: [rank, 2 * RANKS - 1 - rank]),
}


def run_ranks(count: int, command: Sequence[str], timeout: float) -> str:
    """Runs `command` once for each rank, and returns what rank 0 printed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {
        **os.environ,
        "WORLD_SIZE": str(count),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    processes = [
        # As separate hosts, ranks may share a GPU.
        subprocess.Popen(
            command,
            env={**shared, "RANK": str(rank), "NCCL_HOSTID": f"rank-{rank}", "NCCL_NET": "Socket"},
            stdout=subprocess.PIPE if rank == 0 else subprocess.DEVNULL,
            text=True,
        )
        for rank in range(count)
    ]
    try:
        output = processes[0].communicate(timeout=timeout)[0]
        for process in processes:
            if process.wait(timeout) != 0:
                raise subprocess.CalledProcessError(process.returncode, command)
        return output
    finally:
        for process in processes:
            process.kill()
