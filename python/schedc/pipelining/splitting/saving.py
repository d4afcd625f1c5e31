"""Writes a split model as a Hugging Face folder. Each rank writes its own weights."""

import json
import shutil
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from schedc.pipelining.splitting.checkpoints import without_progress_bars
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.team import Team
from schedc.schedule import StrPath

State = dict[str, torch.Tensor]
_INDEX = "model.safetensors.index.json"


def save_pretrained(subject: Subject, state: State, team: Team, folder: StrPath) -> None:
    model = subject.model
    if not hasattr(model, "save_pretrained"):
        raise TypeError(
            f"a {type(model).__name__} has no save_pretrained: use torch.distributed.checkpoint"
        )
    earlier = set().union(*team.on_all(lambda: set(state))[: team.rank])
    state = {name: tensor for name, tensor in state.items() if name not in earlier}
    if hasattr(model, "peft_config"):
        _save_adapter(subject, state, team, folder)
        return
    for name in model.all_tied_weights_keys:
        state.pop(name, None)
    state = _on_host(state, team)

    def make_drafts() -> Path:
        Path(folder).mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=".saving-", dir=folder))

    def write_own() -> None:
        if not drafts.is_dir():
            raise FileNotFoundError(f"{folder} is not a folder that all ranks share")
        if state or team.is_first:
            _write_share(model, state, drafts / str(team.rank))

    # The folder's earlier contents stay as they are until every rank has written its part.
    drafts = team.on_first(make_drafts)
    try:
        team.on_all(write_own)
        team.on_first(lambda: _merge(drafts, Path(folder)))
    finally:
        if team.is_first:
            shutil.rmtree(drafts)


def _write_share(model: nn.Module, state: State, folder: Path) -> None:
    # Transformers 5.17 asks this method, whose own answer is no on all ranks but the job's first.
    model.should_save_on_this_rank = lambda *_, **__: True
    try:
        with without_progress_bars():
            model.save_pretrained(folder, state_dict=state)
    finally:
        del model.should_save_on_this_rank
    if state and not any(folder.glob("*.safetensors")):
        raise RuntimeError(
            f"{type(model).__name__}.save_pretrained wrote no safetensors for the rank that has "
            f"{min(state)}, so nothing was saved: use torch.distributed.checkpoint"
        )


def _on_host(state: State, team: Team) -> State:
    """Whole tensors with memory of their own, on the first replica alone."""
    kept, seen = {}, set()
    for name, tensor in state.items():
        whole = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
        if team.replica == 0:
            kept[name] = whole.to("cpu", copy=whole.data_ptr() in seen)
            seen.add(whole.data_ptr())
    return kept


def _merge(drafts: Path, folder: Path) -> None:
    from safetensors import safe_open

    shards = sorted(drafts.glob("*/*.safetensors"), key=lambda path: int(path.parent.name))
    for pattern in ("model.safetensors", "model-?????-of-?????.safetensors"):
        for stale in folder.glob(pattern):
            stale.unlink()
    weight_map: dict[str, str] = {}
    total = 0
    for number, shard in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        with safe_open(shard, framework="pt") as file:
            weight_map |= dict.fromkeys(file.keys(), name)
        total += shard.stat().st_size
        shard.replace(folder / name)
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    (drafts / "0" / _INDEX).write_text(json.dumps(index, indent=2, sort_keys=True) + "\n")
    for path in (drafts / "0").iterdir():
        path.replace(folder / path.name)


def _save_adapter(subject: Subject, state: State, team: Team, folder: StrPath) -> None:
    """An adapter is small, and PEFT wants it in one file."""
    from peft import get_peft_model_state_dict

    model = subject.model
    # PEFT picks the adapter's tensors, and renames them. The blanks show which it has picked.
    blanks = {name: torch.empty_like(e, device="meta") for name, e in model.state_dict().items()}
    picked = {
        id(tensor)
        for adapter in model.peft_config
        for tensor in get_peft_model_state_dict(model, dict(blanks), adapter).values()
    }
    own = _on_host({name: e for name, e in state.items() if id(blanks[name]) in picked}, team)
    whole = blanks | {name: e for part in team.on_all(lambda: own) for name, e in part.items()}
    team.on_first(lambda: model.save_pretrained(folder, state_dict=whole))
