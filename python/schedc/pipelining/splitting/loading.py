"""Puts on a rank's device what it needs of a model: all buffers, and its own weights."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from torch import nn

from schedc.pipelining.splitting.checkpoints import GENERATION_CONFIG, Checkpoint
from schedc.pipelining.splitting.subject import Subject
from schedc.schedule import StrPath

#: What PEFT puts into the names of the weights that it wraps.
_WRAPPERS = re.compile(r"\.(base_layer|original_module|modules_to_save\.[^.]+)(?=\.)")
_LORA = re.compile(r"(?P<layer>.+)\.lora_(embedding_)?[AB]\.(?P<adapter>[^.]+)")
#: Weights are read about this many bytes at a time, so that little is in memory twice.
_BYTES_AT_ONCE = 1 << 26


class Loader:
    def __init__(self, subject: Subject, checkpoint: StrPath | None) -> None:
        self._subject, self._place = subject, checkpoint
        self._checkpoint: Checkpoint | None = None
        self._prefix, self._pretrained = _pretrained_in(subject.model)

    def load_buffers(self) -> None:
        """Any stage's glue may read them, and they are small."""
        model, device = self._subject.model, self._subject.device
        state = model.state_dict(keep_vars=True)
        if self._place is not None:
            self._checkpoint = Checkpoint(self._place, self._pretrained)
            self._load_generation_config(self._checkpoint.folder)
        elif empty := [name for name, tensor in state.items() if getattr(tensor, "is_meta", False)]:
            raise ValueError(f"{empty[0]} is on the meta device: pass the model's `checkpoint`")

        saved = {k: v for k, v in model.named_buffers(remove_duplicate=False) if k in state}
        wanted = {name: self._as_pretrained(name, tensor) for name, tensor in saved.items()}
        found = self._read(wanted) if self._checkpoint else {}
        for name in saved.keys() - found.keys():
            if saved[name].is_meta:
                raise self._missing(name)
        moved = {saved[name]: tensor for name, tensor in found.items()}
        for path, module in model.named_modules():
            for attribute, buffer in module._buffers.items():
                if buffer is not None and buffer not in moved and not buffer.is_meta:
                    moved[buffer] = buffer.to(device)
                module._buffers[attribute] = moved.get(buffer, buffer)
            self._recompute_buffers(path, module)

    def keep_only(self, names: Collection[str]) -> None:
        weights = self._subject.weights
        weights.drop(set(weights) - set(names))
        if self._checkpoint:
            missing = [name for some in self._in_portions(names) for name in self._load(some)]
            self._start_adapters([name for name in missing if weights[name].is_meta], missing)
        weights.move_to_device(names)

    def _load_generation_config(self, folder: Path) -> None:
        """So that it is saved again with the model. One that the user has changed stays."""
        model = self._pretrained
        own = getattr(model, "generation_config", None)
        if model is None or own is None or not (folder / GENERATION_CONFIG).is_file():
            return
        if own == own.from_model_config(model.config):
            model.generation_config = own.from_pretrained(folder)

    def _as_pretrained(self, name: str, buffer: torch.Tensor) -> torch.Tensor:
        """`from_pretrained` keeps some in float32, such as a router's bias."""
        patterns = getattr(self._pretrained, "_keep_in_fp32_modules_strict", None) or ()
        is_narrow = buffer.dtype in (torch.float16, torch.bfloat16)
        return buffer.float() if is_narrow and any(re.search(e, name) for e in patterns) else buffer

    def _in_portions(self, names: Collection[str]) -> list[list[str]]:
        portions, total = defaultdict(list), 0
        for name in filter(names.__contains__, self._subject.weights):
            total += self._subject.weights[name].nbytes
            portions[total // _BYTES_AT_ONCE].append(name)
        return list(portions.values())

    def _load(self, names: list[str]) -> list[str]:
        """Returns the names that the checkpoint lacks. It may have a tied weight by any name."""
        weights, missing = self._subject.weights, []
        found = self._read({alias: weights[n] for n in names for alias in weights.aliases[n]})
        for name in names:
            if copies := [found[alias] for alias in weights.aliases[name] if alias in found]:
                if not all(torch.equal(copies[0], other) for other in copies[1:]):
                    raise ValueError(f"{name} is tied in the model, but not in {self._place}")
                weights[name] = nn.Parameter(copies[0], weights[name].requires_grad)
            else:
                missing.append(name)
        return missing

    def _read(self, wanted: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        assert self._checkpoint
        keys = {name: name for name in wanted}
        if self._prefix:
            keys = {name: _WRAPPERS.sub("", name.removeprefix(self._prefix)) for name in wanted}
        found = self._checkpoint.read({keys[name]: tensor for name, tensor in wanted.items()})
        return {
            name: found[key].to(self._subject.device, wanted[name].dtype, copy=True)
            for name, key in keys.items()
            if key in found
        }

    def _start_adapters(self, empty: list[str], missing: list[str]) -> None:
        """New LoRA weights are in no checkpoint."""
        model, weights = self._subject.model, self._subject.weights
        adapters = set()
        for name in missing:
            if not (match := _LORA.match(name)) or not hasattr(model, "peft_config"):
                raise self._missing(name)
            if name in empty:
                blank = torch.zeros_like(weights[name], device=self._subject.device)
                weights[name] = nn.Parameter(blank, weights[name].requires_grad)
                adapters.add((match["layer"], match["adapter"]))
        for layer, adapter in sorted(adapters):
            how = model.peft_config[adapter].init_lora_weights
            if how not in (True, "gaussian"):
                raise ValueError(f"init_lora_weights={how!r} cannot start from the meta device")
            model.get_submodule(layer).reset_lora_parameters(adapter, how)

    def _recompute_buffers(self, path: str, module: nn.Module) -> None:
        """Those that no checkpoint keeps, such as rotary frequencies. Transformers knows how."""
        blanks = {
            name: torch.empty_like(buffer, device=self._subject.device)
            for name, buffer in module._buffers.items()
            if buffer is not None and buffer.is_meta
        }
        if not blanks:
            return
        owners = [e for e in self._subject.model.modules() if _is_pretrained(e)]
        owners = [owner for owner in owners if module in owner.modules()]
        own = dict(module._buffers)
        module._buffers.update({k: v.clone() for k, v in own.items() if v is not None} | blanks)
        weights = self._subject.weights
        shields = {
            name: nn.Parameter(weights[name].to("meta"), False) for name in weights.within(module)
        }
        with weights.replaced(shields), torch.no_grad():
            if owners:
                owners[-1]._init_weights(module)
        for name, blank in blanks.items():
            if module._buffers[name] is blank and blank._version == 0:
                raise ValueError(
                    f"the buffer {path}.{name} is on the meta device, and no checkpoint keeps it: "
                    "give it its values before split()"
                )
        module._buffers.update({k: v for k, v in own.items() if k not in blanks})

    def _missing(self, name: str) -> ValueError:
        return ValueError(f"the checkpoint {self._place} has no {name}")


def _pretrained_in(model: nn.Module) -> tuple[str, nn.Module | None]:
    """The Transformers model that it is or that PEFT wraps, after the start of its names."""
    for name, inner in model.named_modules():
        if _is_pretrained(inner) and (not name or hasattr(model, "peft_config")):
            return name and f"{name}.", inner
    return "", None


def _is_pretrained(module: nn.Module) -> bool:
    """Whether it is a model of Transformers, which need not be installed."""
    return any(base.__name__ == "PreTrainedModel" for base in type(module).__mro__)
