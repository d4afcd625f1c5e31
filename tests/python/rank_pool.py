"""Runs a test's body on several processes, which are kept from one test to the next.

SCHEDC_TEST_GROUP chooses their process group: gloo on the CPU, or nccl-lazy or nccl-eager on CUDA.
An eager group makes its communicator at once, and a lazy one makes each at its first use.
"""

import atexit
import faulthandler
import functools
import importlib
import inspect
import multiprocessing
import os
import signal
import tempfile
import traceback

GROUP = os.environ.get("SCHEDC_TEST_GROUP", "gloo")
DEVICE = {"gloo": "cpu", "nccl-lazy": "cuda", "nccl-eager": "cuda"}[GROUP]
#: On a GPU, one test that hangs must leave the others time within `make gpu-test`.
SECONDS_PER_TEST = 300 if DEVICE == "cpu" else 120
_pools = {}


def on_ranks(count):
    def decorate(body):
        @functools.wraps(body)
        def test(**arguments):
            results_on_ranks(count, body, **arguments)

        return test

    return decorate


def results_on_ranks(count, body, /, **arguments):
    """What each rank's call of `body` returns."""
    if count not in _pools:
        _pools[count] = _Pool(count)
    try:
        return _pools[count].run(body.__module__, body.__name__, arguments)
    except AssertionError:
        _pools.pop(count).close()  # The others may be stuck in a collective.
        raise


class _Pool:
    def __init__(self, count):
        context = multiprocessing.get_context("spawn")
        self._folder = tempfile.TemporaryDirectory()
        self._pipes, self._processes = [], []
        for rank in range(count):
            mine, theirs = context.Pipe()
            arguments = (rank, count, f"file://{self._folder.name}/store", theirs)
            self._processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self._processes[-1].start()
            self._pipes.append(mine)
        atexit.register(self.close)

    def run(self, *job):
        for pipe in self._pipes:
            pipe.send(job)
        results = {}
        while waiting := [pipe for pipe in self._pipes if pipe not in results]:
            ready = multiprocessing.connection.wait(waiting, SECONDS_PER_TEST)
            if not ready:
                self._print_stacks()
                raise AssertionError("the ranks did not finish")
            for pipe in ready:
                results[pipe], failure = _answer_in(pipe)
                if failure:
                    raise AssertionError(f"rank {self._pipes.index(pipe)}: {failure}")
        return [results[pipe] for pipe in self._pipes]

    def _print_stacks(self):
        for process in self._processes:
            if process.is_alive():
                os.kill(process.pid, signal.SIGUSR1)
                process.join(0.2)  # One at a time, or their lines would mix.

    def close(self):
        for process in self._processes:
            process.kill()
            process.join()
        self._folder.cleanup()


def _answer_in(pipe):
    try:
        return pipe.recv()
    except EOFError:
        return None, "the process died"


def _join_group(rank, count, address):
    import torch
    import torch.distributed as dist

    place = {"init_method": address, "rank": rank, "world_size": count}
    if GROUP == "gloo":
        dist.init_process_group("gloo", **place)
        return
    # As separate hosts, ranks may share a GPU.
    os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device if GROUP == "nccl-eager" else None, **place)


def _serve(rank, count, address, pipe):
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    import torch

    _join_group(rank, count, address)
    while True:
        module, name, arguments = pipe.recv()
        try:
            body = inspect.unwrap(getattr(importlib.import_module(module), name))
            result = body(**arguments)
            if DEVICE == "cuda":  # Or work that never ends would be blamed on the next test.
                torch.cuda.synchronize()
            pipe.send((result, None))
        except BaseException:
            pipe.send((None, traceback.format_exc()))
