"""Two ranks in network namespaces of their own lose the link between them, with no notice.

The test starts this file again, once for each rank.
"""

import itertools
import os
import re
import select
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
import schedc

TIMEOUT = 5
SLACK = 3
SECONDS_TO_START = 120
MICROBATCHES = 8
#: Within the fourth step, where each rank has messages both behind it and ahead of it.
FORWARDS_BEFORE_CUT = 3 * MICROBATCHES + 3
ADDRESSES = ["192.0.2.1", "192.0.2.2"]  # Reserved for examples. The namespaces reach nothing else.


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


@pytest.fixture
def namespaces():
    """One for each rank, joined only by a veth pair whose ends are veth0 and veth1."""
    names = [f"schedc-{os.getpid()}-{rank}" for rank in range(2)]
    with ExitStack() as cleanup:
        try:
            for name in names:
                ip(f"netns add {name}")
                cleanup.callback(ip, f"netns delete {name}")
            ip(f"-n {names[0]} link add veth0 type veth peer name veth1 netns {names[1]}")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot make network namespaces, which takes iproute2 and root: {error}")
        for rank, name in enumerate(names):
            ip(f"-n {name} address add {ADDRESSES[rank]}/30 dev veth{rank}")
            ip(f"-n {name} link set veth{rank} up")
            ip(f"-n {name} link set lo up")  # Rank 0 reaches its own store through it.
        yield names


@pytest.fixture
def ranks(namespaces):
    with ExitStack() as cleanup:
        processes = []
        for rank, name in enumerate(namespaces):
            process = subprocess.Popen(
                ["ip", "netns", "exec", name, sys.executable, __file__, str(rank)],
                env={**os.environ, "GLOO_SOCKET_IFNAME": f"veth{rank}"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
            )
            processes.append(cleanup.enter_context(process))
            cleanup.callback(process.kill)
        yield processes


def cut_link(namespaces):
    """Addresses all frames to nobody. Taking the link down would tell the ranks' kernel."""
    for rank, name in enumerate(namespaces):
        peer = ADDRESSES[1 - rank]
        ip(f"-n {name} neighbour replace {peer} lladdr 02:00:00:00:00:00 dev veth{rank}")


def next_line(process, deadline):
    is_ready = select.select([process.stdout], [], [], max(0, deadline - time.monotonic()))[0]
    assert is_ready, f"rank {process.args[-1]} said nothing in time"
    return process.stdout.readline().decode()


def test_both_ranks_name_the_action_and_the_peer_in_time(namespaces, ranks):
    assert next_line(ranks[1], time.monotonic() + SECONDS_TO_START) == "cut now\n"
    cut_link(namespaces)
    deadline = time.monotonic() + TIMEOUT + SLACK
    ranks[1].stdin.write(b"\n")

    for rank, process in enumerate(ranks):
        error = next_line(process, deadline)
        assert re.search(rf"\b{rank}(SEND|RECV)_[FB]\d", error)
        assert re.search(r"1f1b\.sched:\d+", error)
        assert f"rank {1 - rank}" in error
        assert f"timed out after {TIMEOUT} s" in error
    for process in ranks:
        assert process.wait(30) == 0  # Nor does anything hang on the way out.


def train_until_error(rank):
    import torch
    import torch.distributed as dist
    from schedc.pipelining import PipelineStage, Schedule1F1B

    forwards = itertools.count()

    def wait_for_cut(*_):
        if rank == 1 and next(forwards) == FORWARDS_BEFORE_CUT:
            print("cut now", flush=True)
            sys.stdin.readline()

    dist.init_process_group("gloo", f"tcp://{ADDRESSES[0]}:29500", rank=rank, world_size=2)
    module = torch.nn.Linear(4, 4)
    module.register_forward_hook(wait_for_cut)
    stage = PipelineStage(module, rank, 2, "cpu")
    schedule = Schedule1F1B(stage, MICROBATCHES, torch.nn.functional.mse_loss, timeout=TIMEOUT)
    x = torch.randn(MICROBATCHES, 4)
    dist.barrier()  # The ranks may start more than the timeout apart.
    try:
        while True:
            schedule.step(x) if stage.is_first else schedule.step(target=x)
    except schedc.Error as error:
        print(repr(str(error)), flush=True)


if __name__ == "__main__":
    train_until_error(int(sys.argv[1]))
