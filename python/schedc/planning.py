"""Estimates and plans for a real model on a real cluster."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

from schedc import _core
from schedc.errors import Error
from schedc.plans import Estimate, Plan
from schedc.schedule import StrPath

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Config(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


#: A config.json or its folder, the keys of one, or a config of Transformers.
Model = StrPath | Mapping[str, Any] | _Config
#: Megatron-LM's names, as a list or with commas.
Modules = str | Sequence[str]


class Settings(TypedDict, total=False):
    """What `estimate` and `plan` both take. Each is the flag of that name; None omits it."""

    family: StrPath | None
    gpu: StrPath
    gpus: int
    global_batch: int
    seq_len: int
    precision: Literal["bf16", "fp16", "fp8", "mxfp8", "nvfp4"] | None
    sequence_parallel: bool | None
    flash_attention: bool | None
    dispatcher: Literal["alltoall", "deepep", "hybridep"] | None
    cuda_graphs: Literal["none", "partial", "full"] | None
    prediction_layers: int | None
    lora_rank: int | None
    frozen_layers: int | None
    image_tokens: int | None
    tp: int | None
    cp: int | None
    pp: int | None
    ep: int | None
    etp: int | None
    ep_overlap: bool | None
    chunks: int | None
    micro_batch: int | None
    optimizer_sharding: Literal["none", "zero1", "fsdp"] | None
    profile: StrPath | None
    profile_layers: str | Sequence[float] | None


def estimate(
    model: Model | None = None,
    *,
    schedule: StrPath | None = None,
    split: str | Sequence[float] | None = None,
    recompute: Modules | int | None = None,
    offload: Modules | None = None,
    megatron_args: StrPath | None = None,
    **settings: Unpack[Settings],
) -> Estimate:
    """The time and memory of a training step, as `schedc estimate` gives them.

    It needs `model`, `gpu`, `gpus`, `global_batch` and `seq_len`, unless the file `megatron_args`
    has them. A run that does not fit is answered too: see `fits` and `warnings`.
    """
    own = {
        "schedule": schedule,
        "split": split,
        "recompute": recompute,
        "offload": offload,
        "megatron_args": megatron_args,
    }
    return Estimate.of(_core.estimate(*_request("estimate", model, own, settings)))


def plan(
    model: Model,
    *,
    trainer: Literal["schedc", "torchtitan", "megatron"] | None = None,
    memory_margin: str | Literal[0] | None = None,
    recompute: Modules | int | bool | None = None,
    offload: Modules | bool | None = None,
    split: Literal["layers", "half-layers"] | None = None,
    top: int | None = None,
    tune: bool | None = None,
    **settings: Unpack[Settings],
) -> Plan:
    """Searches as `schedc plan` does. Whatever is given stays fixed.

    It needs `gpu`, `gpus`, `global_batch` and `seq_len`. For `recompute` and `offload`, True is the
    flag without a value. `memory_margin` is as in "5%" or "4GiB". If nothing fits, it raises an
    `Error` with the code "memory".
    """
    own = {
        "trainer": trainer,
        "memory_margin": memory_margin,
        "recompute": recompute,
        "offload": offload,
        "split": split,
        "top": top,
        "tune": tune,
    }
    return Plan.of(_core.plan(*_request("plan", model, own, settings)))


def _request(
    function: str, model: Model | None, own: dict[str, Any], settings: Mapping[str, Any]
) -> tuple[dict[str, bool | str], str | None]:
    """The flags' values, and the text of the config unless it is in a file."""
    for name in settings.keys() - Settings.__annotations__.keys():
        raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")
    config = None
    if model is None or isinstance(model, str | os.PathLike):
        own = own | {"model": model}
    else:
        config = _text_of(model)
    values = {
        "--" + name.replace("_", "-"): _word_of(value)
        for name, value in {**own, **settings}.items()
        if value is not None
    }
    return values, config


def _text_of(config: Mapping[str, Any] | _Config) -> str:
    if not isinstance(config, Mapping) and not hasattr(config, "to_dict"):
        kind = type(config).__name__
        raise TypeError(f"the model is a path, a dict or a config of Transformers, not a {kind}")
    keys = dict(config) if isinstance(config, Mapping) else config.to_dict()
    try:
        # A size may be one of NumPy's numbers. What else JSON lacks, such as a dtype, is no size.
        return json.dumps(keys, default=lambda e: e.tolist() if hasattr(e, "tolist") else str(e))
    except (TypeError, ValueError) as error:
        raise Error("syntax", f"the model's config cannot be written as JSON: {error}") from None


def _word_of(value: Any) -> bool | str:
    """As it would be typed after its flag."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bool | str):
        return value
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    if isinstance(value, Iterable):
        return ",".join(str(item).removesuffix(".0") for item in value) or "none"
    return str(value)
