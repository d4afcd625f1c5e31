"""The ordinary pieces that generated stages are built from.

A part is a function of a `Kit`, which makes its weights, and returns its forward. That takes two
tensors of shape [rows, LENGTH, WIDTH] and gives a third.
"""

import functools
import itertools
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

LENGTH = WIDTH = 4


@dataclass
class Kit:
    dice: object
    weights: nn.ParameterList
    #: Whether kernels reuse the memory of their arguments. The gradients must not depend on it.
    overwrites: bool
    #: Whether the case runs backwards of its own, in which a hook sees only a part of a gradient.
    has_side_backwards: bool
    #: Those with a gradient that is not zero.
    hook_calls: int = 0

    def weight(self, *shape):
        """Now and then one that an earlier part has, or a frozen one."""
        earlier = [each for each in self.weights if each.shape == shape]
        if earlier and self.dice.random() < 0.25:
            return self.dice.choice(earlier)
        generator = torch.Generator().manual_seed(self.dice.getrandbits(32))
        values = torch.randn(shape, generator=generator, dtype=torch.double) / 2
        self.weights.append(nn.Parameter(values, requires_grad=self.dice.random() < 0.9))
        return self.weights[-1]

    def distort(self, gradient):
        if gradient is None:
            return None
        self.hook_calls += bool(gradient.any())
        return gradient * 2 if self.has_side_backwards else gradient.tanh()


def linear(kit):
    weight, bias = kit.weight(WIDTH, WIDTH), kit.dice.choice([None, kit.weight(WIDTH)])
    return lambda x, _: functional.linear(x, weight, bias)


def queries_and_keys(kit):
    one, other = linear(kit), linear(kit)
    return lambda x, y: (one(x, y) @ other(x, y).mT).softmax(-1) @ y


def computed_weight(kit):
    down, up = kit.weight(WIDTH, 2), kit.weight(2, WIDTH)
    return lambda x, _: x @ (down @ up).sin()


def weight_on_the_left(kit):
    weight = kit.weight(LENGTH, LENGTH)
    return lambda x, y: torch.baddbmm(y, weight.expand(len(x), -1, -1), x)


def convolution(kit):
    weight, bias = kit.weight(LENGTH, LENGTH, 3), kit.weight(LENGTH)
    return lambda x, _: functional.conv1d(x, weight, bias, padding=1)


def norm(kit):
    weight, bias = kit.weight(WIDTH), kit.weight(WIDTH)
    return lambda x, _: functional.layer_norm(x, [WIDTH], weight, bias, eps=0.1)


def broadcast(kit):
    shape = kit.dice.choice([(WIDTH,), (LENGTH, WIDTH)])
    tables = [kit.weight(*shape) for _ in range(kit.dice.randint(1, 2))]
    return lambda x, _: sum((each.unsqueeze(0) for each in tables), x)


def lookup(kit):
    table = kit.weight(WIDTH, WIDTH)
    tokens = torch.tensor(kit.dice.choices(range(WIDTH), k=WIDTH - 1))
    return lambda x, _: x * functional.embedding(tokens, table).cos().sum(0)


def weights_alone(kit):
    table = kit.weight(LENGTH, WIDTH)
    return lambda x, _: table.cos().expand_as(x)


def behind_a_detach(kit):
    first, gain = linear(kit), kit.weight(WIDTH)
    return kit.dice.choice(
        [lambda x, y: first(x.detach(), y) + y, lambda x, _: x + gain * x.detach()]
    )


def gradient_penalty(kit):
    first = linear(kit)

    def forward(x, y):
        if not x.requires_grad:
            return x
        own = x.clone()
        return torch.autograd.grad(first(own, y).sin().sum(), own, create_graph=True)[0]

    return forward


def plain(kit):
    return kit.dice.choice(
        [
            lambda x, y: x + y,
            lambda x, y: x * y.tanh(),
            lambda x, _: x.tanh(),
            lambda x, y: x + y.detach(),
            lambda x, y: x + y.sum((1, 2), keepdim=True) / 9,
        ]
    )


def view(kit):
    return kit.dice.choice(
        [
            lambda x, _: x,
            lambda x, _: x.mT,
            lambda x, _: x[:, :],
            lambda x, _: x[:, :1].expand_as(x),
            lambda x, y: torch.cat([x, y], -1)[..., 1 : 1 + WIDTH],
        ]
    )


def sometimes_unused(kit):
    first = linear(kit)
    # The product keeps the need of a gradient the same either way, as a boundary must.
    one = nn.Parameter(torch.ones((), dtype=torch.double))
    return lambda x, y: (first(x, y) + y if x[0, 0, 0] > 0 else x) * one


def in_place(kit):
    bias = kit.weight(WIDTH)

    def into_a_slice(x, y):
        joined = bias.expand_as(x).clone()
        joined[:, 1:] += x[:, 1:]
        joined[:, 0] *= bias
        return joined

    return kit.dice.choice([lambda x, _: x.mul_(2), lambda x, _: x.add_(bias), into_a_slice])


def hooked(kit):
    first = linear(kit)
    on_node = kit.dice.random() < 0.5

    def forward(x, y):
        result = first(x.flatten(0, 1), y)
        if result.requires_grad and on_node:
            result.grad_fn.register_hook(lambda gradients, _: tuple(map(kit.distort, gradients)))
        elif result.requires_grad:
            result.register_hook(kit.distort)
        return result.view(x.shape)

    return forward


class FusedTanh(torch.autograd.Function):
    """As a fused kernel may, it writes over its gradient and its result, unseen by autograd."""

    @staticmethod
    def forward(context, x, weight, overwrites):
        result = (x * weight).tanh()
        context.save_for_backward(x.clone(), weight, result)
        context.overwrites = overwrites
        return result

    @staticmethod
    def backward(context, gradient):
        x, weight, result = context.saved_tensors
        inner = gradient * (1 - result**2)
        if context.overwrites:
            result.data.fill_(7)
            if gradient.is_contiguous():
                gradient.data.fill_(7)
        return inner * weight, (inner * x).sum((0, 1)), None


def custom_function(kit):
    weight = kit.weight(WIDTH)
    return lambda x, _: FusedTanh.apply(x, weight, kit.overwrites)


def offloaded(kit):
    inner = sequence(kit, SIMPLE)
    kept, numbers = {}, itertools.count()

    def pack(tensor):
        kept[number := next(numbers)] = tensor.detach().clone()
        return number

    def forward(x, y):
        unpack = kept.get if kit.has_side_backwards else kept.pop
        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            return inner(x, y)

    return forward


def checkpointed(kit):
    inner = sequence(kit, [*SIMPLE, custom_function, checkpointed])
    saves_products = functools.partial(
        create_selective_checkpoint_contexts, [torch.ops.aten.mm.default]
    )
    return kit.dice.choice(
        [
            lambda x, y: checkpoint(inner, x, y, use_reentrant=False),
            lambda x, y: checkpoint(inner, x, y, use_reentrant=False, context_fn=saves_products),
            lambda x, y: checkpoint(inner, x, y, use_reentrant=True),
        ]
    )


def compiled(kit):
    return torch.compile(sequence(kit, SIMPLE), backend="aot_eager")


def side_loss(kit):
    first = linear(kit)

    def forward(x, y):
        result = first(x, y)
        if result.requires_grad:
            result.square().mean().backward(retain_graph=True)
        return result

    return forward


def checkpoint_with_closure(kit):
    first = linear(kit)
    return lambda x, y: checkpoint(lambda own: first(own * y, y), x, use_reentrant=True)


def sequence(kit, choices):
    parts = [kit.dice.choice(choices)(kit) for _ in range(kit.dice.randint(1, 3))]

    def forward(x, y):
        for part in parts:
            x, y = part(x, y), x
        return x.sin()

    return forward


SIMPLE = [linear, linear, queries_and_keys, computed_weight, weight_on_the_left, convolution]
SIMPLE += [norm, broadcast, weights_alone, behind_a_detach, plain, view]
ORDINARY = [*SIMPLE, plain, view, broadcast, lookup, sometimes_unused, in_place, in_place, hooked]
ORDINARY += [
    gradient_penalty,
    custom_function,
    custom_function,
    offloaded,
    checkpointed,
    checkpointed,
]
WITH_OWN_BACKWARDS = [side_loss, checkpoint_with_closure]
