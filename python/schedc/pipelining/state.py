"""What a stage's forward may change in Python, kept so that a recomputation starts from it too."""

import random
import sys
from collections.abc import Iterable
from typing import Any

import torch


class SavedState:
    """The modules' buffers, and the random state of Python and of NumPy. The runtime itself keeps
    PyTorch's."""

    def __init__(self, modules: Iterable[torch.nn.Module]) -> None:
        copies: dict[int, torch.Tensor] = {}
        self._buffers: dict[tuple[torch.nn.Module, str], torch.Tensor | None] = {}
        for module in modules:
            for name, buffer in module._buffers.items():
                if buffer is not None and id(buffer) not in copies:
                    copies[id(buffer)] = buffer.detach().clone()
                self._buffers[module, name] = None if buffer is None else copies[id(buffer)]
        self._python = random.getstate()
        self._numpy: Any = sys.modules.get("numpy.random")
        self._numpy_state = self._numpy and self._numpy.get_state()

    def exchange(self) -> None:
        """Puts the saved state in place, and keeps the present one. A second call undoes it."""
        for (module, name), saved in self._buffers.items():
            self._buffers[module, name] = module._buffers[name]
            module._buffers[name] = saved
        python, self._python = self._python, random.getstate()
        random.setstate(python)
        if self._numpy:
            numpy, self._numpy_state = self._numpy_state, self._numpy.get_state()
            self._numpy.set_state(numpy)
