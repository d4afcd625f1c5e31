"""Runs the weights' products that Transformer Engine's layers put off under delay_wgrad_compute."""

from typing import Any

import torch


def delaying_layers(chunk: torch.nn.Module) -> list[Any]:
    """In the order of the backward."""
    stores = ((layer, getattr(layer, "wgrad_store", None)) for layer in chunk.modules())
    return [layer for layer, store in stores if store and store.delay_wgrad_compute()][::-1]


def run_delayed_products(layers: list[Any], waiting_microbatches: int) -> None:
    """Runs one microbatch's share of each layer's queue, and so all of it for the last microbatch.

    A layer may run several times in a forward, or not at all. Its queue gives the oldest product
    first, which need not be of the W's own microbatch: the sum is the same.
    """
    for layer in layers:
        for _ in range(layer.wgrad_store.context.qsize() // waiting_microbatches):
            layer.backward_dw()
