"""Small models of a user's own, for `split`."""

import torch
from pairs import Pair
from rank_pool import DEVICE
from torch import nn
from twins import WIDTH, Block, data, mse


def batch_of(rows=8, seed=0):
    return dict(zip(("input", "target"), data(rows, seed), strict=True))


def chain(*layers):
    torch.manual_seed(0)
    return nn.Sequential(*(layers or [Block() for _ in range(6)])).to(DEVICE, torch.double)


class Net(nn.Module):
    """`glue` is its forward."""

    def __init__(self, glue):
        super().__init__()
        torch.manual_seed(0)
        self.glue = glue
        self.gain = nn.Parameter(torch.rand(WIDTH))
        self.unused = nn.Linear(2, 2)
        self.blocks = nn.ModuleList(Block() for _ in range(4))
        self.head = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("calls", torch.zeros(()))
        self.to(DEVICE, torch.double)

    def forward(self, input):
        return self.glue(self, input)


def exact_pair(model, loss_fn=mse, **options):
    return Pair(model, batch_of(), tolerance=1e-10, loss_fn=loss_fn, **options)
