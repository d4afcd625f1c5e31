"""The two ends of a language model make no needless tensors as large as their vocabulary."""

import copy
import tempfile
from pathlib import Path

import pytest
import torch
from nets import chain
from pairs import Pair
from rank_pool import DEVICE, on_ranks
from schedc.pipelining import PipelineStage, Schedule
from schedc.pipelining.native import peak_memory_of
from schedc.pipelining.splitting.cross_entropy import InPlaceCrossEntropyMode
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint
from twins import WIDTH, Block, Checkpointed, assert_close, compiled

VOCABULARY = 4000
TABLE_BYTES = VOCABULARY * WIDTH * 8
ORDERS = {"whole": "0F0,0B0,0F1,0B1", "split": "0F0,0F1,0I0,0I1,0W0,0W1"}


def tokens(rows=4):
    """Most of them come several times."""
    ids = torch.randint(7, (rows, 6), generator=torch.Generator().manual_seed(0))
    return (500 * ids).to(DEVICE)


def table(**options):
    torch.manual_seed(0)
    return nn.Embedding(VOCABULARY, WIDTH, **options).to(DEVICE, torch.double)


def waves(output, _target=None):
    return output.sin().sum()


def train(module, order="whole", ids=None):
    """Compares two steps with autograd's. Gives whether the second made a tensor like the table."""
    ids, twin = tokens() if ids is None else ids, copy.deepcopy(module)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "schedule.csv"
        path.write_text(ORDERS[order])
        stage = PipelineStage(module, 0, 1, DEVICE)
        schedule = Schedule(path, [stage], 2, waves)
    for _ in range(2):
        peak = peak_memory_of(stage.device, lambda: schedule.step(ids, target=ids))
        for half in ids.chunk(2):
            (waves(twin(half)) / 2).backward()
    for ours, theirs in zip(module.parameters(), twin.parameters(), strict=True):
        assert ours.grad.layout == theirs.grad.layout
        assert_close(ours.grad.to_dense(), theirs.grad.to_dense())
    return peak >= TABLE_BYTES


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "options",
    [{}, {"padding_idx": 0}, {"padding_idx": 1500}, {"scale_grad_by_freq": True}],
    ids=str,
)
def test_an_embedding_adds_its_rows_straight_into_the_gradient(order, options):
    assert not train(table(**options), order)


@pytest.mark.parametrize(
    "ids", [tokens().int(), tokens().t(), tokens()[:, 0]], ids=["int32", "transposed", "flat"]
)
def test_tokens_may_have_any_form(ids):
    assert not train(table(), ids=ids)


def test_a_checkpointed_embedding_is_unpacked_once():
    assert not train(Checkpointed(table()))


def test_a_sparse_gradient_stays_sparse():
    train(table(sparse=True))


def test_an_embedding_rounds_as_autograd_does():
    module = table().bfloat16()
    twin, ids = copy.deepcopy(module), tokens(rows=64)
    Schedule("1f1b", [PipelineStage(module, 0, 1, DEVICE)], 4, waves, scale_grads=False).step(
        ids, target=ids
    )
    for part in ids.chunk(4):
        waves(twin(part)).backward()
    assert torch.equal(module.weight.grad, twin.weight.grad)


class Embedder(nn.Module):
    """`then` gets it and what its table gives."""

    def __init__(self, then):
        super().__init__()
        self.table, self.then = table(), then

    def forward(self, ids):
        return self.then(self, self.table(ids))


def tied(module, rows):
    return rows @ module.table.weight.t()


def doubled_by_a_hook_on_the_node(_module, rows):
    rows.grad_fn.register_hook(lambda gradients, _: (2 * gradients[0],))
    return rows


def doubled_by_a_hook_on_the_weight(module, rows):
    if not module.table.weight._backward_hooks:
        module.table.weight.register_hook(lambda gradient: 2 * gradient)
    return rows


def probed_within_the_backward(module, rows):
    def probe(gradient):
        (of_table,) = torch.autograd.grad(rows, module.table.weight, gradient, retain_graph=True)
        return gradient * of_table.norm() / gradient.norm()

    output = rows.clone()
    output.register_hook(probe)
    return output


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "then",
    [
        tied,
        doubled_by_a_hook_on_the_node,
        doubled_by_a_hook_on_the_weight,
        probed_within_the_backward,
    ],
)
def test_whatever_else_reaches_the_table_gets_its_gradient(order, then):
    train(Embedder(then), order)


def classes(rows=8):
    """The first two are ignored."""
    target = tokens(rows)[:, 0]
    target[:2] = -100
    return target


def scaled(logits, target):
    losses = cross_entropy(logits, target, reduction="none")
    return (losses * torch.arange(len(losses), device=DEVICE)).sum()


def ignoring_a_class(logits, target):
    return cross_entropy(logits, target.clamp(min=0), ignore_index=0, reduction="sum")


def with_a_z_loss(logits, target):
    return cross_entropy(logits, target) + logits.logsumexp(1).square().mean()


def smoothed(logits, target):
    return cross_entropy(logits, target, label_smoothing=0.1)


def weighted(logits, target):
    return cross_entropy(logits, target, torch.linspace(1, 2, VOCABULARY).to(logits))


def with_a_gradient_penalty(logits, target):
    loss = cross_entropy(logits, target, reduction="sum")
    (slope,) = torch.autograd.grad(loss, logits, create_graph=True)
    return loss + slope.square().sum()


def checkpointed(logits, target):
    def squared(part):
        return cross_entropy(part, target, reduction="none").square().sum()

    return checkpoint(squared, logits, use_reentrant=False)


def packed_into_one_buffer(logits, target):
    buffers = {}

    def unpack(tensor):
        return buffers.setdefault(tensor.shape, torch.empty_like(tensor)).data.copy_(tensor)

    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, unpack):
        return cross_entropy(logits, target, reduction="sum")


@pytest.mark.parametrize(
    "loss_fn",
    [
        scaled,
        ignoring_a_class,
        smoothed,
        weighted,
        with_a_gradient_penalty,
        checkpointed,
        packed_into_one_buffer,
    ],
)
def test_a_cross_entropy_gives_pytorchs_loss_and_gradient(loss_fn):
    torch.manual_seed(0)
    logits = torch.randn(8, VOCABULARY, dtype=torch.double).to(DEVICE).requires_grad_()
    expected = loss_fn(logits, classes())
    with InPlaceCrossEntropyMode():
        actual = loss_fn(logits, classes())
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(loss, logits)[0] for loss in (actual, expected)))


def summed(logits, target):
    return cross_entropy(logits, target, reduction="sum")


def classifier(loss_fn, rows=8, **options):
    torch.manual_seed(0)
    layers = [table(), *(Block() for _ in range(3)), nn.Linear(WIDTH, VOCABULARY)]
    batch = {"input": tokens(rows)[:, 1], "target": classes(rows)}
    return Pair(chain(*layers), batch, 2, 1e-10, loss_fn=loss_fn, **options), batch


@pytest.mark.parametrize("loss_fn", [cross_entropy, summed, with_a_z_loss, weighted])
@pytest.mark.parametrize("schedule", ["1f1b", "zb-h1"])
@on_ranks(2)
def test_a_split_classifier_trains_as_it_does_unsplit(loss_fn, schedule):
    pair, batch = classifier(loss_fn, schedule=schedule)
    pair.step(batch)


@pytest.mark.parametrize("loss_fn", [cross_entropy, summed])
@on_ranks(2)
def test_a_compiled_cross_entropy_trains_as_it_does_unsplit(loss_fn):
    pair, batch = classifier(compiled(loss_fn), schedule="zb-h1")
    pair.step(batch)


@pytest.mark.parametrize("loss_fn", [cross_entropy, summed])
@on_ranks(1)
def test_a_split_model_holds_two_tensors_as_large_as_the_logits(loss_fn):
    pair, batch = classifier(loss_fn, rows=512, schedule="1f1b")
    pair.step(batch)
    peak = peak_memory_of(pair.pipeline.device, lambda: pair.pipeline.step(**batch))
    assert 2 <= peak / (256 * VOCABULARY * 8) < 2.2
