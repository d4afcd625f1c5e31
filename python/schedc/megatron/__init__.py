"""Runs Megatron-Core's training steps under any schedule. Written against 0.16 and 0.21.

forward_backward = schedc.megatron.get_forward_backward_func("zb-h1")
"""

from megatron.core.tensor_parallel.layers import LinearWithGradAccumulationAndAsyncCommunication
from megatron.core.tensor_parallel.random import CheckpointFunction

from schedc.megatron.forward_backward import ForwardBackward, get_forward_backward_func
from schedc.megatron.linear import postpone_linear
from schedc.megatron.placement import v_process_groups
from schedc.pipelining import backward

__all__ = ["ForwardBackward", "get_forward_backward_func", "v_process_groups"]

backward.POSTPONERS[LinearWithGradAccumulationAndAsyncCommunication] = postpone_linear
backward.REENTRANT_CHECKPOINTS.add(CheckpointFunction)
