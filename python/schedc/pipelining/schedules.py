"""The schedule classes and their actions, under the path at which PyTorch has them."""

from torch.distributed.pipelining.schedules import (  # noqa: F401
    BACKWARD_INPUT,
    BACKWARD_WEIGHT,
    FORWARD,
    FULL_BACKWARD,
    OVERLAP_F_B,
    RECV_B,
    RECV_F,
    REDUCE_GRAD,
    RESHARD,
    SEND_B,
    SEND_F,
    UNSHARD,
    B,
    F,
    I,
    W,
    _Action,
    _ComputationType,
)

from schedc.pipelining import *  # noqa: F403
