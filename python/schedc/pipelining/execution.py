"""Hands a step to the runtime, with the callbacks for its replicas and its scaling."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass

import torch

from schedc.pipelining.copies import Copies
from schedc.pipelining.native import Runner
from schedc.pipelining.replicas import Replicas
from schedc.pipelining.scaling import Scaling
from schedc.pipelining.step import Step


@dataclass(kw_only=True)
class StepOptions:
    #: Of the gradients that the step adds.
    divisor: int
    #: If not, FSDP's reduction is left to a later step.
    finalizes: bool
    measures: bool
    #: What all ranks must agree on.
    label: str
    #: Each microbatch's rows and length, for a tuned step. If empty, the runtime finds them.
    sizes: list[tuple[int, int]]
    skips_tuning: bool


def execute(
    runner: Runner,
    step: Step,
    options: StepOptions,
    copies: Copies | None,
    check_stage: Callable[[int], None],
) -> None:
    """`check_stage` is called within the step, so that the other ranks hear of what it raises."""
    modules = {index: stage.modules() for index, stage in step.stages.items()}
    with ExitStack() as stack:
        replicas = {
            index: Replicas(index, own, stack, options.finalizes) for index, own in modules.items()
        }
        scaling = None
        if step.trains and options.divisor > 1:
            scaling = Scaling(parameters_of(modules.values()), options.divisor)
            stack.callback(scaling.finish)

        def gather(index: int) -> None:
            check_stage(index)
            replicas[index].gather()

        def await_gather(index: int) -> None:
            replicas[index].await_gather()
            if scaling:
                for shard, whole in replicas[index].shards_and_wholes():
                    scaling.add_sharded(shard, whole)

        runner.run(
            step.trains,
            step.batch.input_tensors(),
            step.batch.target_tensors() if step.trains else [],
            step.forward,
            step.loss,
            step.copy_state,
            step.build_weight_work,
            gather,
            await_gather,
            lambda index: replicas[index].release(),
            lambda index: replicas[index].reduce(),
            [wrapper for own in replicas.values() for wrapper in own.ddp],
            _leaf_watch(scaling, copies) if step.trains else None,
            scaling.begin if scaling else lambda: None,
            options.measures,
            options.label,
            options.sizes,
            options.skips_tuning,
        )
        for of_stage in replicas.values():
            of_stage.drop_unused(runner.any_replica)


def _leaf_watch(
    scaling: Scaling | None, copies: Copies | None
) -> tuple[list[torch.Tensor], Callable[[torch.Tensor, int], bool]] | None:
    """The leaves that need no watching, and what to call before any other gets a gradient."""
    if copies is None:
        return (scaling.known_leaves(), scaling.before_accumulating) if scaling else None

    def before_accumulating(leaf: torch.Tensor, microbatch: int) -> bool:
        copies.check_leaf(leaf)
        return scaling is not None and scaling.before_accumulating(leaf, microbatch)

    return copies.summed(), before_accumulating


def parameters_of(stages: Iterable[list[torch.nn.Module]]) -> list[torch.Tensor]:
    """From each stage's modules, at a fraction of the time that `parameters()` takes."""
    modules = (module for own in stages for module in own)
    return [
        parameter
        for module in modules
        for parameter in module._parameters.values()
        if parameter is not None
    ]
