"""Stands in for CUDA and NCCL. Import it before torchtitan's trainer."""

import sys
import types

import torch
import torchtitan.tools.utils


def _nothing(*_):
    return None


def _all_to_all(outputs, inputs, group):
    """Gloo's takes only pieces of equal size, and experts get unequal numbers of tokens."""
    sizes = [len(output) for output in outputs]
    received = torch.cat(outputs)
    torch.distributed.all_to_all_single(
        received, torch.cat(inputs), sizes, [len(piece) for piece in inputs], group
    )
    for output, piece in zip(outputs, received.split(sizes), strict=True):
        output.copy_(piece)


torch.distributed.all_to_all = _all_to_all
_STAND_INS = dict(
    device_type="cpu",
    device_module=types.SimpleNamespace(
        set_device=_nothing,
        synchronize=_nothing,
        empty_cache=_nothing,
        reset_peak_memory_stats=_nothing,
        current_device=lambda: 0,
        get_device_name=lambda _: "CPU",
        get_device_properties=lambda _: types.SimpleNamespace(total_memory=1 << 30),
        memory_stats=lambda _: {},
    ),
    get_local_device=lambda: torch.device("cpu"),
    get_peak_flops=lambda _: 1e12,
)
vars(torchtitan.tools.utils).update(_STAND_INS)
# Importing 0.2 already makes some of its modules take these names.
for _name, _module in list(sys.modules.items()):
    if _name.startswith("torchtitan."):
        vars(_module).update({key: _STAND_INS[key] for key in _STAND_INS.keys() & vars(_module)})
