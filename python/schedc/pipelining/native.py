"""Loads the C++ runtime, which works only with the torch that it was built against."""

from importlib import resources

import torch

_REINSTALL = "reinstall schedc with `pip install --force-reinstall --no-cache-dir --no-deps`"
_record = resources.files("schedc") / "torch_version.txt"
if not _record.is_file():
    raise ImportError(f"schedc was built with no torch 2.11 or later at hand: {_REINSTALL}")
_built_for = _record.read_text().strip()
if torch.__version__.split(".")[:2] != _built_for.split(".")[:2]:
    raise ImportError(
        f"schedc was built for torch {_built_for}, not {torch.__version__}: {_REINSTALL}"
    )

from schedc._runtime import (  # noqa: E402
    CompiledSchedule,
    Runner,
    StageFacts,
    StepTuning,
    peak_memory_of,
)

__all__ = ["CompiledSchedule", "Runner", "StageFacts", "StepTuning", "peak_memory_of"]
