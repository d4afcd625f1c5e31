"""The steps from a whole model to a pipeline."""

import dataclasses
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, get_args

import torch
from torch import nn

from schedc.pipelining.source import Source
from schedc.pipelining.splitting.batch import Batch
from schedc.pipelining.splitting.choosing import Chooser
from schedc.pipelining.splitting.dividing import Divider
from schedc.pipelining.splitting.limits import Limits
from schedc.pipelining.splitting.loading import Loader
from schedc.pipelining.splitting.pipeline import SplitModel
from schedc.pipelining.splitting.planned import Planned, PlanSource
from schedc.pipelining.splitting.rehearsal import leaving_no_trace, rehearse
from schedc.pipelining.splitting.report import progress
from schedc.pipelining.splitting.stages import DataParallel, Share
from schedc.pipelining.splitting.stepping import Stepper
from schedc.pipelining.splitting.subject import LossFunction, Subject
from schedc.pipelining.splitting.survey import Reduction, Surveys
from schedc.pipelining.splitting.team import Group, Team
from schedc.pipelining.splitting.unequal import UnequalLengths
from schedc.pipelining.splitting.units import Layers
from schedc.schedule import MemoryLimit, StrPath, limit_input


def split(
    model: nn.Module,
    batch: Mapping[str, Any],
    n_microbatches: int | None = None,
    group: Group = None,
    memory_limit: MemoryLimit = None,
    *,
    layers: Layers | None = None,
    loss_fn: LossFunction | None = None,
    reduction: Reduction | None = None,
    cut: Sequence[int] | None = None,
    schedule: Source | None = None,
    choice: StrPath | None = None,
    plan: PlanSource | None = None,
    checkpoint: StrPath | None = None,
    data_parallel: DataParallel | None = None,
    optimizer_states: float = 2,
    device: torch.device | str | None = None,
    recompute: bool = True,
    host_memory_limit: MemoryLimit = None,
    trim: bool = True,
) -> SplitModel:
    """Measures `model` on the example `batch`, and cuts it into the fastest pipeline that it finds.

    All ranks call it. Afterwards the weights of other ranks are on the meta device in `model`.

    `group` is a process group, or a DeviceMesh with a dimension "pp". Its other dimension, if any,
    holds replicas under `data_parallel`, which is "ddp" unless a plan shards the optimizer.

    `memory_limit` is for each rank, in bytes or as "75GiB", and covers `optimizer_states` tensors
    for each trained weight. To fit in it, forwards are recomputed unless `recompute` is False. On a
    GPU they may be offloaded instead, up to `host_memory_limit` for each rank.

    If the example is padded, and `trim` is not False, rows of like length share a microbatch and
    lose their padding, where that is found to leave the loss and the gradients as they are.

    `layers` names the list of layers, if it is not the largest. `loss_fn` makes the loss from the
    model's output and the batch's "target". `reduction` says whether the loss is a mean or a sum
    over samples, if that cannot be seen.

    `cut`, the number of layers of each stage, and `schedule` fix those. `choice` is a file from
    `save_choice`, which fixes both and skips the measuring. `plan` is a result of `schedc.plan` or
    `schedc.estimate`, or the folder of `schedc plan -o`. It fixes both, and `n_microbatches` too.

    `checkpoint` has the weights of a model on the meta device: a Hugging Face folder or name, a
    .safetensors file, or a saved state dict.
    """
    _check_options(reduction, data_parallel, optimizer_states)
    if choice is not None and (cut is not None or schedule is not None):
        raise ValueError("a choice has its own cut and schedule: leave those out")
    if plan is not None and (cut, schedule, choice) != (None, None, None):
        raise ValueError("a plan has its own cut and schedule: leave out those, and `choice`")
    limit = limit_input(memory_limit)
    host_limit = limit_input(host_memory_limit, "host_memory_limit")
    example = Batch(batch)
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    team = Team(group, model, device)
    planned = None if plan is None else team.on_first(lambda: Planned.of(plan, model, team))
    n_microbatches = _count_microbatches(n_microbatches, planned, example.rows)
    if planned and data_parallel is None:
        data_parallel = planned.data_parallel
    limits = Limits.of(limit, host_limit, team)
    example.move_to(team.device)
    subject = Subject(model, layers, loss_fn, team.device)
    loader, surveys = Loader(subject, checkpoint), Surveys(subject, n_microbatches, reduction)
    divider = Divider(subject, team, trim)
    unequal = UnequalLengths(subject, divider, team)
    is_sharded = data_parallel == "fsdp" and team.pipelines > 1

    with progress(team.is_first) as report, torch.enable_grad():
        report("following the model's forward")
        team.on_all(loader.load_buffers)
        if len(set(team.on_all(lambda: surveys.of(example).trace.flow.signature()))) > 1:
            raise ValueError("the ranks' models differ, or their batches take different paths")
        survey = surveys.of(example)
        chooser = Chooser(subject, survey, example, team, n_microbatches, limits)
        if planned:
            planned.require_layers(survey.trace.flow.layers)
            cut = planned.cut
        order = planned.order if planned else chooser.fixed_order(schedule, cut)
        if choice is None:
            chosen = chooser.choose(cut, order, optimizer_states, is_sharded, recompute, report)
        else:
            chosen = chooser.read(choice)

        report("checking the padding")
        unequal.check_forwards(surveys, example)

        report("loading the weights")
        share = Share(subject, survey.trace.flow, chosen.cut, chosen.schedule.rank_of_stage, team)
        team.on_all(lambda: loader.keep_only(share.weights))
        if is_sharded:
            surveys.close(example)
            share.shard()
        stepper = Stepper(subject, surveys, divider, share, chosen, team, limits)
        pipeline = SplitModel(subject, share, stepper, chosen, team)
        with leaving_no_trace(pipeline, subject):
            unequal.check_gradients(stepper, dict(pipeline.named_parameters()))
            # Under FSDP, a trace would have to gather weights.
            divider.checks_later = unequal.is_trimmed() and not is_sharded
            if choice is None and order is None:
                report("timing other lengths")
                cost_model = unequal.learn(stepper, chosen, limits.device)
                chosen = dataclasses.replace(chosen, cost_model=cost_model)
            stepper.adopt(chosen)
            if choice is None:
                seconds = rehearse(pipeline, example, team, report)
                pipeline.choice = dataclasses.replace(chosen, seconds=seconds)
    if team.is_first:
        lines = filter(None, [str(pipeline.choice), unequal.summary(chosen)])
        print(textwrap.indent("\n".join(lines), "schedc: "), flush=True)
    return pipeline


def _count_microbatches(given: int | None, planned: Planned | None, rows: int) -> int:
    if planned and given not in (None, planned.microbatches):
        raise ValueError(f"the plan has {planned.microbatches} microbatches, not {given!r}")
    count = planned.microbatches if planned else given
    if count is None:
        raise TypeError("split() needs n_microbatches, or a plan")
    if not isinstance(count, int) or not 1 <= count <= rows:
        raise ValueError(f"cannot divide a batch of {rows} rows into {count!r} microbatches")
    return count


def _check_options(reduction: Any, data_parallel: Any, optimizer_states: float) -> None:
    if reduction not in (None, *get_args(Reduction)):
        raise ValueError(f"reduction is 'mean' or 'sum', not {reduction!r}")
    if data_parallel not in (None, *get_args(DataParallel)):
        raise ValueError(f"data_parallel is 'ddp' or 'fsdp', not {data_parallel!r}")
    if not optimizer_states >= 0:
        raise ValueError(f"optimizer_states must be at least 0, not {optimizer_states}")
