"""The names and arguments of the installed PyTorch, and the private ones that trainers use."""

import contextlib
import importlib
import inspect
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import pytest
import schedc
import torch
import torch.distributed.pipelining as pytorch
from rank_pool import DEVICE, on_ranks
from schedc import pipelining
from schedc.pipelining import PipelineStage, Schedule, Schedule1F1B, ScheduleZBVZeroBubble
from schedc.pipelining.microbatch import TensorChunkSpec, _Replicate
from schedc.pipelining.schedules import B, F, W, _Action
from twins import Block, Twins, assert_close, data, mse

CLASSES = [name for name in pytorch.__all__ if name.startswith("Schedule")]


@pytest.mark.parametrize("module", ["", ".schedules", ".stage", ".microbatch"])
def test_every_public_name_is_there(module):
    ours = importlib.import_module("schedc.pipelining" + module)
    theirs = importlib.import_module("torch.distributed.pipelining" + module)
    assert [name for name in theirs.__all__ if not hasattr(ours, name)] == []


@pytest.mark.parametrize(
    "path",
    ["PipelineStage", "pipeline", "build_stage", "Pipe.build_stage", "Schedule1F1B.step"],
)
def test_the_arguments_are_pytorchs_in_its_order(path):
    def arguments(package):
        owner, _, name = path.rpartition(".")
        function = getattr(getattr(package, owner) if owner else package, name)
        return list(inspect.signature(function).parameters)

    theirs = arguments(pytorch)
    if path == "PipelineStage" and "get_mesh" not in theirs:
        pytest.skip("this PyTorch has the stage's arguments in an older order")
    assert [name for name in arguments(pipelining) if name in theirs] == theirs


@pytest.mark.parametrize("name", CLASSES)
@on_ranks(2)
def test_a_class_takes_all_of_pytorchs_arguments_by_name_and_by_position(name):
    kind = getattr(pipelining, name)
    twins = Twins(kind.source, 4)
    values = {
        "stage": twins.stages[0],
        "stages": twins.stages,
        "n_microbatches": 4,
        "loss_fn": lambda output, target: mse(output, target) / 4,
        "scale_grads": False,
        "backward_requires_autograd": False,
        "defer_pp_recv": True,
        "max_active_stages": 1,
        "unshard_lookahead": "auto",
        "defer_reduce_grad_wait": True,
        "max_outstanding_sends": 2,
    }
    signature = inspect.signature(getattr(pytorch, name))
    bound = signature.bind(**{each: values.get(each) for each in signature.parameters})
    for schedule in kind(*bound.args, **bound.kwargs), kind(**bound.arguments):
        assert isinstance(schedule, pipelining._PipelineSchedule)
        twins.step(schedule, *data(8))
        twins.assert_equal_gradients()


@on_ranks(2)
def test_each_microbatchs_loss_gets_its_own_keywords():
    twins = Twins("zbv", 3)
    batches = [data(2, seed) for seed in range(3)]

    def loss_fn(output, target, shared, weight):
        return shared * weight * mse(output, target)

    schedule = twins.schedule(loss_fn, scale_grads=False)
    lists = {
        "arg_mbs": [(x,) for x, _ in batches],
        "target_mbs": [y for _, y in batches],
        "loss_kwarg_mbs": [{"weight": weight} for weight in (1, 10, 100)],
    }
    losses = []
    schedule.eval(**lists, loss_kwargs={"shared": 3}, losses=losses)
    schedule.step(**lists, loss_kwargs={"shared": 3})
    expected = [
        loss_fn(twins.forward_unsplit(x), y, 3, 10**index) for index, (x, y) in enumerate(batches)
    ]
    sum(expected).backward()
    twins.assert_equal_gradients()
    if twins.is_last:
        assert_close(torch.stack(losses), torch.stack(expected))
    with pytest.raises(ValueError, match="loss_kwarg_mbs has 1 entries"):
        schedule.step(**{**lists, "loss_kwarg_mbs": [{}]})


@on_ranks(2)
def test_a_forward_context_surrounds_each_forward():
    twins = Twins("1f1b", 3)
    (stage,) = twins.stages
    seen = []

    @contextlib.contextmanager
    def context(info):
        seen.append(info)
        yield
        seen.append("left")

    stage.submod.register_forward_hook(lambda *_: seen.append("forward"))
    schedule = twins.schedule()
    with stage.register_forward_context(context):
        with pytest.raises(RuntimeError, match="already registered"):
            stage.register_forward_context(context)
        twins.step(schedule, *data(6))
    infos = [
        pipelining.PipelineStageInfo(stage_index=stage.stage_index, microbatch_index=index)
        for index in range(3)
    ]
    assert seen == [event for info in infos for event in (info, "forward", "left")]
    seen.clear()
    twins.step(schedule, *data(6))
    assert seen == ["forward"] * 3


class Gained(Block):
    def forward(self, x, gain):
        return super().forward(x) * gain


@on_ranks(2)
def test_the_attributes_that_trainers_assign_take_effect():
    twins = Twins("1f1b", 2, make=lambda stage: Gained())
    schedule = Schedule1F1B(twins.stages[0], 2, loss_fn=lambda output, target: 1 / 0)
    x, y = data(8)
    gain = x[0].cos()
    schedule._loss_fn = mse
    schedule._args_chunk_spec = (TensorChunkSpec(0),) if twins.is_first else None
    schedule._kwargs_chunk_spec = {"gain": _Replicate()}
    schedule._n_microbatches = 4
    for schedule._has_backward in (False, True):
        losses = []
        twins.call(schedule.step, x, y, gain=gain, losses=losses)
        assert len(losses) == (4 if twins.is_last else 0)
    schedule._stage.scale_grads(5)
    (mse(twins.forward_unsplit(x, gain=gain), y) / 5).backward()
    twins.assert_equal_gradients()


def forwards_of(twins, schedule):
    """The microbatches in the order in which a step takes them."""
    seen = []

    def note(info):
        seen.append(info.microbatch_index)
        return contextlib.nullcontext()

    with twins.stages[0].register_forward_context(note):
        twins.step(schedule, *data(2 * schedule.n_microbatches))
    twins.assert_equal_gradients()
    return seen


@on_ranks(2)
def test_pipeline_order_is_what_runs():
    twins = Twins("gpipe", 2)
    schedule = twins.schedule()
    assert schedule.pipeline_order[1] == [_Action(1, kind, i) for kind in (F, B) for i in (0, 1)]
    assert schedule.stage_index_to_group_rank == {0: 0, 1: 1}
    schedule.n_microbatches = 3
    assert len(schedule.pipeline_order[0]) == 6
    assert forwards_of(twins, schedule) == [0, 1, 2]
    for row in schedule.pipeline_order.values():
        row[0], row[1] = row[1], row[0]
    assert forwards_of(twins, schedule) == [1, 0, 2]
    schedule.pipeline_order[1].reverse()
    with pytest.raises(schedc.Error, match=r"pipeline_order.*deadlock"):
        twins.step(schedule, *data(6))


@on_ranks(2)
def test_pipeline_order_shows_split_backwards_and_guards_what_it_cannot_show():
    order = Twins("dualpipe-v", 4).schedule().pipeline_order
    assert any(action.computation_type == W for action in order[0])
    assert any(action.sub_actions for action in order[0])

    twins = Twins("pipe-offload", 4)
    schedule = twins.schedule()
    assert all(action.is_compute_op for action in schedule.pipeline_order[0])
    with pytest.raises(TypeError):
        schedule.pipeline_order[0] = []
    with pytest.raises(ValueError, match="version 2"):
        schedule.pipeline_order = {}
    assert forwards_of(twins, schedule) == [0, 1, 2, 3]


class Backwards(pipelining._PipelineScheduleRuntime):
    """A schedule of one's own, written as PyTorch writes its classes."""

    def __init__(self, stages, n_microbatches, **options):
        super().__init__(stages, n_microbatches, **options)
        self.pipeline_order = {}
        for rank in range(self.pp_group_size):
            self.pipeline_order[rank] = self._calculate_single_rank_operations(rank)
        self._prepare_schedule_with_comms(self.pipeline_order)

    def _calculate_single_rank_operations(self, rank):
        microbatches = range(self._n_microbatches)[::-1]
        return [None] * rank + [_Action(rank, kind, i) for kind in (F, B) for i in microbatches]


@on_ranks(2)
def test_a_subclass_may_write_its_own_order():
    twins = Twins("1f1b", 3)
    assert forwards_of(twins, Backwards(twins.stages, 3, loss_fn=mse)) == [2, 1, 0]


@pytest.mark.parametrize("format", ["compute_only", "compute_comms"])
@on_ranks(2)
def test_schedules_pass_between_pytorch_and_us_as_files(format):
    twins = Twins("zbv", 4)
    their_stages = [
        pytorch.PipelineStage(each.submod, each.stage_index, 4, torch.device(DEVICE))
        for each in twins.stages
    ]
    theirs = pytorch.ScheduleZBVZeroBubble(their_stages, 4)
    ours = ScheduleZBVZeroBubble(twins.stages, 4, loss_fn=mse)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "schedule.csv"
        ours._dump_csv(path, format)
        theirs._load_csv(path, format)
        if format == "compute_comms":
            assert theirs.pipeline_order_with_comms[0] == list(ours.pipeline_order_with_comms[0])
        theirs._dump_csv(path, format)
        ours._load_csv(path, format)
    assert forwards_of(twins, ours) == [0, 1, 2, 3]
    assert ours.stage_index_to_group_rank == {0: 0, 1: 1, 2: 1, 3: 0}  # The file is gone by now.


@on_ranks(2)
def test_activation_slots_follow_the_order():
    twins = Twins("1f1b", 6)

    def slots(schedule):
        return pipelining.analyze_pipeline_activation_liveness(
            schedule, pp_rank=0, stage_indices=[0], granularity="stage_microbatch"
        )

    if not hasattr(pytorch, "analyze_pipeline_activation_liveness"):
        with pytest.raises(NotImplementedError, match="no such analysis"):
            slots(twins.schedule())
        return
    assert [slots(twins.schedule()).slot_for(0, index) for index in range(6)] == [0, 1] * 3
    with pytest.raises(ValueError, match="each step has its own order"):
        slots(twins.schedule(tune_steps=True))


@on_ranks(2)
def test_what_would_never_be_called_is_refused_with_a_way_out():
    twins = Twins("zbv", 2)

    class Reordered(ScheduleZBVZeroBubble):
        def _calculate_single_rank_operations(self, rank):
            return []

    class Counting(PipelineStage):
        def forward_one_chunk(self):
            pass

    def patch_instance():
        stage = twins.stages[0]
        stage.backward_maybe_with_nosync = types.MethodType(print, stage)

    def patch_class_after_construction():
        schedule = twins.schedule()
        with mock.patch.object(Schedule, "_compute_loss", mse, create=True):
            twins.step(schedule, *data(4))

    for words, attempt in [
        (
            r"Reordered._calculate_single_rank_operations: .*\.sched",
            lambda: Reordered(twins.stages, 2),
        ),
        (
            "forward_one_chunk: use register_forward_context",
            lambda: Counting(Block(), 0, 2, DEVICE),
        ),
        ("backward_maybe_with_nosync: use autograd's hooks", patch_instance),
        ("_compute_loss: put that code into loss_fn", patch_class_after_construction),
        (
            r"register_custom_function: .*overlap=",
            lambda: ScheduleZBVZeroBubble(twins.stages, 2).register_custom_function(F, print),
        ),
    ]:
        with pytest.raises(NotImplementedError, match=words):
            attempt()
    assert not hasattr(twins.stages[0], "forward_one_chunk")


@pytest.mark.skipif(DEVICE != "cpu", reason="it starts a process of its own")
def test_a_fake_process_group_makes_a_schedule_and_refuses_a_step():
    script = """
import torch, torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
from schedc.pipelining import PipelineStage, Schedule1F1B
dist.init_process_group("fake", rank=1, world_size=4, store=FakeStore())
schedule = Schedule1F1B(PipelineStage(torch.nn.Linear(2, 2), 1, 4, "cpu"), 8)
print(len(schedule.pipeline_order))
schedule.step()
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert result.stdout == "4\n"
    assert "NotImplementedError: a step cannot run on a fake process group" in result.stderr
