"""Makes a model, a schedule and a batch from a seed, and holds the pipeline against the whole."""

import contextlib
import random
import tempfile
import warnings
from pathlib import Path

import parts
import schedc
import torch
import torch.distributed as dist
from schedc.pipelining import PipelineStage, Schedule
from torch import nn

LIBRARY = ["1f1b", "gpipe", "zb-h1", "interleaved-1f1b", "interleaved-zb", "zbv", "dualpipe-v"]


class GeneratedStage(nn.Module):
    """Each part reads two of the values so far. Some values go on, with one for logging."""

    def __init__(self, dice, inputs, choices, tied, **traits):
        super().__init__()
        self.weights = nn.ParameterList([] if tied is None else [tied])
        self.kit = parts.Kit(dice, self.weights, **traits)
        self.steps = []
        for count in range(inputs, inputs + dice.randint(1, 4)):
            first = dice.choice([count - 1, dice.randrange(count)])
            self.steps.append((dice.choice(choices)(self.kit), first, dice.randrange(count)))
        count = inputs + len(self.steps)
        self.outputs = [count - 1, *dice.choices(range(count), k=dice.randint(0, 2))]
        dice.shuffle(self.outputs)
        self.probe = self.kit.weight(parts.WIDTH) if dice.random() < 0.15 else None
        if (
            self.weights
            and (weight := dice.choice(self.weights)) is not tied
            and weight.requires_grad
        ):
            weight.register_hook(self.kit.distort)
        self.outputs_share_memory = False

    def forward(self, *inputs):
        values = list(inputs[:-1])
        for part, first, second in self.steps:
            values.append(part(values[first], values[second]))
        outputs = [values[each] for each in self.outputs]
        storages = {each.untyped_storage().data_ptr() for each in outputs}
        self.outputs_share_memory |= len(storages) < len(outputs)
        # Nobody uses it, and its gradient would be NaN.
        return *outputs, None if self.probe is None else (values[-1] * self.probe * 0).sqrt()


class Model:
    def __init__(self, seed, stages, overwrites):
        dice = random.Random(seed)
        has_side_backwards = dice.random() < 0.25
        choices = parts.ORDINARY + (parts.WITH_OWN_BACKWARDS * 2 if has_side_backwards else [])
        if dice.random() < 0.03:
            torch._dynamo.reset()
            choices += [parts.compiled] * 6
        self.tied = nn.Parameter(torch.eye(parts.WIDTH, dtype=torch.double).roll(1, 0) / 2)
        self.holders = dice.sample(range(stages), 2) if stages > 1 and dice.random() < 0.3 else []
        self.heat = torch.ones((), dtype=torch.double, requires_grad=dice.random() < 0.3)
        self.stages, inputs = [], 1
        for index in range(stages):
            tied = self.tied if index in self.holders else None
            traits = {"overwrites": overwrites, "has_side_backwards": has_side_backwards}
            self.stages.append(GeneratedStage(dice, inputs, choices, tied, **traits))
            inputs = len(self.stages[-1].outputs)
        self.counts_hooks = not has_side_backwards

        generator = torch.Generator().manual_seed(seed)
        shape = (2, 12, parts.LENGTH, parts.WIDTH)
        self.x, self.y = torch.randn(shape, generator=generator, dtype=torch.double).unbind()
        self.x = self.x.clone().requires_grad_(dice.random() < 0.4)

    def loss(self, outputs, target):
        return (outputs[0] * self.heat - target).square().mean()

    def microbatches(self, count, rows):
        """Copies, since a stage may change its input."""
        slices = [slice(at * rows, (at + 1) * rows) for at in range(count)]
        return [(self.x[each].clone(), None) for each in slices], [self.y[each] for each in slices]

    def train_unsplit(self, count, rows, steps):
        for _ in range(steps):
            for values, target in zip(*self.microbatches(count, rows), strict=True):
                for stage in self.stages:
                    values = stage(*values)
                self.loss(values, target).backward()
                for leaf in self.leaves(range(len(self.stages))).values():
                    if leaf.grad is not None:  # Autograd may have given two leaves one memory.
                        leaf.grad = leaf.grad.clone()

    def leaves(self, indices):
        found = {
            f"stage {index} {name}": weight
            for index in indices
            for name, weight in self.stages[index].named_parameters()
        }
        if 0 in indices:
            found["the input"] = self.x
        if len(self.stages) - 1 in indices:
            found["the loss's weight"] = self.heat
        return found


def random_csv(dice, ranks, microbatches):
    """Any placement, and any order that the dependencies allow."""
    rank_of = [*range(ranks)] * dice.randint(1, 3)
    dice.shuffle(rank_of)
    chains = []
    for microbatch in range(microbatches):
        stages = range(len(rank_of))
        backwards = [(stage, dice.choice("BII"), microbatch) for stage in reversed(stages)]
        chains.append([(stage, "F", microbatch) for stage in stages] + backwards)
    rows = [[] for _ in range(ranks)]
    while ready := [each for each in chains if each]:
        stage, kind, microbatch = dice.choice(ready).pop(0)
        rows[rank_of[stage]].append(f"{stage}{kind}{microbatch}")
        if kind == "I":
            chains.append([(stage, "W", microbatch)])
    return "\n".join(",".join(row) for row in rows)


def choose_schedule(dice, ranks, microbatches):
    """As the text of a CSV."""
    kind = dice.choice(["library", "random", "random", "tuned"])
    if kind == "random":
        return random_csv(dice, ranks, microbatches)
    if kind == "library":
        return schedc.check(dice.choice(LIBRARY), ranks, microbatches).compile("torch-csv")
    keys = ["forward", "backward_input", "backward_weight"]
    costs = {key: [dice.uniform(0.5, 2) for _ in range(2 * ranks)] for key in keys}
    place = dice.choice(["v", "loop"])
    tuned = schedc.tune(ranks, microbatches, chunks=2, place=place, costs=costs, iterations=3)
    return tuned.schedule.compile("torch-csv")


def differences(model, expected, indices, divisor):
    for name, leaf in model.leaves(indices).items():
        actual, truth = leaf.grad, expected.leaves(indices)[name].grad
        if actual is None and truth is not None and not truth.any():
            continue  # A custom function that was passed None has made zeros of it.
        if (actual is None) != (truth is None):
            yield f"{name} has {'no gradient' if actual is None else 'a gradient, and should not'}"
        elif truth is not None and not torch.allclose(actual * divisor, truth, 1e-9, 1e-10):
            yield f"{name} is off by {(actual * divisor - truth).abs().max():.3g}"


def unsplit_twin(seed, stages, *batch):
    """None if PyTorch refuses the model, or if shared memory spoils its gradients even unsplit."""
    careful, reckless = Model(seed, stages, overwrites=False), Model(seed, stages, overwrites=True)
    for leaf in careful.leaves(range(stages)).values():
        if leaf.requires_grad:  # Or autograd may give two gradients one memory.
            leaf.register_hook(lambda gradient: None if gradient is None else gradient.clone())
    try:
        careful.train_unsplit(*batch)
        reckless.train_unsplit(*batch)
    except (RuntimeError, KeyError):
        return None
    return None if any(differences(reckless, careful, range(stages), 1)) else careful


def try_seed(seed, group):
    """Gives "equal", "refused", "skipped", or what went wrong on this rank."""
    dice = random.Random(f"schedule {seed}")
    count, rows, steps = dice.randint(1, 4), dice.randint(1, 3), dice.randint(1, 2)
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "schedule.csv"
        path.write_text(choose_schedule(dice, group.size(), count))
        placed = schedc.check(path)
        if (expected := unsplit_twin(seed, placed.stages, count, rows, steps)) is None:
            return "skipped"

        model = Model(seed, placed.stages, overwrites=True)
        own = placed.stages_of(dist.get_rank(group))
        stages = [
            PipelineStage(
                model.stages[index],
                index,
                placed.stages,
                "cpu",
                group=group,
                tied={"table": model.tied} if index in model.holders else None,
            )
            for index in own
        ]
        scales = dice.random() < 0.7
        schedule = Schedule(path, stages, count, model.loss, scale_grads=scales, timeout=60)
        try:
            for _ in range(steps):
                inputs, targets = model.microbatches(count, rows)
                schedule.step(arg_mbs=inputs, target_mbs=targets)
        except Exception as error:
            may_refuse = any(each.outputs_share_memory for each in expected.stages)
            return "refused" if may_refuse and "shares memory" in str(error) else repr(error)

    faults = list(differences(model, expected, own, count if scales else 1))
    for index in own if model.counts_hooks else []:
        calls, wanted = (each.stages[index].kit.hook_calls for each in (model, expected))
        if calls != wanted:
            faults.append(f"the hooks of stage {index} ran {calls} times, not {wanted}")
    return "; ".join(faults) or "equal"
