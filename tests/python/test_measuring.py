"""What a Schedule offers beyond PyTorch's: limits, profiles, clipping and measured lowering."""

import json
import tempfile
import time
from pathlib import Path

import pytest
import schedc
import torch
import torch.distributed as dist
from rank_pool import DEVICE, on_ranks
from schedc.pipelining import Schedule
from torch import nn
from twins import WIDTH, Block, Twins, assert_close, data, mse

on_the_host = pytest.mark.skipif(DEVICE != "cpu", reason="its stages take their time by sleeping")


class Sleep(torch.autograd.Function):
    @staticmethod
    def forward(context, x, forward, backward):
        context.seconds = backward
        time.sleep(forward)
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(context.seconds)
        return gradient, None, None


class Slow(nn.Linear):
    """Its F, I and W take at least these seconds."""

    def __init__(self, forward, input_half, weight_half=0):
        super().__init__(WIDTH, WIDTH)
        self.seconds = forward, input_half, weight_half

    def forward(self, x):
        weight = Sleep.apply(self.weight, 0, self.seconds[2])
        return Sleep.apply(x @ weight + self.bias, *self.seconds[:2])


def trace_of(schedule):
    """Empty except on the first rank."""
    with tempfile.TemporaryDirectory() as folder:
        schedule.write_trace(path := Path(folder, "trace.json"))
        return json.loads(path.read_text())["traceEvents"] if dist.get_rank() == 0 else []


@on_ranks(2)
def test_results_of_check_and_tune_are_sources():
    costs = {"forward": [1, 3]}
    for source in (schedc.check("zb-h1", 2, 4), schedc.tune(2, 4, costs=costs, iterations=20)):
        twins = Twins("1f1b", 4)
        twins.step(Schedule(source, twins.stages, 4, mse), *data(4))
        twins.assert_equal_gradients()
        with pytest.raises(ValueError, match="cannot run on 2 ranks with 2 stages and 6"):
            Schedule(source, twins.stages, 6, mse)


@on_ranks(2)
def test_the_memory_limit_holds_for_every_count_of_microbatches():
    twins, costs = Twins("gpipe", 2), {"activation": 1024}
    with pytest.raises(schedc.Error) as refusal:
        twins.schedule(costs=costs, memory_limit="1KiB")
    assert refusal.value.code == "memory"
    with pytest.raises(ValueError, match="needs costs in bytes"):
        twins.schedule(memory_limit="1KiB")

    schedule = twins.schedule(costs=costs, memory_limit="3KiB")
    for count in (2, 3, 1):
        schedule.n_microbatches = count
        twins.step(schedule, *data(2 * count))
        with pytest.raises(schedc.Error) as refusal:
            schedule.n_microbatches = 4
        assert (refusal.value.code, schedule.n_microbatches) == ("memory", count)
    twins.assert_equal_gradients()


@on_ranks(2)
def test_ranks_that_differ_in_their_count_of_microbatches_are_told():
    twins = Twins("1f1b", 2, group=dist.new_group())
    twins.step(schedule := twins.schedule(), *data(4))
    schedule.n_microbatches = 2 + 2 * dist.get_rank()
    with pytest.raises(schedc.Error, match="with 4 microbatches"):
        twins.finish_step(schedule, *data(4))


@pytest.mark.parametrize("max_norm", [0.01, 100])
@on_ranks(2)
def test_clipping_counts_a_tied_weight_once(max_norm):
    twins = Twins("1f1b", 2)
    twins.stages[0].tied = {"up": twins.stages[0].submod.up.weight}
    twins.unsplit[1].up.weight = twins.unsplit[0].up.weight
    twins.step(schedule := twins.schedule(), *data(4))
    expected = nn.utils.clip_grad_norm_(nn.Sequential(*twins.unsplit).parameters(), max_norm)
    assert_close(schedule.clip_grad_norm_(max_norm), expected)
    twins.assert_equal_gradients()


@on_the_host
@pytest.mark.parametrize(("source", "count"), [("1f1b", 3), ("zb-h2", 3), ("1f1b", 1)])
@on_ranks(2)
def test_both_halves_and_the_whole_backward_are_measured(source, count):
    twins = Twins(source, count, make=lambda stage: Slow(0.01, 0.01, 0.1) if stage else Block())
    schedule = twins.schedule()
    with schedule.measure():
        for _ in range(2):
            twins.step(schedule, *data(count))
    twins.assert_equal_gradients()

    costs = schedule.profile()
    assert costs["forward"][1] >= 0.01 and costs["backward_input"][1] >= 0.01
    assert costs["backward_weight"][1] >= 0.1 and costs["backward"][1] >= 0.11
    assert costs["backward"][1] != costs["backward_input"][1] + costs["backward_weight"][1]
    assert costs["message"][0] == 8 * WIDTH and costs["activation"][0] > 0
    with tempfile.TemporaryDirectory() as folder:
        schedule.write_profile(path := Path(folder, "costs.json"))
        assert json.loads(path.read_text()) == costs if twins.is_first else not path.exists()
    names = {each["name"] for each in trace_of(schedule)}
    assert {"0F0", "1F0", "0SEND_F0"} <= names or not twins.is_first


@on_the_host
@on_ranks(3)
def test_without_costs_the_transfers_are_ordered_for_the_measured_ones():
    """Rank 0 is slow, so rank 1 must not wait for its last forward before hearing from rank 2."""
    times = [(0.12, 0.01), (0.01, 0.01), (0.01, 0.01)]

    def transfers_by_step(steps, **options):
        twins = Twins("1f1b", 3, make=lambda stage: Slow(*times[stage]))
        schedule, orders = twins.schedule(**options), []
        for _ in range(steps):
            with schedule.measure():
                twins.step(schedule, *data(3))
            events = [e for e in trace_of(schedule) if e.get("cat", "")[:4] in ("SEND", "RECV")]
            orders.append([each["name"] for each in events if each["pid"] == 1])
        twins.assert_equal_gradients()
        return orders

    measured = transfers_by_step(5)
    told = transfers_by_step(5, costs={"forward": 1})
    if dist.get_rank() == 0:
        assert told == [measured[0]] * 5
        assert measured[0] == measured[2] != measured[3] == measured[4]
        assert measured[0].index("1RECV_F2") < measured[0].index("1RECV_B0")
        assert measured[4].index("1RECV_B0") < measured[4].index("1RECV_F2")


@on_ranks(2)
def test_actions_show_in_the_profiler_under_pytorchs_names():
    twins = Twins("zb-h1", 2)
    schedule = twins.schedule()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        twins.step(schedule, *data(2))
    names = {each.name for each in profiler.events()}
    row = schedc.check("zb-h1", 2, 2).compile("torch-csv").split()[dist.get_rank()]
    assert {f"PP:{cell}" for cell in row.split(",")} <= names
    assert ("PP:0SEND_F0" if twins.is_first else "PP:1RECV_F0") in names
