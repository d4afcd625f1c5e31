"""The schedule classes, under the path at which PyTorch has them."""

from schedc.pipelining import *  # noqa: F403
