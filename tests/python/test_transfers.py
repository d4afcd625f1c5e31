"""What a step asks of the memory, the store and NCCL's options."""

import contextlib
import contextvars
import os
import socket
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import schedc
import torch
import torch.distributed as dist
from rank_pool import on_ranks
from schedc.pipelining import PipelineStage, Schedule1F1B
from schedc.pipelining.nccl import transfer_group
from torch import nn
from twins import WIDTH, Twins, data

ROWS = 5


@pytest.mark.parametrize("source", ["1f1b", "interleaved-1f1b"])
@on_ranks(2)
def test_one_tensor_crosses_a_boundary_with_no_copy(source):
    twins = Twins(source, 2, make=lambda stage: nn.Linear(WIDTH, WIDTH, bias=False))
    schedule = twins.schedule()
    x, y = data(2 * ROWS)
    with torch.profiler.profile(record_shapes=True) as profile:
        twins.call(schedule.step, x, y, return_outputs=False)
    products = [event for event in profile.events() if event.name == "aten::mm"]
    assert [ROWS, WIDTH] in products[0].input_shapes
    copies = [event for event in profile.events() if event.name in ("aten::copy_", "aten::clone")]
    assert not [event for event in copies if [ROWS, WIDTH] in event.input_shapes]


@on_ranks(2)
def test_a_file_store_does_not_grow():
    store = dist.group.WORLD.get_group_store()
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    twins = Twins("1f1b", 2)
    schedule = twins.schedule(dynamic_shapes=True)
    for _ in range(4):  # The measured costs go through the store, once.
        twins.step(schedule, *data(2))
    before = os.path.getsize(store.path)
    for rows in range(2, 10):
        twins.step(schedule, *data(2 * rows))
    assert os.path.getsize(store.path) == before
    dist.barrier()


@on_ranks(2)
def test_no_thread_is_given_another_scheduling_policy():
    twins = Twins("1f1b", 2)
    twins.step(twins.schedule(), *data(2))
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            assert os.sched_getscheduler(int(thread)) == os.sched_getscheduler(0)


EVALUATE_AND_END = """
import os, sys, time, torch, torch.distributed as dist
from schedc.pipelining import PipelineStage, ScheduleGPipe
rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=sys.argv[2], rank=rank, world_size=3)

class AfterRankZero(torch.nn.Linear):
    def forward(self, x):
        if rank == 1:
            sys.stdin.read()
        return super().forward(x)

schedule = ScheduleGPipe(PipelineStage(AfterRankZero(4, 4), rank, 3, "cpu"), 1)
output = schedule.eval(*[torch.ones(2, 4)] if rank == 0 else [])
assert (output is not None) == (rank == 2)
os._exit(0)
"""


def test_the_rank_that_serves_the_store_may_end_first():
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
        ranks = [
            subprocess.Popen(
                [sys.executable, "-c", EVALUATE_AND_END, str(rank), address], stdin=subprocess.PIPE
            )
            for rank in range(3)
        ]
        try:
            for rank in ranks:
                rank.communicate(timeout=120)
                assert rank.returncode == 0
        finally:
            for rank in ranks:
                rank.kill()


def test_a_backward_runs_in_the_trainers_context():
    setting = contextvars.ContextVar("setting")
    setting.set("the trainer's")
    seen = []
    layer = nn.Linear(1, 1)
    layer.weight.register_hook(lambda _: seen.append(torch._C._get_obj_in_tls("context")[setting]))
    Schedule1F1B(PipelineStage(layer, 0, 1, "cpu"), 1, lambda out, _: out.sum()).step(torch.ones(1))
    assert seen == ["the trainer's"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this torch has no CUDA")
def test_a_gpu_is_all_that_cuda_lacks():
    with pytest.raises(schedc.Error, match="cannot use CUDA: no GPU was found"):
        Schedule1F1B(PipelineStage(nn.Identity(), 0, 1, "cuda"), 1).step(torch.ones(1))


def nccl_group(device_id):
    """A stand-in with NCCL's real options."""
    if not dist.is_nccl_available():
        pytest.skip("this torch has no NCCL")
    group = mock.Mock(bound_device_id=device_id, options=dist.ProcessGroupNCCL.Options())
    group.size.return_value = 2
    group._get_backend.return_value = SimpleNamespace(options=group.options)
    return group


def test_a_lazy_group_limits_its_sms_while_its_pairs_connect():
    group = nccl_group(None)
    unset = group.options.config.max_ctas
    with transfer_group(group, torch.device("cuda"), 4) as carrier:
        assert carrier is group
        assert group.options.config.max_ctas == 4
    assert group.options.config.max_ctas == unset

    group.options.config.max_ctas = 9
    with transfer_group(group, torch.device("cuda"), 4):
        assert group.options.config.max_ctas == 9


def test_an_eager_group_is_copied_once_with_a_limit():
    device = torch.device("cuda", 0)
    group = nccl_group(device)
    with (
        mock.patch.object(dist, "group", SimpleNamespace(WORLD=group)),
        mock.patch.object(dist, "split_group", autospec=True) as split,
    ):
        for _ in range(2):
            with transfer_group(group, device, 4) as carrier:
                assert carrier is split.return_value
    split.assert_called_once()
    assert split.call_args.kwargs["pg_options"].config.max_ctas == 4
    assert group.options.config.max_ctas < 0
