"""A model cut into stages, beside an unsplit twin that plain autograd trains."""

import copy
import functools
import os

import schedc
import torch
import torch.distributed as dist
from rank_pool import DEVICE
from schedc.pipelining import PipelineStage, Schedule
from torch import nn
from torch.distributed.tensor import DTensor
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

WIDTH = 8
#: The periodic tests choose "inductor", which takes minutes.
BACKEND = os.environ.get("SCHEDC_TEST_BACKEND", "aot_eager")
mse = nn.functional.mse_loss


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).tanh())


class Checkpointed(nn.Module):
    def __init__(self, inner, reentrant=False, **options):
        super().__init__()
        self.inner, self.reentrant, self.options = inner, reentrant, options

    def forward(self, x):
        # The reentrant kind gives no gradients at all for an input that needs none.
        reentrant = self.reentrant and x.requires_grad
        return checkpoint(self.inner, x, use_reentrant=reentrant, **self.options)


def compiled(module, **options):
    torch.compiler.reset()  # Or earlier tests would use up the limit of recompilations.
    return torch.compile(module, **{"backend": BACKEND, **options})


_SAVES_PRODUCTS = functools.partial(
    create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default]
)
#: What trainers do to their layers.
SETTINGS = {
    "full": Checkpointed,
    "selective": functools.partial(Checkpointed, context_fn=_SAVES_PRODUCTS),
    "reentrant": functools.partial(Checkpointed, reentrant=True),
    "compiled": compiled,
}


def data(rows, seed=0, *middle, dtype=torch.double):
    generator = torch.Generator().manual_seed(seed)
    both = torch.randn(2, rows, *middle, WIDTH, generator=generator, dtype=dtype)
    return both.to(DEVICE).unbind()


def assert_close(actual, expected, tolerance=1e-10):
    if isinstance(actual, DTensor):
        actual = actual.full_tensor()
    if expected is None:
        assert actual is None
    else:
        assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


class Twins:
    def __init__(
        self,
        source,
        microbatches,
        *,
        make=lambda stage: Block(),
        wrap=lambda module: module,
        group=None,
        dtype=torch.double,
        **stage_options,
    ):
        group = group or dist.group.WORLD
        placed = schedc.check(source, group.size(), microbatches)
        torch.manual_seed(0)
        self.unsplit = [make(stage).to(DEVICE, dtype) for stage in range(placed.stages)]
        self.stages = [
            PipelineStage(
                wrap(copy.deepcopy(self.unsplit[index])),
                index,
                placed.stages,
                DEVICE,
                group=group,
                **stage_options,
            )
            for index in placed.stages_of(group.rank())
        ]
        self.is_first = self.stages[0].is_first
        self.is_last = self.stages[-1].is_last
        self._source, self._microbatches = source, microbatches

    def schedule(self, loss_fn=mse, **options):
        return Schedule(self._source, self.stages, self._microbatches, loss_fn, **options)

    def call(self, method, x, y, **options):
        """Gives each rank only what its stages need, as trainers do."""
        return method(*[x] if self.is_first else [], target=y if self.is_last else None, **options)

    def finish_step(self, schedule, x, y):
        """On a GPU a step returns early, so another rank's failure may show only in the wait."""
        self.call(schedule.step, x, y)
        schedule.synchronize()

    def forward_unsplit(self, x, **kwargs):
        for module in self.unsplit:
            x = module(*x if isinstance(x, tuple) else [x], **kwargs)
        return x

    def step(self, schedule, x, y, *, share=...):
        self.call(schedule.step, x[share], y[share])
        mse(self.forward_unsplit(x), y).backward()

    def assert_equal_gradients(self, tolerance=1e-10):
        for stage in self.stages:
            pairs = zip(
                stage.submod.parameters(), self.unsplit[stage.stage_index].parameters(), strict=True
            )
            for actual, expected in pairs:
                assert_close(actual.grad, expected.grad, tolerance)
