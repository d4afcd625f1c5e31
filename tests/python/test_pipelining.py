"""PyTorch's interface, and the cases in which PyTorch itself trains wrongly without a word."""

import os
import signal
import tempfile
import threading
import time
import traceback
from pathlib import Path

import pytest
import schedc
import torch
import torch.distributed as dist
from rank_pool import DEVICE, on_ranks
from schedc import pipelining
from schedc.pipelining import PipelineStage, Schedule, Schedule1F1B, ScheduleZBVZeroBubble
from torch import nn
from torch.distributed.pipelining.microbatch import TensorChunkSpec
from twins import WIDTH, Block, Twins, assert_close, data, mse

NAMES = [
    "GPipe",
    "1f1b",
    "Interleaved1F1B",
    "LoopedBFS",
    "InterleavedZeroBubble",
    "zbvzerobubble",
    "DualPipeV",
]


def csv_file(text):
    path = Path(tempfile.mkdtemp()) / "schedule.csv"
    path.write_text(text)
    return path


@pytest.mark.parametrize("microbatches", [1, 5])
@pytest.mark.parametrize("name", NAMES)
@on_ranks(2)
def test_every_class_takes_any_number_of_microbatches(name, microbatches):
    kind = pipelining.get_schedule_class(name)
    twins = Twins(kind.source, microbatches)
    single = issubclass(kind, pipelining.PipelineScheduleSingle)
    schedule = kind(twins.stages[0] if single else twins.stages, microbatches, loss_fn=mse)
    x, y = data(2 * microbatches)
    losses = ["stale"]
    output = twins.call(schedule.step, x, y, losses=losses)

    expected = twins.forward_unsplit(x)
    mse(expected, y).backward()
    twins.assert_equal_gradients()
    if twins.is_last:
        assert_close(output, expected)
        assert_close(torch.stack(losses), (expected - y).square().view(microbatches, -1).mean(1))
    else:
        assert (output, losses) == (None, ["stale"])


class Masked(Block):
    """Returns a tuple, with a boolean tensor and a None in it."""

    def forward(self, x, mask=None, nothing=None, *, gain, offset):
        assert nothing is None
        mask = x > 0 if mask is None else mask
        return super().forward(x * mask) * gain + offset, mask, None


@on_ranks(2)
def test_lists_keywords_and_tuples_as_torchtitan_passes_them():
    twins = Twins("zbv", 3, make=lambda stage: Masked())
    batches = [data(rows, rows, length) for rows, length in [(1, 5), (3, 2), (2, 4)]]
    kwargs = [{"gain": x.cos(), "offset": 0.5} for x, _ in batches]

    def loss_fn(output, target, tokens):
        return (output[0] - target).square().sum() / tokens

    output = twins.schedule(loss_fn, scale_grads=False).step(
        arg_mbs=[(x,) for x, _ in batches] if twins.is_first else None,
        kwarg_mbs=kwargs,
        target_mbs=[y for _, y in batches] if twins.is_last else None,
        loss_kwargs={"tokens": 19},
        return_outputs=False,
    )
    assert output is None
    for (x, y), each in zip(batches, kwargs, strict=True):
        loss_fn(twins.forward_unsplit(x, **each), y, 19).backward()
    twins.assert_equal_gradients()


@on_ranks(2)
def test_whole_batches_of_keyword_inputs_are_split():
    twins = Twins("1f1b", 2, make=lambda stage: Masked())
    x, y = data(4)
    schedule = twins.schedule(lambda output, target: mse(output[0], target))
    output = twins.call(schedule.step, x, y, gain=x.cos(), offset=0.5)
    expected = twins.forward_unsplit(x, gain=x.cos(), offset=0.5)
    mse(expected[0], y).backward()
    twins.assert_equal_gradients()
    if twins.is_last:
        assert_close(output[0], expected[0])
        assert output[1].equal(expected[1])


@pytest.mark.parametrize("source", ["1f1b", "zbv"])
@on_ranks(2)
def test_eval_train_eval_train_accumulates_with_scale_grads(source):
    twins = Twins(source, 2)
    schedule = twins.schedule()
    for seed in range(2):
        x, y = data(4, seed, 3 + seed)
        losses = []
        output = twins.call(schedule.eval, x, y, losses=losses)
        if twins.is_last:
            assert_close(output, twins.forward_unsplit(x))
            assert_close(sum(losses) / 2, mse(output, y))
        twins.step(schedule, x, y)
    twins.assert_equal_gradients()


@on_ranks(2)
def test_a_frozen_first_stage_with_a_split_backward():
    twins = Twins("zbv", 4, make=lambda stage: Block().requires_grad_(stage > 0))
    twins.step(twins.schedule(), *data(4))
    twins.assert_equal_gradients()


@on_ranks(2)
def test_freezing_a_later_stage_after_forgetting_shapes():
    twins = Twins("interleaved-1f1b", 2, make=lambda stage: Block().requires_grad_(stage > 0))
    schedule = twins.schedule()
    twins.step(schedule, *data(4))
    for module in [
        twins.unsplit[1],
        *(each.submod for each in twins.stages if each.stage_index == 1),
    ]:
        module.requires_grad_(False)
    schedule.forget_shapes()
    twins.step(schedule, *data(4, 1))
    twins.assert_equal_gradients()


@on_ranks(2)
def test_dynamic_shapes_may_depend_on_the_data():
    class Picky(Block):
        def forward(self, x):
            return super().forward(x[: 1 + int((x[:, 0] > 0).sum())])

    twins = Twins("1f1b", 4, make=lambda stage: Picky())
    schedule = twins.schedule(lambda output, _: output.sum(), dynamic_shapes=True)
    for seed in range(2):
        x, y = data(32, seed)
        twins.call(schedule.step, x, y, return_outputs=False)
        (sum(twins.forward_unsplit(part).sum() for part in x.chunk(4)) / 4).backward()
    twins.assert_equal_gradients()


@on_ranks(2)
def test_chunk_and_merge_specs_choose_the_dimension():
    twins = Twins("1f1b", 2)
    along = TensorChunkSpec(1)
    schedule = twins.schedule(None, args_chunk_spec=(along,), output_merge_spec=along)
    x, _ = data(1, 0, 4)
    output = schedule.eval(x) if twins.is_first else schedule.eval()
    if twins.is_last:
        assert_close(output, twins.forward_unsplit(x))


@on_ranks(2)
def test_the_docs_examples_train():
    docs = Path(__file__).parents[2] / "docs"
    page, move = ((docs / name).read_text() for name in ("python.md", "pytorch.md"))
    changed = move.split("```diff\n")[1].split("```")[0].splitlines()
    twins = Twins("1f1b", 8)
    x, y = data(8)
    names = {"module": twins.stages[0].submod, "rank": dist.get_rank(), "world_size": 2}
    names |= {"device": DEVICE, "loss_fn": mse, "x": x, "y": y, "losses": []}
    exec("\n".join(line[1:] for line in changed if not line.startswith("-")), names)

    path = Path(tempfile.mkdtemp()) / "tuned.json"
    schedc.tune(2, 8, iterations=10).schedule.save(path)
    names["stages"] = twins.stages
    loading, measuring, tuning = (each.split("```")[0] for each in page.split("```python\n")[1:4])
    exec(loading.replace("tuned.json", str(path)), names)
    names["schedc"] = schedc
    exec(measuring.replace("step.json", str(path)), names)
    twins.call(names["schedule"].step, x, y)
    names |= {"inputs": x.chunk(8), "targets": list(y.chunk(8))}
    exec(tuning.replace("zbv", "1f1b"), names)
    (4 * mse(twins.forward_unsplit(x), y)).backward()
    twins.assert_equal_gradients()


@on_ranks(2)
def test_weights_tied_across_ranks_stay_identical():
    twins = Twins("zb-h1", 2)
    (stage,) = twins.stages
    stage.tied = {"up": stage.submod.up.weight}
    twins.unsplit[1].up.weight = twins.unsplit[0].up.weight
    schedule = twins.schedule()
    for seed in range(2):
        twins.step(schedule, *data(4, seed))
    twins.assert_equal_gradients()
    copies = [None, None]
    weight = stage.submod.up.weight
    dist.all_gather_object(copies, (weight.detach() - weight.grad).cpu())
    assert copies[0].equal(copies[1])


@pytest.mark.parametrize(
    "text",
    [
        "0F0,0F1,0I0,0B1,0W0\n1F1,1F0,1B0,1I1,1W1",  # The last stage's forwards are out of order.
        "0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n"  # There is no REDUCE_GRAD.
        "1RECV_F0,1RECV_F1,1F0,1F1,1B0,1SEND_B0,1B1,1SEND_B1",
    ],
)
@on_ranks(2)
def test_csv_schedules_that_pytorch_gets_wrong(text):
    path = csv_file(text)
    twins = Twins(path, 2)
    schedule = pipelining._PipelineScheduleRuntime(twins.stages, 2, loss_fn=mse)
    schedule._load_csv(path)
    twins.step(schedule, *data(4))
    twins.assert_equal_gradients()


@on_ranks(2)
def test_an_export_loads_again():
    path = csv_file(schedc.check("dualpipe-v", 2, 4).compile("torch-comms-csv"))
    twins = Twins(path, 4)
    twins.step(twins.schedule(), *data(4))
    twins.assert_equal_gradients()


@on_ranks(2)
def test_a_hook_on_a_stages_input_fires_once():
    calls = []

    class Hooked(Block):
        def forward(self, x):
            if x.requires_grad:
                x.register_hook(lambda gradient: calls.append(1))
            return super().forward(x)

    twins = Twins("zb-h1", 8, make=lambda stage: Hooked())
    schedule = twins.schedule()
    for _ in range(2):
        twins.call(schedule.step, *data(8))
    assert len(calls) == (16 if twins.is_last else 0)


@on_ranks(2)
def test_what_is_not_supported_or_not_sound_is_refused():
    twins = Twins("zbv", 2)
    swapped = csv_file(
        "0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n1RECV_F1,1RECV_F0,1F0,1F1,1B0,1SEND_B0,1B1,1SEND_B1"
    )
    x, _ = data(4)
    for kind, words, attempt in [
        (
            ValueError,
            "max_active_stages must be",
            lambda: ScheduleZBVZeroBubble(twins.stages, 2, max_active_stages=0),
        ),
        (ValueError, "gives rank . the stages", lambda: Schedule("looped-bfs", twins.stages, 2)),
        (ValueError, "unknown schedule", lambda: pipelining.get_schedule_class("2F2B")),
        (
            ValueError,
            "either a whole batch",
            lambda: twins.schedule().step(x, arg_mbs=[(x,), (x,)]),
        ),
        (ValueError, "has 1 entries", lambda: twins.schedule().step(arg_mbs=[(x,)])),
        (ValueError, "batch of 1 rows", lambda: twins.schedule().step(x[:1])),
        (
            schedc.Error,
            "would get the tensor",
            lambda: Schedule(swapped, Twins("1f1b", 2).stages, 2),
        ),
    ]:
        with pytest.raises(kind, match=words):
            attempt()


@on_ranks(2)
def test_example_tensors_are_held_against_the_first_microbatch():
    stage = PipelineStage(
        nn.Linear(WIDTH, WIDTH, device=DEVICE),
        dist.get_rank(),
        2,
        DEVICE,
        input_args=torch.empty(3, WIDTH),
        group=dist.new_group(),  # A failure spends the group, which later tests must not meet.
    )
    schedule = Schedule1F1B(stage, 2)
    with pytest.raises((ValueError, schedc.Error), match=r"input_args promised .*\[3, 8\]"):
        schedule.step(torch.empty(4, WIDTH, device=DEVICE))
        schedule.synchronize()


def explode(_gradient=None):
    raise KeyError("boom")


@pytest.mark.parametrize(
    ("in_backward", "source"), [(False, "1f1b"), (True, "1f1b"), (True, "zb-h1")]
)
@on_ranks(2)
def test_a_stages_exception_keeps_its_traceback(in_backward, source):
    class Faulty(Block):
        def forward(self, x):
            output = super().forward(x)
            if dist.get_rank() == 1:
                output.register_hook(explode) if in_backward else explode()
            return output

    twins = Twins(source, 2, make=lambda stage: Faulty(), group=dist.new_group())
    with pytest.raises(KeyError if twins.is_last else schedc.Error) as caught:
        twins.finish_step(twins.schedule(), *data(2))
    report = "".join(traceback.format_exception(caught.value))
    assert "boom" in report
    assert ("in explode" if twins.is_last else "rank 1 failed in 1") in report


@on_ranks(2)
def test_ctrl_c_ends_a_rank_that_is_waiting():
    twins = Twins("1f1b", 2, group=dist.new_group())
    schedule = twins.schedule()
    for _ in range(4):  # A kernel's first launch waits within CUDA, where no signal reaches.
        twins.finish_step(schedule, *data(2))
    if twins.is_first:  # Its peer never comes.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            twins.finish_step(schedule, *data(2))
    dist.barrier()


@on_ranks(2)
def test_waits_that_outlast_many_looks_for_ctrl_c_lose_nothing():
    class Slow(Block):
        def forward(self, x):
            time.sleep(0.2)
            return super().forward(x)

    twins = Twins("1f1b", 2, make=lambda stage: Slow())
    schedule = twins.schedule()
    for seed in range(2):
        twins.step(schedule, *data(2, seed))
    twins.assert_equal_gradients()


@on_ranks(2)
def test_a_rank_whose_peer_never_comes_times_out():
    twins = Twins("1f1b", 2, group=dist.new_group())
    twins.finish_step(twins.schedule(), *data(2))  # NCCL may take more than 3 s to connect.
    schedule = twins.schedule(timeout=3)
    twins.finish_step(schedule, *data(2))
    if twins.is_first:
        with pytest.raises(
            schedc.Error, match=r"rank 1.*timed out after 3 s .*timeout option"
        ) as caught:
            twins.finish_step(schedule, *data(2))
        assert "UNSHARD" not in str(caught.value)
    dist.barrier()


@on_ranks(2)
def test_scale_grads_covers_gradients_that_an_auxiliary_loss_injects():
    class Balanced(Block):
        def forward(self, x):
            output = super().forward(x)
            output.register_hook(lambda gradient: gradient + 1)
            return output

    twins = Twins("zbv", 3, make=lambda stage: Balanced())
    x, y = data(3)
    twins.call(twins.schedule().step, x, y)
    for row in range(3):
        mse(twins.forward_unsplit(x[row : row + 1]), y[row : row + 1]).backward()
    for module in twins.unsplit:
        for parameter in module.parameters():
            parameter.grad /= 3
    twins.assert_equal_gradients()


@on_ranks(2)
def test_a_tie_to_a_replaced_parameter_is_refused():
    twins = Twins("1f1b", 2, tied={"stale": nn.Parameter(torch.ones(1))})
    with pytest.raises(ValueError, match="'stale' is no parameter of stage"):
        twins.call(twins.schedule().step, *data(2))
