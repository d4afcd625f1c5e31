"""Trains with torchtitan's real `Trainer`, and compares what two runs have computed."""

import contextlib
import functools
import gc
import tempfile
import time
import types
import zlib
from dataclasses import dataclass, field

import pytest
import titan_recipes

# isort: split
import torch
import torch.distributed as dist
import torchtitan.distributed
import torchtitan.trainer
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import distribute_tensor
from torch.distributed.tensor.debug import _clear_sharding_prop_cache

# It would sleep for two seconds after each run.
torchtitan.trainer.time = types.SimpleNamespace(perf_counter=time.perf_counter, sleep=lambda _: 0)


def _keep_meshes(owner):
    """A process makes the meshes of each layout only once, since that is slow."""
    make, made = owner.from_config, {}

    def from_config(*args, **kwargs):
        _clear_sharding_prop_cache()  # It would hand out an equal mesh of another layout.
        fresh = make(*args, **kwargs)
        return made.setdefault(repr(fresh), fresh)

    owner.from_config = from_config


_keep_meshes(
    getattr(
        torchtitan.distributed, "ParallelDims" if titan_recipes.IS_0_3 else "ParallelismContext"
    )
)


@dataclass
class Run:
    schedule: object
    parts: list
    #: As logged after each step, by the rank whose metrics are saved.
    losses: list = field(default_factory=list)
    validation_losses: list = field(default_factory=list)
    norms: list = field(default_factory=list)
    #: For each step, this rank's whole gradients by name.
    gradients: list = field(default_factory=list)


def build(config):
    """The trainer, and what holds its model."""
    with tempfile.TemporaryDirectory() as config.dump_folder:
        trainer = config.build()
    return trainer, getattr(trainer, "engine", trainer)


def train(config, around=lambda run: contextlib.nullcontext()):
    """`around` gives a context for the training."""
    trainer, engine = build(config)
    run = Run(getattr(engine, "pp_schedule", None), engine.model_parts)
    weights = {
        name.replace("_checkpoint_wrapped_module.", ""): weight
        for part in run.parts
        for name, weight in part.named_parameters()
    }
    _initialise_by_name(weights)
    for module in (module for part in run.parts for module in part.modules()):
        if isinstance(module, FSDPModule):
            module.set_force_sum_reduction_for_comms(True)  # Gloo has no weighted sum.

    def log(step, loss, largest_loss, norm, extra_metrics):
        run.losses.append(loss)
        run.norms.append(norm)

    def keep_gradients(*_):
        run.gradients.append({name: _whole_gradient(weight) for name, weight in weights.items()})

    trainer.metrics_processor.log = log
    trainer.metrics_processor.log_validation = lambda loss, step: run.validation_losses.append(loss)
    optimizers = engine.optimizers if titan_recipes.IS_0_3 else engine.optim.optimizers
    optimizers.register_step_pre_hook(keep_gradients)
    with around(run):
        trainer.train()
    trainer.close()
    gc.enable()

    is_v = config.parallelism.pipeline_parallel_schedule in ("ZBVZeroBubble", "DualPipeV")
    logged = [run.losses, run.validation_losses]
    dist.broadcast_object_list(logged, src=0 if is_v else dist.get_world_size() - 1)
    run.losses, run.validation_losses = logged
    return run


def _whole_gradient(weight):
    gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
    return gradient.full_tensor().clone()


@functools.cache
def _initial_value(name, shape):
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    noise = torch.randn(shape, generator=generator) * 0.05
    return 1 + noise if len(shape) == 1 else noise


@torch.no_grad()
def _initialise_by_name(weights):
    """torchtitan's own initial values depend on where the stages are."""
    for name, weight in weights.items():
        value = _initial_value(name, weight.shape)
        weight.copy_(
            distribute_tensor(value, weight.device_mesh, weight.placements, src_data_rank=None)
        )


def _from_all_ranks(own):
    everyones = [None] * dist.get_world_size()
    dist.all_gather_object(everyones, own)
    return {name: value for theirs in everyones for name, value in theirs.items()}


def reference_of(config):
    """A run without schedc, with all ranks' gradients."""
    run = train(config)
    assert type(run.schedule).__module__.split(".")[0] != "schedc"
    run.gradients = [_from_all_ranks(own) for own in run.gradients]
    run.schedule = run.parts = None
    return run


@functools.cache
def reference(microbatches=4, **options):
    """That of a recipe, by default under torchtitan's own GPipe, which takes any shape."""
    options = {"pipeline_parallel_schedule": "GPipe", **options}
    return reference_of(titan_recipes.recipe(microbatches, **options))


def assert_same(run, expected, tolerance=1e-4):
    """Every weight is trained on some rank, and has the expected gradient in every step."""
    names = _from_all_ranks(dict.fromkeys(run.gradients[0])).keys()
    assert names == expected.gradients[0].keys(), names ^ expected.gradients[0].keys()
    assert min(run.losses) > 0, "a rank without the loss has logged"
    for kind, rel in (("losses", 0.1), ("validation_losses", 0.1), ("norms", 1)):
        ours, theirs = getattr(run, kind), getattr(expected, kind)
        assert ours == pytest.approx(theirs, rel=rel * tolerance), f"{kind}: {ours}, not {theirs}"
    for step, (own, whole) in enumerate(zip(run.gradients, expected.gradients, strict=True)):
        for name, gradient in own.items():
            error = (gradient - whole[name]).norm() / whole[name].norm()
            assert error < tolerance, f"{name} is off by {error} in step {step}"
