"""Turns what a stage returns into plain tensors, and those into the next stage's arguments."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from schedc.pipelining.stage import PipelineStage, as_tuple

Tensors = Sequence[torch.Tensor | None]
_PLACEMENTS = {kind.__name__: kind for kind in (Partial, Replicate, Shard)}
_ANNOTATED = "#"


class Annotated(NamedTuple):
    """Plain tensors with a note, which counts as part of their shapes. They arrive unchanged."""

    tensors: Tensors
    note: str


def pack(stage: PipelineStage, output: object) -> tuple[Tensors, str]:
    """The tensors to send, and a note on how the DTensors among them are distributed."""
    if type(output) is torch.Tensor:
        return [output], ""
    if isinstance(output, Annotated):
        return output.tensors, _ANNOTATED + output.note
    tensors = list(as_tuple(output))
    shardings = {}
    for index, tensor in enumerate(tensors):
        if isinstance(tensor, DTensor):
            shardings[index] = _sharding_of(tensor)
            tensors[index] = tensor.to_local()
        elif tensor is not None and not isinstance(tensor, torch.Tensor):
            raise TypeError(
                f"stage {stage.stage_index} returned a {type(tensor).__name__}, but only "
                "tensors and None, alone or in a tuple, can go to the next stage"
            )
    return tensors, json.dumps(shardings) if shardings else ""


def unpack_all(
    stage: PipelineStage, tensors: Tensors, edges: Sequence[tuple[int, str]]
) -> list[Any]:
    """The arguments from all edges, each of which has its number of tensors and its note."""
    arguments: list[Any] = []
    for count, note in edges:
        arguments += _unpack(stage, tensors[:count], note)
        tensors = tensors[count:]
    return arguments


def _unpack(stage: PipelineStage, tensors: Tensors, note: str) -> Sequence[Any]:
    if not note:
        return tensors
    if note.startswith(_ANNOTATED):
        return [Annotated(tensors, note.removeprefix(_ANNOTATED))]
    arguments = list(tensors)
    for key, sharding in json.loads(note).items():
        arguments[int(key)] = DTensor.from_local(
            tensors[int(key)],
            _mesh_of(stage, tuple(sharding["mesh"])),
            [_PLACEMENTS[name](*details) for name, *details in sharding["placements"]],
            shape=torch.Size(sharding["shape"]),
            stride=torch.empty(sharding["shape"], device="meta").stride(),
        )
    return arguments


def _sharding_of(tensor: DTensor) -> dict[str, Any]:
    if not tensor.device_mesh.mesh_dim_names:
        raise ValueError("a DTensor can cross stages only if its mesh's dimensions have names")
    placements = []
    for placement in tensor.placements:
        name = type(placement).__name__
        if name not in _PLACEMENTS:
            raise NotImplementedError(f"a DTensor placed as {placement} cannot cross stages")
        details = (
            [placement.dim]
            if placement.is_shard()
            else [placement.reduce_op]
            if placement.is_partial()
            else []
        )
        placements.append([name, *details])
    return {
        "mesh": tensor.device_mesh.mesh_dim_names,
        "placements": placements,
        "shape": tensor.shape,
    }


def _mesh_of(stage: PipelineStage, names: tuple[str, ...]) -> Any:
    """This rank's counterpart of the sender's mesh."""
    if stage.get_mesh and (mesh := stage.get_mesh(names, None)) is not None:
        return mesh
    for mesh in stage.meshes():
        if set(names) <= set(mesh.mesh_dim_names or ()):
            return mesh[names]
    raise ValueError(
        f"stage {stage.stage_index} receives a DTensor on a mesh {names}, "
        "but has no such mesh: pass get_mesh"
    )
