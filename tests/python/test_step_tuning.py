"""`tune_steps` gives each batch a program of its own, and the unsplit model's gradients."""

import json
import re

import pytest
import schedc
import torch
import torch.distributed as dist
from rank_pool import DEVICE, on_ranks
from schedc.pipelining import StepTuning
from schedc.pipelining.native import peak_memory_of
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from twins import WIDTH, Block, Twins, data, mse

LENGTHS = [40, 400, 90, 20, 250, 60]


def ragged(lengths, seed=0):
    return [data(2, seed + index, length) for index, length in enumerate(lengths)]


def step(twins, schedule, microbatches):
    schedule.step(
        arg_mbs=[(x,) for x, _ in microbatches] if twins.is_first else None,
        target_mbs=[y for _, y in microbatches] if twins.is_last else None,
        return_outputs=False,
    )


def step_both(twins, schedule, microbatches, others=()):
    step(twins, schedule, microbatches)
    joined = [*microbatches, *others]
    (sum(mse(twins.forward_unsplit(x), y) for x, y in joined) / len(joined)).backward()


def cells_of(schedule):
    return re.findall(r"\d+[A-Z]\d+", schedule.last_tuned_step().compile("rows"))


def gradients_of(twins):
    return [each.grad.clone() for stage in twins.stages for each in stage.submod.parameters()]


def same_on_all_ranks(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return all(each == value for each in values)


def deep(_stage):
    return nn.Sequential(*(Block() for _ in range(4)))


def learnt(source="1f1b", make=deep, **tuning):
    """A model with the memory that was measured, and with times that go by the tokens."""
    twins = Twins(source, len(LENGTHS), make=make)
    schedule = twins.schedule(tune_steps=StepTuning(**tuning), memory_limit="1GiB")
    step(twins, schedule, ragged(LENGTHS))
    model = schedule.cost_model() | {"latency": 0}
    for stage in model["stages"]:
        stage |= {key: [0, 1, 0] for key in ("forward", "backward_input", "backward_weight")}
        stage |= {"recompute": [0, 1, 0], "backward": [0, 2, 0]}
    return model


@on_ranks(2)
def test_it_learns_and_then_the_model_stays():
    twins = Twins("1f1b", len(LENGTHS))
    schedule = twins.schedule(tune_steps=StepTuning(learning_steps=3))
    models = []
    for number in range(5):
        step_both(twins, schedule, ragged([length + number for length in LENGTHS], number))
        models.append(schedule.cost_model())
        assert same_on_all_ranks((models[-1], schedule.last_tuned_step().compile()))
    twins.assert_equal_gradients()
    assert models[0] != models[1] != models[2] == models[4]
    assert [2, 400 * WIDTH, 2 * 400 * WIDTH * 8] in models[0]["stages"][0]["message"]


@on_ranks(2)
def test_the_order_follows_the_lengths_and_beats_that_of_arrival():
    twins = Twins("1f1b", len(LENGTHS), make=deep)
    schedule = twins.schedule(tune_steps=StepTuning(cost_model=learnt(), whole_backward=True))
    orders = []
    for lengths in (LENGTHS, LENGTHS[::-1]):
        step_both(twins, schedule, ragged(lengths))
        orders.append(cells_of(schedule))
        costs = {"forward": 2 * WIDTH, "backward": 4 * WIDTH, "time_scale": lengths}
        usual = schedc.simulate("1f1b", 2, len(lengths), costs=costs).makespan
        assert schedule.last_tuned_step().simulate().makespan < 0.95 * usual
    twins.assert_equal_gradients()
    assert orders[0] != orders[1] and not any("W" in cell for cell in orders[0])


@on_ranks(2)
def test_a_model_and_a_seed_repeat_a_run_to_the_bit():
    def make(_stage):
        return nn.Sequential(Block(), nn.Dropout(0.3))

    def run(twins, schedule):
        for stage in twins.stages:
            stage.submod.zero_grad()
        torch.manual_seed(1)
        for number in range(2):
            step(twins, schedule, ragged(LENGTHS[number:] + LENGTHS[:number]))
        return gradients_of(twins)

    twins = Twins("zbv", len(LENGTHS), make=make, dtype=torch.double)
    learner = twins.schedule(tune_steps=StepTuning(seed=7, learning_steps=2))
    run(twins, learner)
    saved = json.dumps(learner.cost_model())
    again = twins.schedule(tune_steps=StepTuning(seed=7, cost_model=json.loads(saved)))
    assert all(map(torch.equal, run(twins, learner), run(twins, again)))
    assert learner.last_tuned_step().compile() == again.last_tuned_step().compile()


def least_need(model, **tuning):
    twins = Twins("zbv", len(LENGTHS), make=deep)
    schedule = twins.schedule(tune_steps=StepTuning(cost_model=model, **tuning), memory_limit=1000)
    with pytest.raises(schedc.Error, match="this batch cannot fit") as refusal:
        step(twins, schedule, ragged(LENGTHS))
    return int(re.search(r"needs (\d+) bytes", str(refusal.value))[1])


@on_ranks(2)
def test_it_recomputes_only_as_the_limit_demands_and_stays_within_it():
    model = learnt("zbv", recompute=True)
    least, plain = least_need(model, recompute=True), least_need(model)
    assert least < 0.7 * plain
    recomputed = []
    for limit in (least, (least + plain) // 2, 10 * plain):
        twins = Twins("zbv", len(LENGTHS), make=deep)
        tuning = StepTuning(cost_model=model, recompute=True, offload=DEVICE == "cpu")
        schedule = twins.schedule(tune_steps=tuning, memory_limit=limit)
        step_both(twins, schedule, microbatches := ragged(LENGTHS))
        twins.assert_equal_gradients()
        assert max(schedule.last_tuned_step().simulate().peak_memory) <= limit * (1 + 1e-9)
        assert not any("O" in cell for cell in cells_of(schedule))
        recomputed.append(sum("R" in cell for cell in cells_of(schedule)))
        used = peak_memory_of(twins.stages[0].device, lambda: step(twins, schedule, microbatches))  # noqa: B023
        assert used <= limit + 6 * microbatches[1][0].nbytes  # An action's temporary tensors.
    assert recomputed[0] > 0 and 0 < recomputed[1] < 4 * len(LENGTHS) and recomputed[2] == 0


@pytest.mark.skipif(DEVICE == "cpu", reason="only a GPU offloads")
@on_ranks(2)
def test_it_offloads_to_stay_within_the_limit():
    model = learnt("zbv", offload=True)
    least = least_need(model, offload=True)
    assert least < 0.9 * least_need(model)
    twins = Twins("zbv", len(LENGTHS), make=deep)
    tuning = StepTuning(cost_model=model, offload=True)
    schedule = twins.schedule(tune_steps=tuning, memory_limit=least)
    step_both(twins, schedule, microbatches := ragged(LENGTHS))
    twins.assert_equal_gradients()
    assert any("O" in cell for cell in cells_of(schedule))
    used = peak_memory_of(twins.stages[0].device, lambda: step(twins, schedule, microbatches))
    assert used <= least + 6 * microbatches[1][0].nbytes  # An action's temporary tensors.


@on_ranks(2)
def test_a_batch_that_cannot_fit_leaves_all_as_it_was():
    twins = Twins("1f1b", len(LENGTHS))
    schedule = twins.schedule(tune_steps=True, memory_limit="2MiB")
    step_both(twins, schedule, ragged(LENGTHS))
    before = gradients_of(twins)
    message = r"rank \d needs \d+ bytes(.|\n)*microbatch 2, with 2 rows(.|\n)*none so large"
    with pytest.raises(schedc.Error, match=message) as refusal:
        step(twins, schedule, ragged([10, 10, 9000, 10, 10, 10]))
    assert refusal.value.code == "memory"
    assert all(map(torch.equal, before, gradients_of(twins)))
    step_both(twins, schedule, ragged(LENGTHS[::-1]))
    twins.assert_equal_gradients()


class Opaque(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return x @ weight

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        return gradient @ weight.T, x.flatten(0, 1).T @ gradient.flatten(0, 1)


class Unsplittable(nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, WIDTH, bias=False)

    def forward(self, x):
        return Opaque.apply(x, self.weight)


@on_ranks(2)
def test_a_stage_that_cannot_split_its_backward_keeps_it_whole():
    def make(stage):
        return Unsplittable() if stage == 2 else Block()

    model = learnt("zbv", make)
    assert [stage["splits_backward"] for stage in model["stages"]] == [True, True, False, True]
    twins = Twins("zbv", len(LENGTHS), make=make)
    schedule = twins.schedule(tune_steps=StepTuning(cost_model=model))
    step_both(twins, schedule, ragged(LENGTHS))
    twins.assert_equal_gradients()
    split = {cell[0] for cell in cells_of(schedule) if "W" in cell}
    assert split and "2" not in split


@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
@on_ranks(4)
def test_coupled_pipelines_run_one_program(wrapper):
    mesh = init_device_mesh(DEVICE, (2, 2), mesh_dim_names=("dp", "pp"))
    replicas = mesh.get_group("dp")

    def wrap(module):
        if wrapper == "ddp":
            return DistributedDataParallel(module, process_group=replicas)
        return fully_shard(module, mesh=mesh["dp"])

    twins = Twins("zbv", len(LENGTHS), wrap=wrap, group=mesh.get_group("pp"))
    with pytest.raises(ValueError, match=r"has 2 of this job's 4 processes.*coupled=\[dp_group\]"):
        twins.schedule(tune_steps=True)
    tuning = StepTuning(coupled=[replicas], learning_steps=2)
    schedule = twins.schedule(tune_steps=tuning, memory_limit="4MiB", gathered_stages=1)
    for number in range(3):
        both = [ragged(LENGTHS, number), ragged(LENGTHS[::-1], 10 + number)]
        step_both(twins, schedule, both.pop(replicas.rank()), both[0])
        assert same_on_all_ranks(schedule.last_tuned_step().compile())
    with pytest.raises(schedc.Error, match="microbatch 0 of this or a coupled pipeline"):
        step(twins, schedule, ragged([9000 if replicas.rank() else 10, *LENGTHS[1:]]))
    twins.assert_equal_gradients()


@on_ranks(2)
def test_the_trainer_may_say_what_a_size_is():
    twins = Twins("1f1b", len(LENGTHS))
    schedule = twins.schedule(tune_steps=StepTuning(size_of=lambda x: (len(x), x.shape[1])))
    step(twins, schedule, ragged(LENGTHS))
    sizes = [sample[:2] for sample in schedule.cost_model()["stages"][1]["activation"]]
    assert sizes == [[2, length] for length in sorted(LENGTHS)]


@on_ranks(2)
def test_mistakes_are_named():
    twins = Twins("1f1b", 2, group=dist.new_group())
    with pytest.raises(TypeError, match="a bool or a StepTuning, not a str"):
        twins.schedule(tune_steps="yes")
    with pytest.raises(ValueError, match="learning_steps must be an integer from 1"):
        StepTuning(learning_steps=0)
    with pytest.raises(TypeError, match="coupled must be a list of process groups"):
        StepTuning(coupled=dist.group.WORLD)
    with pytest.raises(schedc.Error, match="it comes with the first tuned step"):
        twins.schedule(tune_steps=True).cost_model()
    with pytest.raises(schedc.Error, match="no step has been tuned"):
        twins.schedule().last_tuned_step()
    for tuning, message in [
        (dist.get_rank() == 0, "only some ranks tune their steps"),
        (StepTuning(learning_steps=4 + dist.get_rank()), r"the programs differ.*after 5 steps"),
    ]:
        twins = Twins("1f1b", 2, group=dist.new_group())
        with pytest.raises(schedc.Error, match=message):
            step(twins, twins.schedule(tune_steps=tuning), ragged([3, 4]))
