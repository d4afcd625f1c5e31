"""One run of the model's forward, in which only a span of the calls really happens."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, TypeAlias

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from schedc.pipelining.splitting.absent import Absent, tensors_in
from schedc.pipelining.splitting.batch import Inputs
from schedc.pipelining.splitting.dataflow import Call, Dataflow, Outline, Value, outline_of
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.units import call_unit

#: Gets the result of each call that really happens.
Observer: TypeAlias = Callable[[Any], None]


class Stop(BaseException):
    """Leaves the model's forward. It is no Exception, so that the model will not catch it."""


class Replay:
    """Calls before the span give what is in `values`, and absent tensors for the rest.

    Afterwards `outlines` covers the span too, and `kept` has the values that were `wanted`.
    """

    def __init__(
        self,
        subject: Subject,
        flow: Dataflow,
        span: range,
        outlines: list[Outline],
        values: Mapping[Value, torch.Tensor],
        wanted: Collection[Value] = (),
        observer: Observer | None = None,
    ) -> None:
        self._subject, self._flow, self._span = subject, flow, span
        self._values, self._observer = values, observer
        self._wanted = set(wanted)
        self.outlines = outlines[: span.start]
        self.kept: dict[Value, torch.Tensor] = {}
        self._next = 0
        self._stack = ExitStack()
        self._modes: dict[int, Sequence[TorchFunctionMode]] = {}

    def run(self, inputs: Inputs, modes: Sequence[TorchFunctionMode] = (), after: int = 0) -> Any:
        """Returns the loss, or None if it stops earlier. The `modes` start `after` that many calls,
        and the last of them is the first to see a function."""
        self._modes[after] = modes
        if self._flow.writes_inputs:
            inputs = tree_map_only(torch.Tensor, torch.clone, inputs)
        with suppress(Stop), self._subject.units.intercepted(self._handle), self._stack:
            loss = self._subject.loss(inputs)
            if self._next < len(self._flow.calls):
                raise strayed(f"it does not call {self._flow.calls[self._next].name}")
            return loss
        return None

    def _handle(self, unit: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        index, calls = self._next, self._flow.calls
        if index == len(calls) or calls[index].unit is not unit:
            raise strayed(f"it calls {self._subject.units.names[unit]} out of turn")
        self._next += 1
        if index < self._span.start:
            output = self._skip(index, calls[index], args, kwargs)
        else:
            output = self._call(index, calls[index], args, kwargs)
        # At once, before the glue can change an output in place, as the next stage's will do.
        if self._next == self._span.stop:
            raise Stop
        for mode in self._modes.get(self._next, ()):
            self._stack.enter_context(mode)
        return output

    def _call(self, index: int, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        shown: list[list[Any]] = [[] for _ in call.taps]
        with ExitStack() as hooks:
            for tap, outputs in zip(call.taps, shown, strict=True):
                hooks.enter_context(
                    tap.module.register_forward_hook(
                        lambda _module, _args, output, to=outputs: to.append(output), prepend=True
                    )
                )
            output = call_unit(call.unit, args, kwargs)
        if self._observer:
            self._observer(output)
        outline = []
        for result, tree in enumerate([output, *shown]):
            leaves, structure = tree_flatten(tree)
            if structure != call.trees[result]:
                raise strayed(f"{call.name} gives other outputs")
            outline.append(outline_of(leaves, call))
            for leaf, value in enumerate(leaves):
                self._keep(Value(index, result, leaf), value)
        self.outlines.append(outline)
        return output

    def _skip(self, index: int, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        output, *shown = [
            tree_unflatten(
                [self._leaf(Value(index, result, n), value) for n, value in enumerate(leaves)],
                call.trees[result],
            )
            for result, leaves in enumerate(self.outlines[index])
        ]
        for (module, hooks), outputs in zip(call.taps, shown, strict=True):
            given = (args, kwargs) if module is call.unit else ((), {})
            for seen in outputs:
                for hook in hooks:
                    count = 2 if hook in module._forward_hooks_with_kwargs else 1
                    module._forward_hooks[hook](module, *given[:count], seen)
        return output

    def _leaf(self, value: Value, outline: Any) -> Any:
        if not isinstance(outline, list):
            return outline
        if value not in self._values:
            return Absent(outline[1], getattr(torch, outline[0]), self._subject.device)
        self._keep(value, self._values[value])
        return self._values[value]

    def _keep(self, value: Value, tensor: torch.Tensor) -> None:
        if value in self._wanted:
            require_present(tensor, self._flow.calls[value.call].name)
            self.kept[value] = tensor.clone() if value in self._flow.overwritten else tensor


def require_present(tree: Any, name: str) -> None:
    if any(isinstance(tensor, Absent) for tensor in tensors_in(tree)):
        raise strayed(f"{name} depends on a tensor that this stage does not have")


def strayed(how: str) -> RuntimeError:
    return RuntimeError(
        f"the model's forward takes another path than on the example batch: {how}. It can be split "
        "only if every batch calls the same layers, in the same order and on the same tensors"
    )
