"""PyTorch's `scale_grads`: divides what a step adds to each leaf's gradient, and only that.

Scaling the loss instead would miss what side losses and hooks add. How a leaf is scaled depends on
what it can afford, and the result is the same:

- A parameter's earlier gradient is multiplied before the step, and the sum divided after it. That
  costs nothing for each microbatch, and covers code that writes to `.grad` itself.
- In float16 that could overflow, so each contribution is divided as it arrives.
- Any other leaf, such as an input or the loss's own weight, is met only during the step, and its
  `.grad` may be read within the microbatch, as a checkpoint's is. So each microbatch's is set
  aside once that is over, and their sum is divided at the end.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch.utils.hooks import RemovableHandle
from torch.utils.weak import WeakIdKeyDictionary


@dataclass
class _Tally:
    """A leaf's gradient in three parts, of which `.grad` has the third: `microbatch`'s."""

    before_step: torch.Tensor | None
    microbatch: int
    #: Of the other microbatches, not yet divided, in float32 at least.
    total: torch.Tensor | None = None

    def take_from(self, leaf: torch.Tensor) -> None:
        if (gradient := leaf.grad) is not None:
            wide = torch.promote_types(gradient.dtype, torch.float32)
            self.total = _add(self.total, gradient.detach().to(wide, copy=True))
            leaf.grad = None


class _DivideContribution:
    """A hook for a float16 leaf. It carries over what rounding loses, as Kahan's summation does."""

    def __init__(self, leaf: torch.Tensor, divisor: int) -> None:
        self._leaf, self._divisor = leaf, divisor
        self._lost: torch.Tensor | float = 0.0

    def __call__(self, gradient: torch.Tensor | None) -> torch.Tensor | None:
        if gradient is None:
            return None
        earlier = self._leaf.grad
        if earlier is None or earlier.is_sparse or gradient.is_sparse:
            return gradient / self._divisor
        exact = gradient.float() / self._divisor + self._lost
        share = exact.to(gradient.dtype)
        self._lost = (exact - ((earlier + share).float() - earlier)).to(gradient.dtype)
        return share


class Scaling:
    """For the length of one step. Call `begin` once it is certain to run, since even multiplying
    and dividing again would change a refused step's gradients. Call `finish` whatever happens."""

    def __init__(self, parameters: Iterable[torch.Tensor], divisor: int) -> None:
        self._divisor = divisor
        self._known = {id(parameter): parameter for parameter in parameters}
        self._hooks: dict[int, RemovableHandle] = {}
        self._tallies = WeakIdKeyDictionary()
        self._at_end: dict[int, torch.Tensor] = {}

    def begin(self) -> None:
        for key, parameter in self._known.items():
            if parameter.dtype == torch.float16:
                self._divide_each_contribution(parameter)
            else:
                self._at_end[key] = parameter
        for gradients in _gradients_by_mesh(self._at_end.values()):
            torch._foreach_mul_(gradients, self._divisor)

    def known_leaves(self) -> list[torch.Tensor]:
        return list(self._known.values())

    def add_sharded(self, shard: torch.Tensor, whole: torch.Tensor) -> None:
        """FSDP collects gradients in `whole`, and adds their sum to the shard's."""
        self._known[id(whole)] = whole
        # If the module was gathered as the step began, `begin` has taken the one for the other.
        self._exempt_from_end(whole)
        if torch.float16 in (shard.dtype, whole.dtype):
            self._divide_each_contribution(whole)
            self._exempt_from_end(shard)
        elif id(shard) not in self._at_end:
            self._at_end[id(shard)] = shard
            if shard.grad is not None:
                shard.grad.mul_(self._divisor)

    def before_accumulating(self, leaf: torch.Tensor, microbatch: int) -> bool:
        """For a leaf that is not among `known_leaves`. Returns whether to be told of it again."""
        if id(leaf) in self._known:
            return False
        if (tally := self._tallies.get(leaf)) is None:
            self._tallies[leaf] = _Tally(leaf.grad, microbatch)
            leaf.grad = None
        elif tally.microbatch != microbatch:
            tally.take_from(leaf)
            tally.microbatch = microbatch
        return True

    def finish(self) -> None:
        for hook in self._hooks.values():
            hook.remove()
        for gradients in _gradients_by_mesh(self._at_end.values()):
            torch._foreach_div_(gradients, self._divisor)
        for leaf, tally in list(self._tallies.items()):
            kind = leaf.dtype if leaf.grad is None else leaf.grad.dtype
            tally.take_from(leaf)
            leaf.grad = tally.before_step
            if tally.total is not None:
                leaf.grad = _add(leaf.grad, (tally.total / self._divisor).to(kind))

    def _exempt_from_end(self, parameter: torch.Tensor) -> None:
        if self._at_end.pop(id(parameter), None) is not None and parameter.grad is not None:
            parameter.grad.div_(self._divisor)

    def _divide_each_contribution(self, leaf: torch.Tensor) -> None:
        if leaf.requires_grad and id(leaf) not in self._hooks:
            self._hooks[id(leaf)] = leaf.register_hook(_DivideContribution(leaf, self._divisor))


def _add(total: torch.Tensor | None, term: torch.Tensor) -> torch.Tensor:
    """In place. A sparse tensor can be added to a dense one, but not the reverse."""
    if total is None:
        return term
    return term.add_(total) if total.is_sparse else total.add_(term)


def _gradients_by_mesh(leaves: Iterable[torch.Tensor]) -> list[list[torch.Tensor]]:
    """One operation cannot take DTensors of several meshes, or plain tensors beside them."""
    by_mesh: dict[object, list[torch.Tensor]] = defaultdict(list)
    for leaf in leaves:
        if (gradient := leaf.grad) is not None:
            by_mesh[getattr(gradient, "device_mesh", None)].append(gradient)
    return list(by_mesh.values())
