"""Reads some of a checkpoint's tensors, without touching the others."""

import inspect
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from schedc.schedule import StrPath

#: In a Hugging Face folder, by preference. Each may be an index of shards instead.
_NAMES = ("model.safetensors", "pytorch_model.bin")
GENERATION_CONFIG = "generation_config.json"


class Checkpoint:
    """`model` is the Transformers model whose names and layouts it is read into, if any."""

    def __init__(self, place: StrPath, model: nn.Module | None) -> None:
        self.name, self._model = os.fspath(place), model
        path = Path(place)
        if not path.exists():
            path = _download(self.name, is_on_hub=model is not None)
        self.folder = path if path.is_dir() else path.parent
        self._files = _files_in(path) if path.is_dir() else [path]

    def read(self, wanted: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Those that it has of `wanted`. They may be views of its files."""
        stored: dict[str, Any] = {}
        for file in self._files:
            stored |= _lazily(file)
        if self._model is not None:
            return self._convert(stored, wanted)
        found = {name: stored[name][...] for name in wanted if name in stored}
        for name, tensor in found.items():
            if tensor.shape != wanted[name].shape:
                raise self._misfit(name, tensor.shape, wanted[name].shape)
        return found

    def _convert(
        self, stored: dict[str, Any], wanted: Mapping[str, torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        """Transformers renames weights, and stacks experts, as it loads them. It gets a model that
        has only the wanted ones."""
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import convert_and_load_state_dict_in_model
        from transformers.modeling_utils import LoadStateDictConfig

        assert self._model is not None
        if getattr(self._model.config, "quantization_config", None):
            raise ValueError(f"{self.name} is quantized: save it in a floating-point type first")
        part = _module_with(wanted)
        part.config, part.base_model_prefix = self._model.config, self._model.base_model_prefix
        how = LoadStateDictConfig(weight_mapping=get_model_conversion_mapping(self._model))
        # Transformers 5.10 requires this argument, and 5.17 has none such.
        parameters = inspect.signature(convert_and_load_state_dict_in_model).parameters
        plan = {"tp_plan": None} if "tp_plan" in parameters else {}
        with without_progress_bars():
            outcome, _ = convert_and_load_state_dict_in_model(part, stored, how, **plan)
        for mismatch in outcome.mismatched_keys:
            raise self._misfit(*mismatch)
        for name, cause in outcome.conversion_errors.items():
            raise ValueError(f"cannot make {name} from {self.name}: {cause}")
        return {name: tensor for name, tensor in part.state_dict().items() if not tensor.is_meta}

    def _misfit(self, name: str, stored: torch.Size, wanted: torch.Size) -> ValueError:
        return ValueError(
            f"{name} is {list(stored)} in {self.name}, but {list(wanted)} in the model"
        )


@contextmanager
def without_progress_bars() -> Iterator[None]:
    from transformers.utils import logging

    were_shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if were_shown:
            logging.enable_progress_bar()


def _download(name: str, is_on_hub: bool) -> Path:
    if not is_on_hub or Path(name).is_absolute() or name.startswith("."):
        raise FileNotFoundError(f"the checkpoint {name} does not exist")
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["model*.safetensors*", GENERATION_CONFIG]))


def _files_in(folder: Path) -> list[Path]:
    for name in _NAMES:
        if (folder / name).is_file():
            return [folder / name]
        if (index := folder / f"{name}.index.json").is_file():
            shards = json.loads(index.read_bytes())["weight_map"].values()
            return [folder / shard for shard in dict.fromkeys(shards)]
    raise FileNotFoundError(f"{folder} has no {' or '.join(_NAMES)}, and no index of shards")


def _lazily(path: Path) -> dict[str, Any]:
    """Values that give a tensor when they are indexed."""
    if path.suffix != ".safetensors":
        return dict(torch.load(path, map_location="cpu", mmap=True, weights_only=True))
    from safetensors import SafetensorError, safe_open

    try:
        file = safe_open(path, framework="pt")
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    return {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 - It is no dict.


def _module_with(tensors: Mapping[str, torch.Tensor]) -> nn.Module:
    root = nn.Module()
    for name, tensor in tensors.items():
        *path, attribute = name.split(".")
        module = root
        for step in path:
            module = module._modules.setdefault(step, nn.Module())
        module._buffers[attribute] = torch.empty_like(tensor, device="meta")
    return root
