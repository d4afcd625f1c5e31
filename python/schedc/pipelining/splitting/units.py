"""Finds a model's units, and steps into its forward where it calls them."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import torch
from torch import nn
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.nn.parallel import DistributedDataParallel

from schedc.errors import Error

#: The list itself, or its name in the model.
Layers: TypeAlias = str | nn.Module | Sequence[nn.Module]
#: Stands in for a call of a unit. It gets the unit and its positional and keyword arguments.
Handler: TypeAlias = Callable[[nn.Module, tuple[Any, ...], dict[str, Any]], Any]

_LISTS = nn.ModuleList | nn.Sequential | nn.ModuleDict
_handler: ContextVar[Handler | None] = ContextVar("handler", default=None)


def cannot_cut(reason: str) -> Error:
    return Error("unsupported", f"cannot cut this model: {reason}")


class Units:
    def __init__(self, model: nn.Module, layers: Layers | None) -> None:
        _refuse_wrappers(model)
        self.model = model
        self.layers = set(_find_layers(model) if layers is None else _resolve(model, layers))
        #: Each unit's name in the model.
        self.names: dict[nn.Module, str] = {}
        self._collect(model, "")
        if not self.layers or not self.layers <= self.names.keys():
            raise ValueError("layers must be modules within the model, and none within another")

    def _collect(self, parent: nn.Module, prefix: str) -> None:
        for name, child in parent.named_children():
            if child in self.layers:
                self.names.setdefault(child, prefix + name)
            elif isinstance(child, nn.ModuleList | nn.ModuleDict) or not self.layers.isdisjoint(
                child.modules()
            ):
                self._collect(child, f"{prefix}{name}.")
            elif child.state_dict() and not isinstance(child, nn.ParameterList | nn.ParameterDict):
                self.names.setdefault(child, prefix + name)

    @contextmanager
    def intercepted(self, handler: Handler) -> Iterator[None]:
        """Sends the glue's calls of units to `handler`, which may pass them on to `call_unit`.

        It takes the place of `__call__`, so that it stands outside a layer's own checkpointing.
        Afterwards the model is as it was, and that is how a recomputation finds it.
        """
        token = _handler.set(handler)
        for unit in self.names:
            _set_class(unit, _intercepting(unit.__class__))
        try:
            yield
        finally:
            for unit in self.names:
                _set_class(unit, type(unit).__bases__[0])
            _handler.reset(token)


def call_unit(unit: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Within a handler: the unit's real call. Other units that it calls are a part of it."""
    intercepting, token = type(unit), _handler.set(None)
    _set_class(unit, intercepting.__bases__[0])
    try:
        return unit(*args, **kwargs)
    finally:
        _set_class(unit, intercepting)
        _handler.reset(token)


def _set_class(module: nn.Module, kind: type) -> None:
    object.__setattr__(module, "__class__", kind)


@functools.cache
def _intercepting(kind: type) -> type:
    def call(unit: nn.Module, *args: Any, **kwargs: Any) -> Any:
        handler = _handler.get()
        if handler is None:
            return call_unit(unit, args, kwargs)
        if not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
            raise cannot_cut(
                f"it calls a {kind.__name__} inside an autograd function, such as a reentrant "
                "checkpoint, where the output has no gradient yet. Pass use_reentrant=False"
            )
        return handler(unit, args, kwargs)

    return type(kind.__name__, (kind,), {"__call__": call, "__module__": kind.__module__})


def _refuse_wrappers(model: nn.Module) -> None:
    if hasattr(model, "_orig_mod") or model._compiled_call_impl is not None:
        raise cannot_cut("it is compiled as a whole. Compile each layer, with layer.compile()")
    wrappers = DistributedDataParallel | FSDPModule | FullyShardedDataParallel
    if any(isinstance(module, wrappers) for module in model.modules()):
        raise cannot_cut("it is wrapped in DDP or FSDP. Pass the bare model, and a DeviceMesh")


def _find_layers(model: nn.Module) -> Iterable[nn.Module]:
    """Of its lists, the one with the most weights. Of equal ones, that is the outermost."""
    lists = [module for module in model.modules() if isinstance(module, _LISTS) and len(module) > 0]
    if not lists:
        raise cannot_cut(
            f"{type(model).__name__} has no ModuleList or Sequential. Name its layers with `layers`"
        )
    largest = max(lists, key=lambda layers: sum(weight.numel() for weight in layers.parameters()))
    return list(largest.children())


def _resolve(model: nn.Module, layers: Layers) -> Iterable[nn.Module]:
    if isinstance(layers, str):
        try:
            layers = model.get_submodule(layers)
        except AttributeError as error:
            raise ValueError(f"layers={layers!r} names nothing: {error}") from None
    return list(layers.children() if isinstance(layers, nn.Module) else layers)
