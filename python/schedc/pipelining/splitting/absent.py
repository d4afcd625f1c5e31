"""A tensor whose values are on another rank."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only


class Absent(torch.Tensor):
    """It has a shape, a type and a device, but no memory. What is computed from it is absent too.

    Unlike a meta tensor it names the real device, on which glue goes on to make its masks.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(
        cls,
        shape: Sequence[int],
        dtype: torch.dtype,
        device: torch.device,
        strides: Sequence[int] | None = None,
    ) -> Any:
        return torch.Tensor._make_wrapper_subclass(
            cls, shape, strides=strides, dtype=dtype, device=device
        )

    def __repr__(self) -> str:
        return f"Absent({self.dtype}{list(self.shape)})"

    @classmethod
    def __torch_dispatch__(
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if torch.Tag.data_dependent_output in operator.tags:
            raise RuntimeError(
                "the model reads a value that another stage holds, which it did not do on the "
                "example batch: split it with an example that takes the same path"
            )
        if written := written_by(operator, args, kwargs):
            for tensor in written:  # Nothing should need it. If something does, the loss will show.
                if not isinstance(tensor, Absent) and tensor.is_floating_point():
                    tensor.fill_(torch.nan)
            return written[0] if operator._schema.returns else None

        inputs = tensors_in((args, kwargs))
        device = kwargs.get("device") or next(e for e in inputs if isinstance(e, Absent)).device
        if reads_shape_only(operator):
            blank = torch.empty((), dtype=args[0].dtype, device=device).expand(args[0].shape)
            return operator(blank, *args[1:], **kwargs)
        if operator is torch.ops.aten.masked_select.default and not isinstance(args[1], Absent):
            shape = torch.broadcast_shapes(args[0].shape, args[1].shape)
            return Absent([int(args[1].expand(shape).sum())], args[0].dtype, device)
        if operator is torch.ops.aten.index.Tensor:
            args = (args[0], [part for index in args[1] for part in _as_indices(index)])
        if "device" in kwargs:
            kwargs["device"] = torch.device("meta")
        args, kwargs = tree_map_only(torch.Tensor, _on_meta, (args, kwargs))
        return tree_map_only(
            torch.Tensor,
            lambda value: Absent(value.shape, value.dtype, device, value.stride()),
            operator(*args, **kwargs),
        )


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def reads_shape_only(operator: Any) -> bool:
    """As `zeros_like` and `new_ones` do."""
    name: str = operator.overloadpacket.__name__
    return name.endswith("_like") or name.startswith("new_")


def written_by(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The arguments that `operator` changes in place."""
    if not operator._schema.is_mutable:
        return []
    return tensors_in(
        [
            args[place] if place < len(args) else kwargs.get(parameter.name)
            for place, parameter in enumerate(operator._schema.arguments)
            if parameter.alias_info and parameter.alias_info.is_write
        ]
    )


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _as_indices(index: torch.Tensor | None) -> Sequence[torch.Tensor | None]:
    """The shape of `absent[mask]` depends on the mask's values, which a meta kernel cannot see."""
    if index is None or isinstance(index, Absent) or index.dtype != torch.bool:
        return [index]
    return list(index.nonzero(as_tuple=True))
