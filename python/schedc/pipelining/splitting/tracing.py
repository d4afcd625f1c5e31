"""Runs a model's forward once, a unit's weights at a time, and follows where each tensor goes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from schedc.pipelining.splitting.absent import Absent, reads_shape_only, tensors_in, written_by
from schedc.pipelining.splitting.batch import Inputs
from schedc.pipelining.splitting.dataflow import (
    Bond,
    Call,
    Dataflow,
    Outline,
    Tap,
    Value,
    outline_of,
)
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.units import call_unit, cannot_cut
from schedc.pipelining.splitting.weights import StandIns

aten = torch.ops.aten
_MEAN = 1  # ATen's number for that reduction.


@dataclass(frozen=True)
class _Weight:
    name: str


@dataclass(frozen=True)
class _Inner:
    """Made within a call, and not handed over by it."""

    call: int


@dataclass(frozen=True)
class _Draw:
    """Random numbers that the glue draws. Each stage would draw others."""

    number: int
    operator: str


@dataclass(frozen=True)
class _Input:
    pass


#: What a tensor is computed from.
_Source: TypeAlias = Value | _Weight | _Inner | _Draw | _Input
#: Gets each call's arguments and result, after the call.
CallObserver: TypeAlias = Callable[["Tracer", Any], None]


class Trace(NamedTuple):
    flow: Dataflow
    loss: torch.Tensor
    #: Of each call.
    outlines: list[Outline]
    #: Those that may cross a cut, on the host.
    values: dict[Value, torch.Tensor]


@dataclass
class _Shown:
    """A module's outputs within one call, as its hooks have seen them."""

    tap: Tap
    outputs: list[Any] = field(default_factory=list)
    #: The last one, as the module itself returned it.
    original: Any = None


class Tracer(TorchDispatchMode):
    """Sources are kept by storage, so they hold for views and survive writes in place."""

    def __init__(
        self, subject: Subject, stand_ins: StandIns, observer: CallObserver | None = None
    ) -> None:
        super().__init__()
        self._subject, self._stand_ins, self._observer = subject, stand_ins, observer
        self._weight_names = {id(weight): name for name, weight in subject.weights.absent.items()}
        self._buffers = {_key(buffer): name for name, buffer in subject.model.named_buffers()}
        self._sources: dict[Any, frozenset[_Source]] = {}
        self._value_in: dict[Any, Value] = {}
        self._inputs: set[Any] = set()
        self._is_paused = False
        self._is_inside = False
        self._draws = 0
        self.calls: list[Call] = []
        self._outlines: list[Outline] = []
        self._values: dict[Value, torch.Tensor] = {}
        self._needs: dict[int, set[_Source]] = defaultdict(set)
        self._control: set[_Source] = set()
        self._overwritten: set[Value] = set()
        self._writes_inputs = False
        self._is_random = False

    def run(self, inputs: Inputs) -> Trace:
        for tensor in tensors_in(inputs):
            self._inputs.add(_key(tensor))
            self._sources[_key(tensor)] = frozenset([_Input()])
        with (
            torch.compiler.set_stance("force_eager"),
            self._subject.units.intercepted(self._call),
            self,
        ):
            loss = self._subject.loss(inputs)
        self._needs[len(self.calls)] |= self._sources_of(loss) | self._control
        if not any(call.is_layer for call in self.calls):
            raise cannot_cut("its forward calls none of its layers. Name others with `layers`")
        flow = self._dataflow()
        values = {key: value for key, value in self._values.items() if key.call < flow.starts[-1]}
        return Trace(flow, loss.detach(), self._outlines, values)

    @property
    def finished_calls(self) -> int:
        return len(self._outlines)

    @property
    def is_in_layer(self) -> bool:
        return self._is_inside and self.calls[-1].is_layer

    def peek(self, number: torch.Tensor) -> float:
        """Its value, without that counting as the model's own reading of it."""
        with self._paused():
            return math.nan if isinstance(number, Absent) else float(number.detach())

    def depends_on_weights(self, tensor: torch.Tensor) -> bool:
        return any(not isinstance(source, _Input) for source in self._sources_of(tensor))

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            return operator(*args, **kwargs)
        tensors = tensors_in((args, kwargs))
        sources = set() if reads_shape_only(operator) else self._sources_of(tensors)
        self._stand_ins.refuse_strays(tensors)
        if any(isinstance(tensor, Absent) for tensor in tensors):
            args, kwargs = tree_map_only(Absent, self._stand_in, (args, kwargs))
        result = operator(*args, **kwargs)
        if _draws_numbers(operator, args, kwargs):
            self._is_random = True
            self._draws += 1
            sources.add(
                _Inner(len(self.calls) - 1)
                if self._is_inside
                else _Draw(self._draws, str(operator))
            )

        written = written_by(operator, args, kwargs)
        self._note_writes(written)
        if self._is_inside:
            self._note_inner(operator, args, sources)
            sources = {_Inner(len(self.calls) - 1)} if sources else set()
        else:
            deciding = self._sources_of(_deciding_inputs(operator, args))
            self._control |= {source for source in deciding if not isinstance(source, _Draw)}
        aliased = {_key(tensor) for tensor in tensors_in(args)}
        for tensor in [e for e in tensors_in(result) if _key(e) not in aliased] + written:
            self._add_sources(tensor, sources)
        return result

    def _stand_in(self, weight: Absent) -> torch.Tensor:
        name = self._weight_names[id(weight)]
        made = self._stand_ins.make([name])[name].detach().clone()
        self._add_sources(made, {_Weight(name)})
        return made

    def _note_writes(self, written: list[torch.Tensor]) -> None:
        for key in map(_key, written):
            self._writes_inputs |= key in self._inputs
            if key in self._value_in:
                self._overwritten.add(self._value_in[key])
            if key in self._buffers and not self._is_inside:
                raise cannot_cut(
                    f"it changes the buffer {self._buffers[key]} between its layers, which every "
                    "stage would do again. Move that into a module of its own"
                )

    def _note_inner(self, operator: Any, args: tuple[Any, ...], sources: set[_Source]) -> None:
        self._needs[len(self.calls) - 1] |= sources
        is_entropy = operator in (aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
        if self.is_in_layer and is_entropy and args[3] == _MEAN:
            raise cannot_cut(
                f"the layer {self.calls[-1].name} takes a mean over targets, which is weighed "
                "rightly only after the last layer. Leave that module out of `layers`"
            )

    def _sources_of(self, tree: Any) -> set[_Source]:
        found: set[_Source] = set()
        for tensor in tensors_in(tree):
            if isinstance(tensor, Absent):
                found.add(_Weight(self._weight_names[id(tensor)]))
            else:
                found |= self._sources.get(_key(tensor), frozenset())
        return found

    def _add_sources(self, tensor: torch.Tensor, sources: set[_Source]) -> None:
        if sources:
            key = _key(tensor)
            self._sources[key] = self._sources.get(key, frozenset()) | sources

    @contextmanager
    def _paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def _call(self, unit: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        subject, index = self._subject, len(self.calls)
        own = subject.weights.within(unit)
        self._needs[index] |= self._sources_of((args, kwargs)) | self._control
        with ExitStack() as stack:
            with self._paused():
                stack.enter_context(self._stand_ins.lent(own))
            for name in own:  # A random stand-in's storage may have served another weight before.
                self._sources[_key(subject.weights[name])] = frozenset([_Weight(name)])
            kind = _kind_of(unit, args, kwargs)
            call = Call(unit, subject.units.names[unit], unit in subject.units.layers, kind)
            self.calls.append(call)
            shown = [
                self._watch_hooks(hooked, 1 + number, stack)
                for number, hooked in enumerate(e for e in unit.modules() if e._forward_hooks)
            ]
            self._is_inside = True
            output = self._hand_over(call_unit(unit, args, kwargs), 0, 0)
            self._is_inside = False
        if self._observer:
            with self._paused():
                self._observer(self, (args, kwargs, output))
        call.taps = [hook.tap for hook in shown]
        flat = [tree_flatten(tree) for tree in [output, *(hook.outputs for hook in shown)]]
        call.trees = [tree for _, tree in flat]
        outline_of(flat[0][0], call)
        self._outlines.append([[_blank(leaf) for leaf in leaves] for leaves, _ in flat])
        return output

    def _hand_over(self, tree: Any, result: int, first_leaf: int) -> Any:
        """Copies with no other source, and with no graph to keep the unit's activations alive."""
        leaves, structure = tree_flatten(tree)
        for leaf, tensor in enumerate(leaves):
            if not isinstance(tensor, torch.Tensor):
                continue
            value = Value(len(self.calls) - 1, result, first_leaf + leaf)
            self._needs[value.call] |= self._sources_of(tensor)
            with self._paused():
                own = tensor.detach().requires_grad_(tensor.requires_grad)
                leaves[leaf] = own.clone()
                self._values[value] = own.detach().cpu().requires_grad_(own.requires_grad)
            self._value_in[_key(leaves[leaf])] = value
            self._add_sources(leaves[leaf], {value})
        return tree_unflatten(leaves, structure)

    def _watch_hooks(self, module: nn.Module, result: int, stack: ExitStack) -> _Shown:
        """Only its hooks see the copies, so only what they pass on counts as the tap's."""
        shown = _Shown(Tap(module, tuple(module._forward_hooks)))

        def before(_module: nn.Module, _args: Any, output: Any) -> Any:
            shown.original = output
            shown.outputs.append(self._hand_over(output, result, len(tree_leaves(shown.outputs))))
            return shown.outputs[-1]

        def after(_module: nn.Module, _args: Any, output: Any) -> Any:
            return shown.original if output is shown.outputs[-1] else output

        stack.enter_context(module.register_forward_hook(before, prepend=True))
        stack.enter_context(module.register_forward_hook(after))
        return shown

    def _dataflow(self) -> Dataflow:
        needs = [self._needs[index] for index in range(len(self.calls) + 1)]
        values = [
            {source for source in sources if isinstance(source, Value) and source.call != index}
            for index, sources in enumerate(needs)
        ]
        renumbered = self._drop_idle_taps(set().union(*values))
        own = [self._subject.weights.within(call.unit) for call in self.calls] + [set()]
        read = [
            {source.name for source in sources if isinstance(source, _Weight)} for sources in needs
        ]

        def renumber(some: Any) -> set[Value]:
            return {renumbered[value] for value in some if value in renumbered}

        self._values = {new: self._values[old] for old, new in renumbered.items()}
        return Dataflow(
            self.calls,
            [renumber(group) for group in values],
            [mine | others for mine, others in zip(own, read, strict=True)],
            {name for mine, others in zip(own, read, strict=True) for name in others - mine},
            renumber(self._control),
            renumber(self._overwritten),
            self._writes_inputs,
            self._is_random,
            self._bonds(needs),
        )

    def _drop_idle_taps(self, needed: set[Value]) -> dict[Value, Value]:
        """Most hooks pass nothing on. Returns the needed values' numbers without those."""
        used = {(value.call, value.result) for value in needed}
        kept = []
        for index, call in enumerate(self.calls):
            results = [0] + [n for n in range(1, len(call.trees)) if (index, n) in used]
            kept.append(results)
            call.taps = [call.taps[n - 1] for n in results[1:]]
            call.trees = [call.trees[n] for n in results]
            self._outlines[index] = [outline_of(self._outlines[index][n], call) for n in results]
        return {
            value: value._replace(result=kept[value.call].index(value.result)) for value in needed
        }

    def _bonds(self, needs: list[set[_Source]]) -> list[Bond]:
        readers: dict[_Inner | _Draw, list[int]] = defaultdict(list)
        for index, sources in enumerate(needs):
            for source in sources:
                if isinstance(source, _Inner | _Draw):
                    readers[source].append(index)
        names = [call.name for call in self.calls] + ["the loss"]
        bonds = []
        for source, calls in readers.items():
            first, last = source.call if isinstance(source, _Inner) else calls[0], calls[-1]
            reason = (
                f"{names[last]} depends on a tensor that {names[first]} makes but does not return"
                if isinstance(source, _Inner)
                else f"{names[first]} and {names[last]} depend on the same random numbers, which "
                f"{source.operator} draws between the layers"
            )
            if first < last:
                bonds.append(Bond(first, last, reason))
        return sorted(bonds)


def _key(tensor: torch.Tensor) -> Any:
    """It keeps the storage's address from being reused, but not its memory."""
    return StorageWeakRef((tensor._values() if tensor.is_sparse else tensor).untyped_storage())


def _blank(leaf: Any) -> Any:
    return Absent(leaf.shape, leaf.dtype, leaf.device) if isinstance(leaf, torch.Tensor) else leaf


def _draws_numbers(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Attention is tagged as random even with no dropout."""
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return False
    for place, parameter in enumerate(operator._schema.arguments):
        if parameter.name == "dropout_p":
            return bool(args[place] if place < len(args) else kwargs.get(parameter.name))
    return True


def _deciding_inputs(operator: Any, args: tuple[Any, ...]) -> Any:
    """Those whose values become a Python number or a shape."""
    if operator is aten.index.Tensor:
        return [tensor for tensor in tensors_in(args[1]) if tensor.dtype == torch.bool]
    if operator is aten.masked_select.default:
        return args[1]
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return () if tags.isdisjoint(operator.tags) else args


def _kind_of(unit: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Integer attributes are left out: each is a size that a weight shows, or an index."""

    def describe(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.shape, leaf.dtype, leaf.requires_grad
        return leaf if isinstance(leaf, bool | float | str | None) else type(leaf)

    modules = [
        (
            type(module).__name__,
            module.extra_repr(),
            [describe(value) for value in vars(module).values()],
        )
        for module in unit.modules()
    ]
    return repr(
        (modules, [describe(leaf) for leaf in tree_leaves([*unit.parameters(), args, kwargs])])
    )
