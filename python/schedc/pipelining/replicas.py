"""Makes DDP and FSDP2 reduce a stage's gradients once, where the program says."""

from collections import defaultdict
from contextlib import ExitStack

import torch
import torch.distributed as dist
from torch.distributed._composable.replicate import DDP as ComposableDDP
from torch.distributed._composable.replicate_with_fsdp import ReplicateModule
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.nn.parallel import DistributedDataParallel


class Replicas:
    """The data-parallel wrappers within one stage, for the length of one step."""

    def __init__(self, modules: list[torch.nn.Module], step: ExitStack) -> None:
        self._sharded = [each for each in modules if isinstance(each, FSDPModule)]
        self._replicated: list[DistributedDataParallel] = []
        for each in modules:
            if isinstance(each, DistributedDataParallel):
                self._take_over_ddp(each, step)
            elif isinstance(each, ComposableDDP | FullyShardedDataParallel):
                raise NotImplementedError(
                    f"{type(each).__name__} is not supported: use the DDP wrapper or fully_shard"
                )
        for each in self._sharded:
            self._set_fsdp_reduces(each, False)
            # Another microbatch's forward may come between an I and its W, which needs the weights.
            if not isinstance(each, ReplicateModule):
                each.set_reshard_after_forward(False, recurse=False)

    def _take_over_ddp(self, ddp: DistributedDataParallel, step: ExitStack) -> None:
        if ddp.static_graph or ddp._comm_hooks:
            raise NotImplementedError(
                "DDP's static_graph and communication hooks are not supported"
            )
        if ddp.require_backward_grad_sync:  # Or the trainer is accumulating under no_sync().
            self._replicated.append(ddp)
        step.enter_context(ddp.no_sync())

    @staticmethod
    def _set_fsdp_reduces(module: FSDPModule, reduces: bool) -> None:
        module.set_is_last_backward(reduces)
        module.set_reshard_after_backward(reduces, recurse=False)
        module.set_requires_gradient_sync(reduces, recurse=False)

    def gather(self) -> None:
        for handle in [each.unshard(async_op=True) for each in self._sharded]:
            handle.wait()

    def release(self) -> None:
        for each in self._sharded:
            each.reshard()

    def reduce(self) -> None:
        for ddp in self._replicated:
            _average(ddp)
        # FSDP offers no public way to reduce without a backward.
        for each in self._sharded:
            self._set_fsdp_reduces(each, True)
        states = [each._get_fsdp_state() for each in self._sharded]
        for state in states:
            groups = (
                state._fsdp_param_groups
                if hasattr(state, "_fsdp_param_groups")
                else [state._fsdp_param_group]
            )
            for group in filter(None, groups):
                group.post_backward()
        for state in states:
            if state._is_root:
                state._root_post_backward_final_callback()


def _average(ddp: DistributedDataParallel) -> None:
    """What earlier steps added is equal on all replicas, so averaging leaves it as it is."""
    by_type = defaultdict(list)
    for name, parameter in ddp.module.named_parameters():
        if parameter.requires_grad and name not in ddp.parameters_to_ignore:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            by_type[parameter.dtype].append(parameter.grad)
    for gradients in by_type.values():
        flat = torch.cat([each.reshape(-1) for each in gradients]).div_(ddp.process_group.size())
        dist.all_reduce(flat, group=ddp.process_group)
        for gradient, piece in zip(
            gradients, flat.split([each.numel() for each in gradients]), strict=True
        ):
            gradient.copy_(piece.view_as(gradient))
