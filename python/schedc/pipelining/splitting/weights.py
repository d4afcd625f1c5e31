"""A model's weights by name, and ways to put other tensors in their places."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from schedc.pipelining.splitting.absent import Absent
from schedc.pipelining.splitting.units import cannot_cut


class Weights:
    """A tied weight goes by the first of its names, as in `named_parameters()`."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.model = model
        self.device = device
        #: All names of each weight.
        self.aliases: dict[str, list[str]] = {}
        self._places: dict[str, list[tuple[nn.Module, str]]] = {}
        self._names_in: dict[nn.Module, list[str]] = {}
        first_names: dict[torch.Tensor, str] = {}
        for alias, weight in model.named_parameters(remove_duplicate=False):
            name = first_names.setdefault(weight, alias)
            path, _, attribute = alias.rpartition(".")
            module = model.get_submodule(path)
            self.aliases.setdefault(name, []).append(alias)
            self._places.setdefault(name, []).append((module, attribute))
            self._names_in.setdefault(module, []).append(name)
        self.absent = {
            name: Absent(weight.shape, weight.dtype, device) for weight, name in first_names.items()
        }

    def __getitem__(self, name: str) -> nn.Parameter:
        module, attribute = self._places[name][0]
        return module._parameters[attribute]

    def __setitem__(self, name: str, weight: torch.Tensor) -> None:
        for module, attribute in self._places[name]:
            module._parameters[attribute] = weight

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def within(self, module: nn.Module) -> set[str]:
        return {name for inner in module.modules() for name in self._names_in.get(inner, ())}

    @contextmanager
    def replaced(self, others: Mapping[str, torch.Tensor]) -> Iterator[None]:
        own = {name: self[name] for name in others}
        for name, other in others.items():
            self[name] = other
        try:
            yield
        finally:
            for name, weight in own.items():
                self[name] = weight

    @contextmanager
    def keeping_state(self) -> Iterator[None]:
        """Afterwards the buffers and the random state are as they were."""
        buffers = [(module, dict(module._buffers)) for module in self.model.modules()]
        copies = {buffer: buffer.clone() for buffer in self.model.buffers()}
        try:
            for module, own in buffers:
                module._buffers.update({name: copies.get(buffer) for name, buffer in own.items()})
            with torch.random.fork_rng([] if self.device.type == "cpu" else [self.device]):
                yield
        finally:
            for module, own in buffers:
                module._buffers.update(own)

    @contextmanager
    def trial(self) -> Iterator["StandIns"]:
        """For runs that leave no trace. All weights are absent, except while they are lent."""
        stand_ins = StandIns(self)
        with self.keeping_state(), self.replaced(self.absent), torch.enable_grad():
            yield stand_ins

    def drop(self, names: Iterable[str]) -> None:
        for name in names:
            self[name] = nn.Parameter(self[name].detach().to("meta"), self[name].requires_grad)

    def move_to_device(self, names: Iterable[str]) -> None:
        for weight in map(self.__getitem__, names):
            if weight.device != self.device:
                gradient, weight.grad = weight.grad, None
                weight.data = weight.data.to(self.device)
                weight.grad = None if gradient is None else gradient.to(self.device)


class StandIns:
    """Weights for a trial: the real values where this rank has them, and else random ones."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self.originals = {name: weights[name] for name in weights}
        #: The last random ones. The next layer is likely to want the same shapes.
        self._recent: dict[tuple[Any, ...], torch.Tensor] = {}
        self._original_names = {id(original): name for name, original in self.originals.items()}
        self._lent_ids: set[int] = set()

    @contextmanager
    def lent(self, names: Iterable[str]) -> Iterator[None]:
        made = self.make(names)
        self._lent_ids = set(map(id, made.values()))
        with self._weights.replaced(made):
            yield
        torch.clear_autocast_cache()  # It would keep each of them, and a copy.

    def refuse_strays(self, tensors: Iterable[torch.Tensor]) -> None:
        """No stage would know of a weight that is not read through the model, or train it."""
        for tensor in tensors:
            if not isinstance(tensor, nn.Parameter) or not tensor.requires_grad:
                continue
            if name := self._original_names.get(id(tensor)):
                raise cannot_cut(
                    f"it, or its loss, keeps a reference of its own to {name}. Keep the module "
                    "that has the weight, and read it from there each time"
                )
            if torch.is_grad_enabled() and id(tensor) not in self._lent_ids:
                raise cannot_cut(
                    f"its loss trains a weight of shape {list(tensor.shape)} that is no part of "
                    "the model. Add it to the model, or freeze it"
                )

    def make(self, names: Iterable[str]) -> dict[str, nn.Parameter]:
        originals = {name: self.originals[name] for name in sorted(names)}
        keys = [
            (place, original.shape, original.dtype)
            for place, original in enumerate(originals.values())
        ]
        self._recent = {key: self._recent[key] for key in keys if key in self._recent}
        made = {}
        for key, (name, original) in zip(keys, originals.items(), strict=True):
            if original.is_meta and key not in self._recent:
                self._recent[key] = self._random(*key)
            values = self._recent[key] if original.is_meta else original.detach()
            made[name] = nn.Parameter(values.to(self._weights.device), original.requires_grad)
        return made

    def _random(self, seed: int, shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
        """Of about the size that models are initialised with, and the same in every trial."""
        device = self._weights.device
        if not dtype.is_floating_point:
            return torch.zeros(shape, dtype=dtype, device=device)
        generator = torch.Generator(device).manual_seed(seed)
        return torch.empty(shape, dtype=dtype, device=device).uniform_(
            -0.03, 0.03, generator=generator
        )
