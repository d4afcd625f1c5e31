"""Runs a test's body on several processes, which are kept from one test to the next."""

import atexit
import functools
import importlib
import inspect
import multiprocessing
import tempfile
import traceback

SECONDS_PER_TEST = 300
_pools = {}


def on_ranks(count):
    def decorate(body):
        @functools.wraps(body)
        def test(**arguments):
            results_on_ranks(count, body, **arguments)

        return test

    return decorate


def results_on_ranks(count, body, **arguments):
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
                raise AssertionError("the ranks did not finish")
            for pipe in ready:
                results[pipe], failure = _answer_in(pipe)
                if failure:
                    raise AssertionError(f"rank {self._pipes.index(pipe)}: {failure}")
        return [results[pipe] for pipe in self._pipes]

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


def _serve(rank, count, address, pipe):
    import torch.distributed as dist

    dist.init_process_group("gloo", init_method=address, rank=rank, world_size=count)
    while True:
        module, name, arguments = pipe.recv()
        try:
            body = inspect.unwrap(getattr(importlib.import_module(module), name))
            pipe.send((body(**arguments), None))
        except BaseException:
            pipe.send((None, traceback.format_exc()))
