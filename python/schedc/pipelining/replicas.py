"""Has a stage's DDP and FSDP2 wrappers gather and reduce where the program says."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed._composable.replicate import DDP as ComposableDDP
from torch.distributed._composable.replicate_with_fsdp import ReplicateModule
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.nn.parallel import DistributedDataParallel
from torch.utils.hooks import RemovableHandle

from schedc.pipelining.groups import refuse_fake


class _Usage(NamedTuple):
    weights: list[torch.Tensor]
    #: For each, whether this replica had a gradient for it.
    used_here: list[bool]
    #: Together they span its replicas.
    groups: list[dist.ProcessGroup]


class DdpFacts(NamedTuple):
    """What the runtime needs to average one wrapper's gradients in its place."""

    stage: int
    group: dist.ProcessGroup
    weights: list[torch.Tensor]
    #: False while the trainer accumulates under `no_sync()`.
    averages: bool
    bucket_bytes: int
    #: The wrapper's own, whose memory the gradients use.
    reducer: object


class Replicas:
    """The data-parallel wrappers within one stage, for the length of one step.

    Under FSDP a weight may go unused on some replicas only, so each brings zeros for those that it
    has not used. `drop_unused` takes them away again where no replica had more.
    """

    def __init__(
        self, stage: int, modules: list[torch.nn.Module], step: ExitStack, finalizes: bool
    ) -> None:
        """Unless it `finalizes`, FSDP keeps the gradients and the whole weights for later."""
        self._stage, self._step = stage, step
        self._finalizes = finalizes
        self._stays_whole = False
        self._was_gathered = False
        self._gathers: list[Any] = []
        self._sharded = [module for module in modules if isinstance(module, FSDPModule)]
        self._usage: list[_Usage] = []
        self.ddp: list[DdpFacts] = []
        for module in modules:
            if isinstance(module, DistributedDataParallel):
                self._take_over_ddp(module, step)
            elif isinstance(module, ComposableDDP | FullyShardedDataParallel):
                raise NotImplementedError(
                    f"{type(module).__name__} is not supported: use the DDP wrapper or fully_shard"
                )
        for group in self._fsdp_groups():
            for replicas in group.mesh_info.mesh.get_all_groups():
                refuse_fake(replicas)
        for module in self._sharded:
            self._set_fsdp_reduces(module, False)
            # Another microbatch's forward may come between an I and its W, which needs the weights.
            if not isinstance(module, ReplicateModule):
                module.set_reshard_after_forward(False, recurse=False)
        if self._sharded and self._sharded[0] is modules[0]:
            step.enter_context(modules[0].register_forward_pre_hook(_keep_absent_gradients))

    def _take_over_ddp(self, ddp: DistributedDataParallel, step: ExitStack) -> None:
        if ddp.static_graph or ddp._comm_hooks:
            raise NotImplementedError(
                "DDP's static_graph and communication hooks are not supported"
            )
        refuse_fake(ddp.process_group)
        weights = [
            weight
            for name, weight in ddp.module.named_parameters()
            if weight.requires_grad and name not in ddp.parameters_to_ignore
        ]
        self.ddp.append(
            DdpFacts(
                self._stage,
                ddp.process_group,
                weights,
                ddp.require_backward_grad_sync,
                ddp.bucket_bytes_cap,
                getattr(ddp, "reducer", None),
            )
        )
        step.enter_context(ddp.no_sync())

    @staticmethod
    def _set_fsdp_reduces(module: FSDPModule, reduces: bool) -> None:
        module.set_is_last_backward(reduces)
        module.set_reshard_after_backward(reduces, recurse=False)
        module.set_requires_gradient_sync(reduces, recurse=False)

    def gather(self) -> None:
        self._gathers = [module.unshard(async_op=True) for module in self._sharded]

    def await_gather(self) -> None:
        for handle in self._gathers:
            handle.wait()
        if not self._was_gathered:
            for _, whole in self.shards_and_wholes():
                if whole.requires_grad:
                    self._step.enter_context(_copy_first_gradient(whole))
        self._was_gathered = True

    def release(self) -> None:
        if self._stays_whole:
            return
        for module in self._sharded:
            module.reshard()

    def shards_and_wholes(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """FSDP's two forms of each weight. The second exists once the stage has been gathered."""
        for group in self._fsdp_groups():
            for member in group.fsdp_params:
                yield member.sharded_param, member.unsharded_param

    def reduce(self) -> None:
        self._stays_whole = not self._finalizes
        if not self._sharded or not self._finalizes:
            return
        # FSDP offers no public way to reduce without a backward.
        for module in self._sharded:
            self._set_fsdp_reduces(module, True)
        groups = self._fsdp_groups()
        self._fill_in_sharded(groups)
        for group in groups:
            group.post_backward()
        for module in self._sharded:
            if (state := module._get_fsdp_state())._is_root:
                # Newer versions assert that a backward has set this, but a frozen stage has none.
                if getattr(state._state_ctx, "manual_backward_finalization_active", False) is None:
                    state._state_ctx.manual_backward_finalization_active = False
                state._root_post_backward_final_callback()

    def drop_unused(
        self, any_replica: Callable[[dist.ProcessGroup, list[bool]], list[bool]]
    ) -> None:
        """Call it after the step. `any_replica` tells which flags any member of a group has set."""
        for weights, used, groups in self._usage:
            for group in groups:
                used = any_replica(group, used)
            for weight, is_used in zip(weights, used, strict=True):
                if not is_used:
                    weight.grad = None

    def _fsdp_groups(self) -> list[Any]:
        groups: list[Any] = []
        for state in dict.fromkeys(module._get_fsdp_state() for module in self._sharded):
            has_several = hasattr(state, "_fsdp_param_groups")
            groups += state._fsdp_param_groups if has_several else [state._fsdp_param_group]
        return list(filter(None, groups))

    def _fill_in_sharded(self, groups: list[Any]) -> None:
        by_mesh = defaultdict(list)
        for group in groups:
            for member in group.fsdp_params:
                if member.sharded_param.requires_grad:
                    by_mesh[group.mesh_info.mesh].append(member)
        for mesh, members in by_mesh.items():
            used = []
            for member in members:
                whole = member.unsharded_param
                is_fresh = whole.grad is not None or member.unsharded_accumulated_grad is not None
                used.append(is_fresh or member.sharded_param.grad is not None)
                if not is_fresh:
                    whole.grad = torch.zeros_like(whole, dtype=whole.grad_dtype)
                _widen_gradient(member)
            shards = [member.sharded_param for member in members]
            self._usage.append(_Usage(shards, used, mesh.get_all_groups()))


def is_sharded(modules: list[torch.nn.Module]) -> bool:
    return any(isinstance(module, FSDPModule) for module in modules)


def _widen_gradient(member: Any) -> None:
    """FSDP reduces gradients of one type, but widens only those that are there by the end of an I.
    Newer versions set `grad_dtype`, and autograd does it."""
    if hasattr(member, "to_accumulated_grad_if_needed"):
        member.accumulate_unsharded_grad_if_needed()
        member.to_accumulated_grad_if_needed()


def _copy_first_gradient(weight: torch.Tensor) -> RemovableHandle:
    """It may share memory with another's. The runtime sees to that, but knows only the shards."""

    def copy(_: torch.Tensor) -> None:
        if weight.grad is not None:
            weight.grad = weight.grad.clone()
            hook.remove()

    hook = weight.register_post_accumulate_grad_hook(copy)
    return hook


@torch.compiler.disable  # type: ignore[misc]
def _keep_absent_gradients(_module: torch.nn.Module, inputs: tuple[Any, ...]) -> None:
    """FSDP passes a stage's inputs through a function that gives the unused ones zeros."""
    for value in inputs:
        node = getattr(value, "grad_fn", None)
        if node is not None and node.name() == "RegisterPostBackwardFunctionBackward":
            node.set_materialize_grads(False)
