"""A split model beside its unsplit twin."""

import copy

from schedc.pipelining import split
from torch.distributed.tensor import DTensor


def rows_of(batch, rows):
    return {name: each[rows] for name, each in batch.items()}


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


class Pair:
    """Transformers computes norms and losses in float32 whatever the weights are."""

    def __init__(self, model, batch, microbatches=4, tolerance=1e-5, **options):
        self.unsplit, self.model = copy.deepcopy(model), model
        self.pipeline = split(model, batch, microbatches, **options)
        self._loss_fn, self._tolerance = options.get("loss_fn"), tolerance

    def unsplit_loss(self, batch):
        if not self._loss_fn:
            return self.unsplit(**batch)["loss"]
        inputs = {name: each for name, each in batch.items() if name != "target"}
        return self._loss_fn(self.unsplit(**inputs), batch.get("target"))

    def step(self, batch, own_rows=...):
        expected = self.unsplit_loss(batch)
        expected.backward()
        self.assert_equal(self.pipeline.step(**rows_of(batch, own_rows)), expected)
        self.assert_equal_gradients()

    def assert_equal(self, actual, expected, name="the loss"):
        if expected is None:
            assert actual is None, name
        else:
            error = (whole(actual) - expected).abs().max()
            assert error <= self._tolerance * expected.abs().max() + 1e-12, (name, error)

    def assert_equal_gradients(self):
        expected = dict(self.unsplit.named_parameters())
        for name, weight in self.pipeline.named_parameters():
            self.assert_equal(weight.grad, expected[name].grad, name)
