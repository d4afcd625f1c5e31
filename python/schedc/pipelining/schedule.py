"""Runs any schedule on a rank's stages."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from schedc.pipelining.clipping import clip_grad_norm
from schedc.pipelining.copies import Copies
from schedc.pipelining.execution import StepOptions, execute, parameters_of
from schedc.pipelining.groups import refuse_fake
from schedc.pipelining.internals import PyTorchInternals
from schedc.pipelining.microbatches import Microbatches
from schedc.pipelining.native import CompiledSchedule, Runner
from schedc.pipelining.nccl import transfer_group
from schedc.pipelining.outputs import join_slices, merge
from schedc.pipelining.replicas import is_sharded
from schedc.pipelining.source import Source, checked_in, origin_for
from schedc.pipelining.stage import PipelineStage
from schedc.pipelining.step import Step
from schedc.pipelining.step_tuning import StepTuning
from schedc.schedule import CheckedSchedule, Costs, MemoryLimit, Origin, StrPath, parse, prove


class Schedule(PyTorchInternals):
    """Trains with a library name, a .sched file, a PyTorch CSV, a program, or what `schedc.check`
    or `schedc.tune` returns.

    The arguments up to `scale_grads` are PyTorch's. `params` are those of a .sched file. `costs`, a
    mapping or a file, guide the order of the transfers; without them, the first steps are measured
    for that. A schedule that needs more than `memory_limit` under its costs is refused.

    `timeout` is the longest wait for any one message, in seconds. Set `dynamic_shapes` if the
    shapes between stages depend on more than the shapes of the first stage's inputs.

    Under FSDP, a rank keeps `gathered_stages` stages whole at most. Under NCCL, a transfer takes
    `max_transfer_sms` SMs at most, or with 0 as many as NCCL likes.

    With `tune_steps`, which is True or a `StepTuning`, each training step runs an order that is
    tuned and proved for its own microbatches. `costs` and `memory_limit` are then in seconds and
    bytes, and a batch that cannot fit is refused before it starts.
    """

    def __init__(
        self,
        source: Source | None,
        stages: PipelineStage | Sequence[PipelineStage],
        n_microbatches: int,
        loss_fn: Callable[..., torch.Tensor] | None = None,
        args_chunk_spec: Any = None,
        kwargs_chunk_spec: Any = None,
        output_merge_spec: Any = None,
        scale_grads: bool = True,
        *,
        params: Mapping[str, int] | None = None,
        costs: Costs = None,
        memory_limit: MemoryLimit = None,
        timeout: float = 600,
        dynamic_shapes: bool = False,
        gathered_stages: int = 3,
        max_transfer_sms: int = 4,
        tune_steps: bool | StepTuning = False,
    ) -> None:
        if gathered_stages < 1:
            raise ValueError(f"gathered_stages must be at least 1, not {gathered_stages}")
        if max_transfer_sms < 0:
            raise ValueError(f"max_transfer_sms must be at least 0, not {max_transfer_sms}")
        given = list(stages) if isinstance(stages, Sequence) else [stages]
        if not given or not all(isinstance(stage, PipelineStage) for stage in given):
            raise TypeError("stages must be schedc.pipelining.PipelineStage objects")
        if loss_fn is None and any(stage.loss_fn for stage in given):
            raise ValueError("a stage has a loss_fn of its own, so the schedule needs one too")
        self._own = {
            stage.stage_index: stage for stage in sorted(given, key=lambda stage: stage.stage_index)
        }
        super().__init__(given)
        self._any_stage = given[0]
        self._tuning = StepTuning.of(tune_steps, self._any_stage.group_size)
        #: The next step runs the source's own order.
        self._skips_tuning = False
        self._count = n_microbatches
        self._loss_fn = loss_fn
        self._args_chunk_spec = args_chunk_spec
        self._kwargs_chunk_spec = kwargs_chunk_spec
        self._output_merge_spec = output_merge_spec
        self.scale_grads = scale_grads
        self._params = dict(params or {})
        self._costs = costs
        self._memory_limit = memory_limit
        self._is_measuring = False
        #: What all ranks must agree on at the next step.
        self._label = ""
        self._timeout = timeout
        self._dynamic_shapes = dynamic_shapes
        self._gathered_stages = gathered_stages
        self._max_transfer_sms = max_transfer_sms
        self._params_in_use: dict[str, int] = {}
        self._compiled: CompiledSchedule | None = None
        self._runner: Runner | None = None
        self._stages_with_loss: set[int] = set()
        #: How many pieces each sequence is cut into.
        self._slices = 1
        #: Each stage's tied weights, as the runner has them.
        self._ties: dict[int, dict[str, torch.Tensor]] = {}
        self._copies: Copies | None = None
        #: While FSDP holds gradients that no step has finalized: what they will be divided by.
        self._pending_divisor: int | None = None
        if source is not None:
            self._load(source)

    @property
    def n_microbatches(self) -> int:
        """All ranks may set it between steps. Each count is proved at its first use."""
        return self._count

    @n_microbatches.setter
    def n_microbatches(self, count: int) -> None:
        self._follow_order()
        if self._runner:
            self._runner.set_microbatches(count)
        elif self._compiled:
            self._compiled = self._compiled.with_microbatches(count)
        self._count = count
        self._forget_order()

    def step(
        self,
        *args: Any,
        target: Any = None,
        losses: list[torch.Tensor] | None = None,
        return_outputs: bool = True,
        loss_kwargs: Mapping[str, Any] | None = None,
        arg_mbs: Any = None,
        kwarg_mbs: Any = None,
        target_mbs: Any = None,
        loss_kwarg_mbs: Any = None,
        finalize_gradients: bool = True,
        **kwargs: Any,
    ) -> Any:
        """Runs forward and backward, as PyTorch's `step` does, and adds to the gradients.

        Without `finalize_gradients`, stages under FSDP stay whole and keep their gradients, until
        a later step reduces them.
        """
        trains = self._has_backward
        if trains and not torch.is_grad_enabled():
            raise RuntimeError(
                "step() needs gradients, which are disabled here: call eval() instead"
            )
        lists = (arg_mbs, kwarg_mbs, target_mbs, loss_kwarg_mbs)
        batch = self._sort_out(args, kwargs, target, lists)
        return self._run(trains, batch, loss_kwargs, losses, return_outputs, finalize_gradients)

    def eval(
        self,
        *args: Any,
        target: Any = None,
        losses: list[torch.Tensor] | None = None,
        return_outputs: bool = True,
        loss_kwargs: Mapping[str, Any] | None = None,
        arg_mbs: Any = None,
        kwarg_mbs: Any = None,
        target_mbs: Any = None,
        loss_kwarg_mbs: Any = None,
        finalize_gradients: bool = True,
        **kwargs: Any,
    ) -> Any:
        """Runs the forwards alone, with no gradients. Without a target there is no loss."""
        lists = (arg_mbs, kwarg_mbs, target_mbs, loss_kwarg_mbs)
        batch = self._sort_out(args, kwargs, target, lists)
        return self._run(False, batch, loss_kwargs, losses, return_outputs, finalize_gradients)

    def clip_grad_norm_(self, max_norm: float) -> torch.Tensor:
        """Scales all ranks' gradients so that their norm over the whole model is at most
        `max_norm`, and returns the norm from before. A tied weight counts once."""
        if self._pending_divisor is not None:
            raise RuntimeError("FSDP still holds gradients: finalize_gradients in the last step")
        parameters = parameters_of(stage.modules() for stage in self._own.values())
        return clip_grad_norm(parameters, max_norm, self._connected(), self._any_stage.device)

    @contextmanager
    def measure(self) -> Iterator[None]:
        """Times every action of the steps within it, for the three methods below."""
        was_measuring, self._is_measuring = self._is_measuring, True
        try:
            yield
        finally:
            self._is_measuring = was_measuring

    def profile(self) -> dict[str, Any]:
        """The costs of the measured steps, in seconds and bytes, on all ranks."""
        return dict(json.loads(self._connected().profile()))

    def write_profile(self, path: StrPath) -> None:
        """All ranks call it, and the first writes the profile as a costs file."""
        self._connected().write_profile(os.fspath(path))

    def write_trace(self, path: StrPath) -> None:
        """All ranks call it, and the first writes a Chrome trace of the last measured step."""
        self._connected().write_trace(os.fspath(path))

    def cost_model(self) -> dict[str, Any]:
        """What tuned steps have learnt, for `StepTuning(cost_model=...)`. All ranks call it."""
        return dict(json.loads(self._connected().cost_model()))

    def last_tuned_step(self) -> CheckedSchedule:
        """The program of the latest tuned step, with the costs that it was proved under."""
        program, costs = self._connected().last_tuned_step()
        return parse(program, costs=json.loads(costs))

    def synchronize(self) -> None:
        """Waits for the GPU to finish the steps so far, and raises if one of them has failed."""
        if self._runner:
            self._runner.synchronize()

    def forget_shapes(self) -> None:
        """Call this on all ranks after freezing or unfreezing a stage other than the first."""
        if self._runner:
            self._runner.forget_shapes()

    def unsplit_stages(self) -> dict[int, str]:
        """This rank's stages whose I has had to do W's work in a step so far, with the causes."""
        return self._runner.unsplit_stages() if self._runner else {}

    def _load(self, source: Source) -> None:
        """Proves the schedule, and sees that it gives this rank the stages that it has."""
        stage = self._any_stage
        origin = origin_for(source, self._params, self._costs, self._memory_limit)
        if origin.costs is None and isinstance(self._memory_limit, str) and not self._tuning:
            raise ValueError(
                f"a memory_limit of {self._memory_limit} needs costs in bytes: "
                "pass a profile of measured steps as `costs`"
            )
        shape = (stage.group_size, stage.num_stages, self._count)
        checked = checked_in(source)
        if checked and (checked.ranks, checked.stages, checked.microbatches) != shape:
            raise ValueError(
                "{} cannot run on {} ranks with {} stages and {} microbatches".format(
                    checked, *shape
                )
            )
        compiled = CompiledSchedule(
            origin.source,
            *self._shape(),
            origin.params,
            origin.costs,
            origin.memory_limit,
        )
        wanted = compiled.stages_of(stage.group_rank)
        if wanted != list(self._own) or compiled.stages != stage.num_stages:
            raise ValueError(
                f"{origin.source[0]} gives rank {stage.group_rank} the stages {wanted} of "
                f"{compiled.stages}, but it has {list(self._own)} of {stage.num_stages}"
            )
        for index, own in self._own.items():
            if own.loss_fn and not compiled.has_loss(index):
                raise ValueError(
                    f"stage {index} has a loss_fn, but only a stage with no edge out can: "
                    "give that loss a stage, with an edge from this one"
                )
        self._params_in_use, self._compiled, self._runner = origin.params, compiled, None
        self._forget_order()
        self._stages_with_loss = {index for index in wanted if compiled.has_loss(index)}
        is_sliced = any(own.sliced for own in self._own.values())
        self._slices = compiled.slices if is_sliced else 1

    def _shape(self) -> tuple[int, int, int | None]:
        """The ranks, the microbatches and, if the ranks have equally many, the chunks."""
        chunks, uneven = divmod(self._num_stages, self.pp_group_size)
        return self.pp_group_size, self._count, None if uneven else chunks

    def _checked(self) -> CheckedSchedule | None:
        if self._compiled is None:
            return None
        origin = Origin(self._compiled.source, self._params_in_use, self._compiled.costs, math.inf)
        return prove(origin, *self._shape())

    def _sort_out(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        target: Any,
        lists: tuple[Any, Any, Any, Any],
    ) -> Microbatches:
        self._follow_order()
        if all(listed is None for listed in lists):
            specs = (self._args_chunk_spec, self._kwargs_chunk_spec)
            rows = Microbatches.from_batch(self._count // self._slices, args, kwargs, target, specs)
            return rows if self._slices == 1 else rows.in_slices(self._slices)
        if args or kwargs or target is not None:
            raise ValueError(
                "give either a whole batch, or pre-split inputs in arg_mbs, kwarg_mbs, target_mbs "
                "and loss_kwarg_mbs"
            )
        return Microbatches.from_lists(self._count, *lists)

    def _connected(self) -> Runner:
        self._runner = self._runner or self._connect()
        return self._runner

    def _connect(self) -> Runner:
        """Waits for the first step: trainers wrap and initialise a stage after making it."""
        if self._compiled is None:
            raise RuntimeError("this schedule is empty: call _load_csv, or set pipeline_order")
        for each in (self, *self._stages):
            each._refuse_overrides()
        refuse_fake(self._any_stage.group)
        self._ties = {index: dict(own.checked_ties()) for index, own in self._own.items()}
        tied: dict[str, torch.Tensor] = {}
        for own in self._ties.values():
            for name, parameter in own.items():
                if tied.setdefault(name, parameter) is not parameter:
                    raise ValueError(
                        f"stages of one rank must share one tensor for the tied weight {name!r}"
                    )
        copied = [index for index in self._own if len(self._compiled.ranks_of(index)) > 1]
        self._copies = Copies(self._own, copied) if copied else None
        stage = self._any_stage
        facts = {index: own.facts() for index, own in self._own.items()}
        with transfer_group(stage.group, stage.device, self._max_transfer_sms) as carrier:
            return Runner(
                self._compiled,
                stage.group,
                carrier,
                stage.device,
                self._timeout,
                self._dynamic_shapes,
                self._gathered_stages,
                facts,
                self._tuning.for_runner() if self._tuning else None,
            )

    def _check_ties(self, index: int) -> None:
        now, then = self._own[index].checked_ties(), self._ties[index]
        for name in now.keys() | then.keys():
            if now.get(name) is not then.get(name):
                raise ValueError(
                    f"the tied weight {name!r} of stage {index} has changed since the first step: "
                    "make a new schedule on all ranks"
                )

    def _run(
        self,
        trains: bool,
        batch: Microbatches,
        loss_kwargs: Mapping[str, Any] | None,
        losses: list[torch.Tensor] | None,
        keeps_outputs: bool,
        finalizes: bool,
    ) -> Any:
        if losses is not None and not isinstance(losses, list):
            raise TypeError(f"losses must be a list, not a {type(losses).__name__}")
        runner = self._connected()
        loss_fn = self._loss_fn if trains or batch.targets is not None else None
        step = Step(
            self._own,
            self._stages_with_loss,
            batch,
            loss_fn,
            loss_kwargs or {},
            trains,
            losses is not None,
            keeps_outputs,
        )
        options = self._options_for(step, finalizes)
        execute(runner, step, options, self._copies, self._check_ties)
        if trains:
            is_pending = not finalizes and any(is_sharded(own.modules()) for own in self._stages)
            self._pending_divisor = options.divisor if is_pending else None
        if losses is not None and step.losses:
            losses[:] = [step.losses[index] for index in sorted(step.losses)]
        merged = [self._merge(step.outputs[index]) for index in sorted(step.outputs)]
        if not merged:
            return None
        return tuple(merged) if len(merged) > 1 else merged[0]

    def _options_for(self, step: Step, finalizes: bool) -> StepOptions:
        divisor = self._count if self.scale_grads else 1
        if step.trains and self._pending_divisor not in (None, divisor):
            raise ValueError(
                f"FSDP holds gradients that are to be divided by {self._pending_divisor}, and this "
                f"step's by {divisor}: finalize_gradients before n_microbatches changes"
            )
        return StepOptions(
            divisor=divisor,
            finalizes=finalizes,
            measures=self._is_measuring,
            label=self._label,
            sizes=self._tuning.sizes_of(step.batch) if self._tuning and 0 in self._own else [],
            skips_tuning=self._skips_tuning,
        )

    def _merge(self, by_microbatch: dict[int, Any]) -> Any:
        """One stage's outputs, for the microbatches that this rank's copy of it takes."""
        outputs = [by_microbatch[index] for index in sorted(by_microbatch)]
        if self._slices > 1:
            outputs = join_slices(outputs, self._slices)
        return merge(outputs, self._output_merge_spec)
