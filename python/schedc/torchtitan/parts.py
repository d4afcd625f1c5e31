"""Sets the options of a model's part that depend on what the schedule does with it."""

import functools
import inspect

import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import CheckpointWrapper
from torch.utils.checkpoint import checkpoint


def prepare_backward(part: torch.nn.Module, may_split: bool) -> bool:
    """Returns whether the part's backward can be split.

    The linear layers of 0.4 add to `.grad` within the backward of their input, which only a whole
    backward allows. They go on doing so where the schedule has no W. Even a measured step must
    then leave the backward whole.
    """
    in_place = [module for module in part.modules() if getattr(module, "inplace_wgrad_accum", 0)]
    if not may_split:
        return not in_place
    for module in in_place:
        module.inplace_wgrad_accum = False
    return True


def prepare_offloading(part: torch.nn.Module) -> None:
    """An O finds a forward's tensors through hooks. A recent PyTorch refuses those around the
    selective checkpointing of 0.3, unless it is told whether they see what that keeps."""
    if "respect_saved_tensors_hooks" not in inspect.signature(checkpoint).parameters:
        return
    for module in part.modules():
        if isinstance(module, CheckpointWrapper) and "context_fn" in module.checkpoint_fn.keywords:
            module.checkpoint_fn = functools.partial(
                module.checkpoint_fn, respect_saved_tensors_hooks=True
            )
