"""Refuses changes to PyTorch's internals, which would have no effect on schedc's runtime.

Trainers override and patch the private methods of PyTorch's schedules and stages. schedc has other
internals, so such code would never run, and the step would do something else than its author meant.
"""

import functools
import inspect
from typing import TYPE_CHECKING, Any

from torch.distributed.pipelining import schedules, stage

_PACKAGE = "schedc.pipelining"
#: Only a trainer calls these, so an override works as it does in PyTorch.
_ENTRY_POINTS = {"step", "eval", "_load_csv", "_dump_csv", "register_forward_context"}
_NAMESAKES = {"Schedule": "_PipelineSchedule", "TracedStage": "_PipelineStage"}

_NEW_ORDER = "write the order as a .sched file for Schedule, or assign it to pipeline_order"
#: The first entry with a word that is in the method's name applies.
_ADVICE = {
    ("rank_operations", "bubbles", "pipeline_order", "schedule_with", "step_micro"): _NEW_ORDER,
    ("custom_function",): "to overlap a forward with a backward, use PipelineStage(overlap=...); "
    "to compute weight gradients, dw_builder; to wrap a forward, register_forward_context",
    ("loss",): "put that code into loss_fn",
    ("inputs",): "split the batch yourself, and pass arg_mbs, kwarg_mbs and target_mbs",
    ("merge",): "pass output_merge_spec, or change what step returns",
    ("initialize", "infra", "meta"): "remove it, since schedc finds the shapes as it runs",
    ("send", "recv", "p2p"): "remove it, since schedc orders and proves the transfers itself",
    ("backward", "grad"): "use autograd's hooks or dw_builder, or change the gradients after "
    "step; schedc itself defers the reductions of DDP and FSDP to a stage's last backward",
    ("forward",): "use register_forward_context, or a hook on the module",
}


def refusal_of(kind: type, name: str) -> str:
    advice = next(
        (text for words, text in _ADVICE.items() if any(word in name for word in words)),
        "remove it, or keep to PyTorch's own class",
    )
    return f"schedc never calls PyTorch's {kind.__name__}.{name}: {advice}"


class RefusesOverrides:
    """A base for the classes that stand in for PyTorch's of the same names."""

    def _refuse_overrides(self) -> None:
        """Finds those in a subclass, and those that were patched into a class."""
        kind: type = type(self)
        for name in sorted(_never_called(kind)):
            method = inspect.getattr_static(self, name, None)
            if method is not None and not str(getattr(method, "__module__", "")).startswith(
                _PACKAGE
            ):
                raise NotImplementedError(refusal_of(kind, name))

    if not TYPE_CHECKING:  # The type checker would take any attribute for granted.

        def __setattr__(self, name: str, value: Any) -> None:
            if name in _never_called(type(self)):
                raise NotImplementedError(refusal_of(type(self), name))
            object.__setattr__(self, name, value)

        def __getattr__(self, name: str) -> Any:
            if name in _never_called(type(self)):
                raise AttributeError(refusal_of(type(self), name))
            return object.__getattribute__(self, name)


@functools.cache
def _never_called(kind: type) -> frozenset[str]:
    """The methods of PyTorch's counterpart of `kind`, in the version that is installed."""
    for base in kind.__mro__:
        name = _NAMESAKES.get(base.__name__, base.__name__)
        theirs = getattr(schedules, name, None) or getattr(stage, name, None)
        if theirs and base.__module__.startswith(_PACKAGE):
            methods = {name for name, _ in inspect.getmembers(theirs, inspect.isfunction)}
            return frozenset(name for name in methods - _ENTRY_POINTS if not name.endswith("__"))
    return frozenset()
