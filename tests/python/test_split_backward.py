"""The backward splits in unchanged models, does nothing twice, and says so where it cannot."""

import contextvars
import copy
import itertools
import tempfile
import warnings
from pathlib import Path

import pytest
import torch
from rank_pool import on_ranks
from schedc.pipelining import PipelineStage, Schedule
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode
from twins import SETTINGS, WIDTH, Block, Checkpointed, Twins, assert_close, compiled, data, mse

PRODUCTS = {"aten::mm", "aten::addmm", "aten::bmm", "aten::convolution_backward"}


class Marker(nn.Module):
    """The stage before the one under test. Its backward marks the end of that one's I."""

    def forward(self, x):
        x = x.clone()
        x.register_hook(self.mark)
        return x

    def mark(self, _gradient):
        with torch.profiler.record_function("mark"):
            pass


class Trial:
    """One stage under a whole backward, or under a split one."""

    def __init__(self, module, splits):
        self.module = module
        stages = [PipelineStage(each, at, 2, "cpu") for at, each in enumerate([Marker(), module])]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "schedule.csv"
            path.write_text("0F0,1F0,1I0,0B0,1W0" if splits else "0F0,1F0,1B0,0B0")
            self.schedule = Schedule(path, stages, 1, mse)

    def step(self, *shape):
        """Gives the gradients, the input's first."""
        x, y = data(3, 0, *shape)
        self.module.zero_grad()
        torch.manual_seed(1)
        self.schedule.step(x := x.clone().requires_grad_(), target=y)
        return [x.grad, *(each.grad for each in self.module.parameters())]

    def count_products(self, *shape):
        """Those before the mark, and those after it."""
        with torch.profiler.profile() as profile:
            self.step(*shape)
        events = sorted(profile.events(), key=lambda each: each.time_range.start)
        names = [each.name for each in events if each.name in {*PRODUCTS, "mark"}]
        return names.index("mark"), len(names) - names.index("mark") - 1


def assert_splits(module, products_in_w, shapes=((5,),), extra_products=0):
    whole, halves = Trial(module, splits=False), Trial(module, splits=True)
    for shape in shapes:
        for actual, expected in zip(halves.step(*shape), whole.step(*shape), strict=True):
            assert_close(actual, expected)
        before, after = halves.count_products(*shape)
        assert after == products_in_w
        assert before + after == sum(whole.count_products(*shape)) + extra_products
    assert halves.schedule.unsplit_stages() == {}


@pytest.mark.parametrize("setting", SETTINGS)
def test_w_gets_the_weights_products_and_nothing_is_done_twice(setting):
    assert_splits(SETTINGS[setting](Block().double()), 2)


@pytest.mark.parametrize("outer", SETTINGS)
@pytest.mark.parametrize("inner", ["full", "reentrant", "compiled"])
def test_settings_nest(outer, inner):
    if (outer, inner) == ("compiled", "reentrant"):
        inner = "selective"  # The compiler does not let a module choose as Checkpointed does.
    layers = nn.Sequential(Block(), SETTINGS[inner](Block())).double()
    assert_splits(SETTINGS[outer](layers), 4)


def test_inductor_splits_a_checkpoint_with_dropout():
    layers = nn.Sequential(Block(), nn.Dropout(0.5), nn.Linear(WIDTH, WIDTH)).double()
    # Only the last weight needs the block's output, so W recomputes that product too.
    assert_splits(compiled(Checkpointed(layers), backend="inductor"), 4)


def test_inductor_splits_for_changing_lengths_and_from_its_cache():
    class Shifted(Block):
        def forward(self, x):
            return super().forward(nn.functional.pad(x[..., 1:], [0, 1]))

    for _ in range(2):  # The first whole backward fills the cache.
        torch._dynamo.utils.counters.clear()
        module = compiled(Shifted().double(), backend="inductor", dynamic=True)
        assert_splits(module, 2, shapes=[(5,), (7,), (6,)])
    assert torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"] > 0


@pytest.mark.parametrize("step", ["partition", "_compile_like"])
def test_a_compiled_graph_that_resists_runs_whole(step, monkeypatch):
    def refuse(*_):
        raise torch._dynamo.exc.TorchDynamoException("too strange")

    stand_in = refuse if step == "partition" else lambda *_: refuse
    monkeypatch.setattr(f"schedc.pipelining.compiled.{step}", stand_in)
    module = compiled(Block().double())
    expected, trial = Trial(module, splits=False).step(), Trial(module, splits=True)
    with pytest.warns(UserWarning, match=r"because of a compiled graph .*\(too strange\)"):
        first = trial.step()
    for actual, truth in zip([*first, *trial.step()], expected * 2, strict=True):
        assert_close(actual, truth)


@pytest.mark.parametrize("wrap", [lambda module: module, compiled], ids=["eager", "compiled"])
def test_a_convolution_splits(wrap):
    assert_splits(wrap(nn.Conv1d(5, 5, 3, padding=1).double()), 1, extra_products=1)


def test_a_checkpoint_recomputes_once_for_a_weight_that_it_computes():
    class Gated(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x @ self.weight.sigmoid()

    inner = Gated(WIDTH, WIDTH, bias=False).double()
    Trial(Checkpointed(inner), splits=True).step()
    assert inner.calls == 2
    assert_splits(Checkpointed(inner), 1)


def test_a_compiled_module_still_runs_whole_outside_the_pipeline():
    block = Block().double()
    twin, module = copy.deepcopy(block), compiled(block)
    x, y = data(3)
    Trial(module, splits=True).step()
    module.zero_grad()
    for each in (module, twin):
        mse(each(x.clone().requires_grad_()), y).backward()
    assert_close(block.up.weight.grad, twin.up.weight.grad)


class Scale(torch.autograd.Function):
    calls = 0

    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return x * weight

    @staticmethod
    def backward(context, gradient):
        Scale.calls += 1
        x, weight = context.saved_tensors
        for_weight = (gradient * x).sum_to_size(weight.shape)
        return gradient.mul_(weight), for_weight  # In place, as fused kernels do.


def test_a_backward_splits_around_a_custom_function():
    class Scaled(Block):
        def forward(self, x):
            return Scale.apply(super().forward(x), self.norm.weight)

    Scale.calls = 0
    Trial(Scaled().double(), splits=True).step()
    assert Scale.calls == 1
    assert_splits(Scaled().double(), 2)


def test_a_backward_splits_around_a_write_into_a_slice():
    class Prefixed(Block):
        def forward(self, x):
            joined = self.norm.bias.expand_as(x).clone()
            joined[..., 1:] += x[..., 1:]
            joined[..., :1] *= self.norm.weight[:1]
            return super().forward(joined)

    assert_splits(Prefixed().double(), 2)


def test_the_addend_of_a_product_cannot_spoil_what_waits_for_w():
    class Fused(Block):
        def forward(self, x):
            addend = Scale.apply(x, self.norm.weight)
            return torch.addmm(addend, x.sin(), self.up.weight[:WIDTH])

    assert_splits(Fused().double(), 1, shapes=[()])


def test_a_custom_function_cannot_spoil_a_detached_activation_that_w_needs():
    class Overwrites(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(result := x.exp())
            return result

        @staticmethod
        def backward(context, gradient):
            return context.saved_tensors[0].data.mul_(gradient)

    class Probes(Block):
        def forward(self, x):
            hidden = Overwrites.apply(x)
            return hidden + self.norm.weight * hidden.detach() + self.up(hidden.detach())[..., ::2]

    assert_splits(Probes().double(), 1)


class OwnCheckpoint(torch.autograd.Function):
    @staticmethod
    def forward(context, function, x):
        context.run_function, context.x = function, x.detach().requires_grad_()
        return function(x)

    @staticmethod
    def backward(context, gradient):
        with torch.enable_grad():
            context.run_function(context.x).backward(gradient)
        return None, context.x.grad


class OnlyScales(Block):
    def forward(self, x):
        return Scale.apply(x, self.norm.weight)


class MasksItsWeight(Block):
    def forward(self, x):
        return Scale.apply(x, self.norm.weight) @ (self.up.weight * (self.up.weight > 0))[:WIDTH]


class HidesItsWeights(Block):
    def forward(self, x):
        run = super().forward
        return OwnCheckpoint.apply(run, x) if x.requires_grad else run(x)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        (Block, {"split_backward": False}, "how the stage was declared"),
        (OnlyScales, {}, "the custom function ScaleBackward"),
        (MasksItsWeight, {}, "a weight that passes through MulBackward0"),
        (HidesItsWeights, {}, "the custom function OwnCheckpointBackward"),
    ],
)
@on_ranks(2)
def test_a_stage_that_cannot_split_says_so_once(kind, options, cause):
    twins = Twins("zbv", 4, make=lambda stage: kind(), **options)
    schedule = twins.schedule()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for seed in range(2):
            twins.step(schedule, *data(4, seed))
    twins.assert_equal_gradients()
    later = [each.stage_index for each in twins.stages if not each.is_first]
    assert schedule.unsplit_stages() == dict.fromkeys(later, cause)
    said = " ".join(str(each.message) for each in caught)
    for index in later:
        assert said.count(f"stage {index} cannot split its backward, because of {cause}") == 1


def test_hooks_run_once_and_see_whole_gradients():
    calls = []

    def clip(gradient):
        calls.append("tensor")
        return gradient.clamp(-0.01, 0.01)

    class Hooked(Block):
        def forward(self, x):
            once = self.up(x)
            once.grad_fn.register_hook(lambda *_: calls.append("node"))
            twice = self.up(self.down(once))
            twice.register_hook(clip)
            return self.down(twice)

    module = Hooked().double()
    module.up.weight.register_hook(clip)
    module.down.weight.register_post_accumulate_grad_hook(lambda _: calls.append("accumulated"))
    expected = Trial(module, splits=False).step()
    calls.clear()
    for actual, truth in zip(Trial(module, splits=True).step(), expected, strict=True):
        assert_close(actual, truth)
    assert sorted(calls) == ["accumulated", "node", "tensor", "tensor"]


class Scaled(nn.Linear):
    """As GPT-2's layers, it does not transpose its weight. It uses it twice."""

    def forward(self, x):
        return torch.addmm(self.bias, x, self.weight, alpha=0.5).tanh() @ self.weight


def accumulate_twice(module, splits):
    """Gives the gradients, and how many products have added to one in place."""
    trial, (x, y) = Trial(module, splits), data(3, 1)
    trial.step()
    with torch.profiler.profile() as profile:
        trial.schedule.step(x.clone().requires_grad_(), target=y)
    fused = sum(each.name == "aten::addmm_" for each in profile.events())
    return [each.grad for each in module.parameters()], fused


@pytest.mark.parametrize("make", [Block, lambda: Scaled(WIDTH, WIDTH)], ids=["block", "scaled"])
def test_w_multiplies_straight_into_a_gradient_that_exists(make):
    module = make().double()
    expected, _ = accumulate_twice(module, splits=False)
    gradients, fused = accumulate_twice(module, splits=True)
    assert fused == 2
    for actual, truth in zip(gradients, expected, strict=True):
        assert_close(actual, truth)


@pytest.mark.parametrize("kind", ["tensor", "accumulated", "before", "after"])
def test_a_hook_on_a_weight_sees_every_microbatch(kind):
    module, seen = Block().double(), []
    weight = module.up.weight
    accumulator = torch.autograd.graph.get_gradient_edge(weight).node
    register = {
        "tensor": weight.register_hook,
        "accumulated": weight.register_post_accumulate_grad_hook,
        "before": accumulator.register_prehook,
        "after": accumulator.register_hook,
    }[kind]
    register(lambda *arguments: seen.append(arguments[-1][0]))
    _, fused = accumulate_twice(module, splits=True)
    assert fused == 1
    assert [each is not None for each in seen] == [True, True]


def test_a_saved_tensor_is_unpacked_once_and_its_buffer_may_be_reused():
    kept, buffers, numbers = {}, {}, itertools.count()

    def pack(tensor):
        kept[number := next(numbers)] = tensor.detach().clone()
        return number

    def unpack(number):
        tensor = kept.pop(number)
        return buffers.setdefault(tensor.shape, torch.empty_like(tensor)).copy_(tensor)

    module = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)).double()
    expected = Trial(module, splits=False).step()
    module.register_forward_pre_hook(lambda *_: hooks.__enter__())
    module.register_forward_hook(lambda *_: hooks.__exit__())
    hooks = torch.autograd.graph.saved_tensors_hooks(pack, unpack)
    for actual, truth in zip(Trial(module, splits=True).step(), expected, strict=True):
        assert_close(actual, truth)
    assert not kept


def test_a_flop_counter_counts_the_same_either_way():
    counts = []
    for splits in (False, True):
        with FlopCounterMode(display=False) as counter:
            Trial(Block().double(), splits).step()
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("splits", [False, True])
def test_a_backward_sees_pythons_context(splits):
    setting, seen = contextvars.ContextVar("setting"), []
    module = Block().double()
    for weight in (module.up.weight, module.norm.bias):
        weight.register_hook(lambda _: seen.append(torch._C._get_obj_in_tls("context")[setting]))
    setting.set("the trainer's")
    Trial(module, splits).step()
    assert seen == ["the trainer's"] * 2
    assert not torch._C._is_key_in_tls("context") or torch._C._get_obj_in_tls("context") is None


def test_a_checkpoint_may_reach_an_input_that_it_was_not_given():
    class Closes(Block):
        def forward(self, x):
            inner = super().forward
            return checkpoint(lambda gain: inner(x * gain), self.norm.weight, use_reentrant=True)

    assert_splits(Closes().double(), 2)
