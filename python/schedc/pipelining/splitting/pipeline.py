"""What `split` returns."""

from typing import Any

import torch
from torch import nn

from schedc.pipelining.schedule import Schedule
from schedc.pipelining.splitting.choice import Choice
from schedc.pipelining.splitting.saving import save_pretrained
from schedc.pipelining.splitting.stages import Share
from schedc.pipelining.splitting.stepping import Stepper
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.team import Team
from schedc.schedule import StrPath


class SplitModel(nn.Module):
    """One rank's share of a model, under the model's own names. All ranks call each method."""

    def __init__(
        self, subject: Subject, share: Share, stepper: Stepper, choice: Choice, team: Team
    ) -> None:
        super().__init__()
        self._subject, self._share, self._stepper, self._team = subject, share, stepper, team
        self.choice = choice
        self.device = team.device
        self.training = subject.model.training
        self._mirror(subject.model, self, {subject.weights[name] for name in share.weights}, True)

    @property
    def schedule(self) -> Schedule:
        """What runs the steps, for `measure`, `profile` and `write_trace`."""
        return self._stepper.schedule

    def step(self, **batch: Any) -> torch.Tensor:
        """Does what `model(**batch).loss.backward()` would, and returns that loss on all ranks.

        The ranks of one pipeline pass the same batch. Replicas pass their own, and get the loss and
        the gradients of all their batches joined.
        """
        return self._stepper.run(batch, trains=True)

    def evaluate(self, **batch: Any) -> torch.Tensor:
        """The loss alone. As with any module, `eval()` is what turns dropout off."""
        return self._stepper.run(batch, trains=False)

    def clip_grad_norm_(self, max_norm: float) -> torch.Tensor:
        """Clips by the norm over the whole model, and returns the norm from before."""
        return self.schedule.clip_grad_norm_(max_norm)

    def refresh(self) -> None:
        """Call it after freezing or unfreezing weights."""
        if self._share.is_sharded():
            raise NotImplementedError("under FSDP, freeze weights before split()")
        self._stepper.connect()

    def save_choice(self, path: StrPath) -> None:
        """For `split(choice=path)`. The first rank writes it."""
        self._team.on_first(lambda: self.choice.write(path))

    def save_pretrained(self, folder: StrPath) -> None:
        """Writes what the whole model's `save_pretrained` would, into a folder that all share."""
        save_pretrained(self._subject, self.state_dict(), self._team, folder)

    def train(self, mode: bool = True) -> "SplitModel":
        self._subject.model.train(mode)
        super().train(mode)
        return self

    def forward(self, *_args: Any, **_kwargs: Any) -> None:
        raise TypeError("a split model has no forward: call step(**batch) or evaluate(**batch)")

    def _mirror(
        self, source: nn.Module, copy: nn.Module, held: set[torch.Tensor], has_buffers: bool
    ) -> None:
        """This rank's units stand in it themselves. Plain modules take the place of the rest."""
        copy._parameters.update({k: v for k, v in source._parameters.items() if v in held})
        if has_buffers:
            copy._buffers.update(source._buffers)
            copy._non_persistent_buffers_set |= source._non_persistent_buffers_set
        for name, child in source._modules.items():
            if child in self._share.units:
                copy._modules[name] = child
            elif child is not None:
                part = nn.Module()
                self._mirror(
                    child, part, held, has_buffers and child not in self._share.others_units
                )
                if part._parameters or part._buffers or part._modules:
                    copy._modules[name] = part
