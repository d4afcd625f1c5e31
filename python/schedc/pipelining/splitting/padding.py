"""Finds the padding at the ends of a batch's rows, and makes batches with padding to test on."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from schedc.pipelining.splitting.batch import TARGET, Batch, named_tensors

MASK = "attention_mask"
_LABELS = ("labels", TARGET)
#: They go with the input, and say nothing of what counts in the loss.
_COMPANIONS = {"position_ids", "token_type_ids"}
_IGNORED = -100


@dataclass(frozen=True)
class Padding:
    batch: Batch
    #: The names of the mask and the labels, as far as the batch has them.
    markers: list[str]
    #: The size of the second dimension, and how much of it each row needs.
    width: int
    lengths: list[int]

    @classmethod
    def of(cls, batch: Batch) -> "Padding | None":
        """None unless the batch has one input with a place for each position, and a mask or
        labels. Any further such tensor might give the padding a meaning in some later batch."""
        wide = {name: each for name, each in named_tensors(batch.inputs).items() if each.dim() > 1}
        markers = [
            name
            for name, tensor in wide.items()
            if tensor.shape[:-1] == (batch.rows,)
            and (name == MASK or (name in _LABELS and tensor.dtype in (torch.int32, torch.int64)))
        ]
        others = wide.keys() - {*markers, *_COMPANIONS}
        widths = {tensor.shape[1] for tensor in wide.values()}
        is_plain = all(tensor.layout == torch.strided for tensor in wide.values())
        if not markers or len(others) != 1 or len(widths) != 1 or 0 in widths or not is_plain:
            return None
        return cls(batch, markers, widths.pop(), _lengths_by({k: wide[k] for k in markers}))

    def is_present(self) -> bool:
        return min(self.lengths) < self.width

    def probe(self, lengths: Sequence[int]) -> Batch | None:
        """The longest row with labels, once for each length, and marked as padding from there on.
        Its input stays as it is, so a model that looks at padding finds real tokens there."""
        labels = {name: self.batch.inputs[name] for name in self.markers if name != MASK}
        rows = [
            row
            for row in range(self.batch.rows)
            if all((each[row] != _IGNORED).any() for each in labels.values())
        ]
        if not rows:
            return None
        row = max(rows, key=self.lengths.__getitem__)
        inputs = self.batch.take([row] * len(lengths))
        for name in self.markers:
            whole = self.batch.inputs[name]
            positions = torch.arange(self.width, device=whole.device)
            is_kept = positions < torch.tensor(lengths, device=whole.device)[:, None]
            if name == MASK:
                inputs[name] = is_kept.to(whole.dtype)
            else:  # A prompt may have no labels, so the row's own are repeated from the start.
                counted = whole[row][whole[row] != _IGNORED]
                inputs[name] = counted[positions % len(counted)].where(is_kept, _IGNORED)
        return Batch(inputs)


def under_a_mask(batch: Batch) -> Batch:
    """With one place of padding at least, if it has a mask. Transformers drops a mask of all ones,
    and attention then takes less memory than a later batch's may."""
    padding = Padding.of(batch)
    if not padding or MASK not in padding.markers or padding.is_present() or padding.width < 3:
        return batch
    mask = batch.inputs[MASK].clone()
    mask[:, -1] = 0
    return Batch(batch.inputs | {MASK: mask})


def _lengths_by(markers: dict[str, torch.Tensor]) -> list[int]:
    """A row stays whole if its mask is anything but ones and then zeros, or if it has a label
    where it is masked: attention from a masked place may spread over all of the row."""
    first = next(iter(markers.values()))
    width = first.shape[1]
    ends = torch.arange(1, width + 1, device=first.device)
    lengths = torch.zeros(len(first), dtype=torch.int64, device=first.device)
    for name in markers.keys() - {MASK}:
        lengths = lengths.maximum((ends * (markers[name] != _IGNORED).to(first.device)).amax(1))
    if MASK in markers:
        mask = markers[MASK].to(first.device)
        ones = (mask == 1).sum(1)
        is_usual = (mask == (ends <= ones[:, None])).all(1) & (ones >= lengths.clamp(min=1))
        lengths = ones.where(is_usual, width)
    return list(lengths.tolist())
