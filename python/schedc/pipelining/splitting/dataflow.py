"""What a trace has found out about a model's forward, and where that lets it be cut."""

import itertools
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import nn
from torch.utils._pytree import TreeSpec

from schedc.pipelining.splitting.units import cannot_cut

#: For each of a call's results, its leaves: a tensor as [dtype, shape], and a constant as itself.
Outline: TypeAlias = list[list[Any]]


class Value(NamedTuple):
    """A tensor that a call of a unit gives to the glue."""

    call: int
    #: 0 for what the unit returns, and 1 + n for what its nth tap shows.
    result: int
    leaf: int


class Tap(NamedTuple):
    """Forward hooks through which a unit's inner tensors reach the glue, as router logits do."""

    module: nn.Module
    hooks: tuple[int, ...]


class Bond(NamedTuple):
    """Calls that must stay in one stage. The loss counts as a call after all others."""

    first: int
    last: int
    reason: str


@dataclass
class Call:
    unit: nn.Module
    name: str
    is_layer: bool
    #: Equal for calls that are likely to cost the same.
    kind: str
    taps: list[Tap] = field(default_factory=list)
    #: Of each result. A tap's is the list of its module's outputs within this call.
    trees: list[TreeSpec] = field(default_factory=list)


@dataclass
class Dataflow:
    calls: list[Call]
    #: For each call, and then for the loss: the values and the weights that it depends on directly
    #: or through glue.
    needs: list[set[Value]]
    weights: list[set[str]]
    #: The weights that something reads from outside their own unit.
    borrowed: set[str]
    #: The values that decide the glue's path or its shapes.
    control: set[Value]
    #: The values that are changed in place after their call.
    overwritten: set[Value]
    writes_inputs: bool
    is_random: bool
    bonds: list[Bond]

    def __post_init__(self) -> None:
        layers = [index for index, call in enumerate(self.calls) if call.is_layer]
        #: The call at which a stage starts that has this many layers before it.
        self.starts = [*layers, layers[-1] + 1]
        self.layers = len(layers)
        #: One past the loss.
        self.end = len(self.calls) + 1

    def obstacle_at(self, call: int) -> str | None:
        """Why no stage can start at `call`."""
        if call == 0:
            return "nothing comes before its first layer"
        return next((bond.reason for bond in self.bonds if bond.first < call <= bond.last), None)

    def places(self) -> list[int]:
        """Where it can be cut, each as the number of layers before the cut."""
        return [place for place, call in enumerate(self.starts) if not self.obstacle_at(call)]

    def pieces(self) -> list[range]:
        """The runs of calls between those places."""
        starts = [0, *(self.starts[place] for place in self.places()), self.end]
        return [range(*ends) for ends in itertools.pairwise(starts)]

    def name_of(self, span: range) -> str:
        names = [*(call.name for call in self.calls), "the loss"]
        return " to ".join(dict.fromkeys([names[span.start], names[span.stop - 1]]))

    def signature(self) -> str:
        """Equal for ranks that would send and expect the same."""
        names = [call.name for call in self.calls]
        return repr((names, [*map(sorted, self.needs)], [*map(sorted, self.weights)]))

    def spans_of(self, cut: list[int]) -> list[range]:
        """Each stage's calls, from its number of layers."""
        if sum(cut) != self.layers or min(cut) < 0 or 0 in cut[1:-1]:
            raise ValueError(
                f"the cut {cut} must share out the model's {self.layers} layers, and only the "
                "first and the last stage may have none"
            )
        starts = [0]
        for stage in range(1, len(cut)):
            before = sum(cut[:stage])
            if reason := self.obstacle_at(self.starts[before]):
                raise cannot_cut(f"no stage can start after {before} layers, since {reason}")
            starts.append(self.starts[before])
        return [range(*ends) for ends in itertools.pairwise([*starts, self.end])]

    def needed_by(self, span: range) -> list[Value]:
        """The values from before `span` that it needs."""
        return sorted(
            {needed for call in span for needed in self.needs[call] if needed.call < span.start}
        )

    def crossing(self, call: int) -> list[Value]:
        """The values that travel to a stage which starts at `call`."""
        return self.needed_by(range(call, self.end))

    def weights_of(self, span: range) -> set[str]:
        return {name for call in span for name in self.weights[call]}


def outline_of(leaves: list[Any], call: Call) -> list[Any]:
    for leaf in leaves:
        if not isinstance(leaf, torch.Tensor | bool | int | float | str | None):
            raise cannot_cut(
                f"{call.name} returns a {type(leaf).__name__}, but only tensors, numbers, strings "
                "and None, in tuples, lists or dicts, can go from stage to stage"
            )
    return [
        [str(leaf.dtype).removeprefix("torch."), list(leaf.shape)]
        if isinstance(leaf, torch.Tensor)
        else leaf
        for leaf in leaves
    ]
