"""PyTorch's own chunk specs and their functions, under the path at which it has them."""

from torch.distributed.pipelining.microbatch import (
    TensorChunkSpec,
    _Replicate,
    merge_chunks,
    split_args_kwargs_into_chunks,
    sum_reducer,
)
from torch.nn.attention.flex_attention import BlockMask

__all__ = [
    "BlockMask",
    "TensorChunkSpec",
    "_Replicate",
    "merge_chunks",
    "split_args_kwargs_into_chunks",
    "sum_reducer",
]
