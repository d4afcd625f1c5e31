"""`split` on models of the user's own, what it chooses, and what it refuses."""

import json
import os
import pty
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import pytest
import schedc
import torch
import torch.distributed as dist
from nets import Net, batch_of, chain, exact_pair
from rank_pool import DEVICE, on_ranks
from schedc.pipelining import split
from schedc.pipelining.splitting.choice import Choice
from torch import nn
from twins import WIDTH, Block, data, mse


def with_skips(net, x):
    first = x = net.blocks[0](x * net.gain)
    for block in net.blocks[1:]:
        x = x + block(x) * net.gain
    return net.head(x + first)


def in_place(net, x):
    for block in net.blocks:
        x = block(x)
        x *= 0.5
    return x


def twice_over(net, x):
    for block in [*net.blocks[:2], *net.blocks[:2]]:
        x = block(x)
    return x @ net.head.weight


def with_side_loss(net, x):
    sizes = []
    for block in net.blocks:
        x = block(x)
        sizes.append(x.square().sum(1, keepdim=True))
    return x + sum(sizes) / len(sizes)


@pytest.mark.parametrize("glue", [with_skips, in_place, twice_over, with_side_loss])
@pytest.mark.parametrize("options", [{}, {"cut": [1, 1, 1, 1], "schedule": "interleaved-zb"}])
@on_ranks(2)
def test_any_glue_between_named_layers(glue, options):
    pair = exact_pair(Net(glue), layers="blocks", **options)
    pair.step(batch_of())
    pair.step(batch_of(rows=9, seed=1))


@on_ranks(2)
def test_splitting_leaves_buffers_and_gradients_as_they_were():
    model = chain(Block(), nn.BatchNorm1d(WIDTH), Block(), nn.BatchNorm1d(WIDTH))
    mse(model(data(8)[0]), data(8)[1]).backward()
    state = {name: each.clone() for name, each in model.state_dict().items()}
    gradients = {name: each.grad.clone() for name, each in model.named_parameters()}
    pipeline = split(model, batch_of(), 4, loss_fn=mse)
    for name, each in pipeline.state_dict().items():
        assert torch.equal(each, state[name]), name
    for name, each in pipeline.named_parameters():
        assert torch.equal(each.grad, gradients[name]), name


@on_ranks(2)
def test_a_plain_state_dict_fills_a_meta_model():
    with tempfile.TemporaryDirectory() as folder, torch.device("meta"):
        empty = nn.Sequential(*(Block() for _ in range(6))).double()
        with torch.device("cpu"):
            torch.save(chain().state_dict(), path := Path(folder, "model.pt"))
            pair = exact_pair(empty, checkpoint=path)
    pair.unsplit = chain()
    pair.step(batch_of())


class Slow(Block):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def forward(self, x):
        time.sleep(self.seconds)
        return super().forward(x)


@on_ranks(2)
def test_a_slow_layer_gets_a_rank_to_itself():
    model = chain(*(Block() for _ in range(5)), Slow(0.2))
    choice = split(model, batch_of(), 4, loss_fn=mse, schedule="gpipe").choice
    assert choice.costs["forward"][1] >= 0.2
    assert choice.cut[0] >= 4 and choice.seconds >= 0.8


@on_ranks(2)
def test_the_memory_limit_binds_the_choice_and_the_batches():
    def choose(limit):
        return split(chain(), batch_of(rows=4096), 8, memory_limit=limit, loss_fn=mse)

    def peak_of(pipeline):
        return max(pipeline.choice.schedule.simulate().peak_memory)

    with pytest.raises(schedc.Error, match=r"no cut fits in 1 KiB: the best needs") as refusal:
        choose("1KiB")
    number, unit = str(refusal.value).split("needs ")[1].split()[:2]
    least = float(number) * {"KiB": 2**10, "MiB": 2**20}[unit]
    tight = choose(1.02 * least)
    assert peak_of(tight) <= 1.02 * least < peak_of(choose(None))
    tight.step(**batch_of(rows=4000))
    with pytest.raises(schedc.Error, match=r"is \[513, 8\], but .* proved for \[512, 8\]"):
        tight.step(**batch_of(rows=4097))


@on_ranks(2)
def test_a_saved_choice_skips_the_measuring():
    with tempfile.TemporaryDirectory() as folder:  # Only the first rank's is used.
        first = split(chain(), batch_of(), 4, loss_fn=mse)
        first.save_choice(path := Path(folder, "choice.json"))
        with mock.patch("schedc.pipelining.splitting.choosing.measure_pieces", side_effect=OSError):
            pair = exact_pair(chain(), choice=path)
        assert pair.pipeline.choice == first.choice
        pair.step(batch_of())
        with pytest.raises(ValueError, match="chosen for 4 microbatches, but there are 2"):
            split(chain(), batch_of(), 2, loss_fn=mse, choice=path)
        with pytest.raises(ValueError, match="chosen for 6 layers, but there are 2"):
            split(chain(Block(), Block()), batch_of(), 4, loss_fn=mse, choice=path)
        with pytest.raises(schedc.Error) as refusal:
            split(chain(), batch_of(), 4, memory_limit=100, loss_fn=mse, choice=path)
        assert refusal.value.code == "memory"


VERSION_1 = {
    "format": "schedc-choice",
    "version": 1,
    "cut": [2, 4],
    "seconds": 6,
    "parameters": 1776,
    "shapes": {"input": [8, 8]},
    "costs": {"forward": [1, 2]},
    "order": [["0F0", "0B0"], ["1F0", "1I0", "1W0"]],
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_of_a_choice_opens(tmp_path, encoding):
    (path := tmp_path / "choice.json").write_text(json.dumps(VERSION_1), encoding)
    assert Choice.read(path).schedule.simulate().makespan == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "program"}, "not a file that save_choice"),
        ({"version": 3}, "cannot read version 3"),
        ({"cut": [2, "4"]}, "'cut' is missing or has the wrong type"),
        ({"cut": [6]}, "its cut has 1 stages, but its order has 2"),
        ({"seconds": float("nan")}, "'seconds' cannot be nan"),
        ({"cuts": []}, "unknown key 'cuts'"),
        ({"order": [["0B0", "0F0"], ["1F0", "1B0"]]}, "in its order or costs"),
    ],
)
def test_a_damaged_choice_is_refused(tmp_path, change, message):
    (path := tmp_path / "choice.json").write_text(json.dumps(VERSION_1 | change))
    with pytest.raises(schedc.Error, match=f"choice.json: .*{message}"):
        Choice.read(path)


def test_progress_shows_on_a_terminal_only(capsys):
    split(chain(), batch_of(), 4, loss_fn=mse)
    printed = capsys.readouterr()
    assert printed.out.startswith("schedc: 6 layers, cut [6] on ranks [0]\n")
    assert "a step should take" in printed.out and not printed.err
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stream, mock.patch.object(sys, "stderr", stream):
        split(chain(), batch_of(), 4, loss_fn=mse)
        assert b"schedc: measuring" in os.read(screen, 4096)
    os.close(screen)


class Leaky(Block):
    def forward(self, x):
        self.size = x.square().mean(1, keepdim=True) * self.up.bias[0]
        return super().forward(x)


def reading_inside(net, x):
    for block in net.blocks:
        x = block(x)
    return x + net.blocks[0].size


def sharing_noise(net, x):
    noise = torch.rand_like(x)
    for block in net.blocks:
        x = block(x + noise)
    return x + noise


def counting(net, x):
    net.calls += 1
    return in_place(net, x)


def reentering(net, x):
    return torch.utils.checkpoint.checkpoint(net.blocks[0], x * net.gain, use_reentrant=True)


@pytest.mark.parametrize(
    ("glue", "message"),
    [
        (reading_inside, "depends on a tensor that blocks.0 makes but does not return"),
        (sharing_noise, "depend on the same random numbers"),
        (counting, "changes the buffer calls"),
        (reentering, "use_reentrant=False"),
        (None, "its forward calls none of its layers"),
    ],
)
@on_ranks(2)
def test_a_model_that_cannot_be_cut_is_told_why(glue, message):
    model = Net(glue or (lambda net, x: net.head(x)))
    model.blocks[0] = Leaky().to(DEVICE, torch.double)
    with pytest.raises(schedc.Error, match=f"cannot cut this model: .*{message}"):
        split(model, batch_of(), 4, loss_fn=mse, reduction="mean")


@on_ranks(2)
def test_a_batch_that_takes_another_path_raises():
    def skipping(net, x):
        for block in net.blocks[: 4 if len(x) < 3 else 3]:
            x = block(x)
        return x

    pipeline = split(Net(skipping), batch_of(rows=4), 4, dist.new_group(), loss_fn=mse, cut=[2, 2])
    with pytest.raises(RuntimeError, match=r"another path .* does not call blocks\.3"):
        pipeline.step(**batch_of(rows=12))
        pipeline.schedule.synchronize()


@on_ranks(2)
def test_wrong_arguments_are_refused():
    for options, message in [
        ({"n_microbatches": 9}, "cannot divide a batch of 8 rows into 9"),
        ({"cut": [2, 2]}, "must share out the model's 6 layers"),
        ({"cut": [2, 2, 2]}, "cannot give 2 ranks equally many stages"),
        ({"cut": [3, 3], "schedule": "zbv"}, "zbv|stages"),
        ({"schedule": "zbw"}, "zbw"),
        ({"layers": "blocks"}, "names nothing"),
        ({"loss_fn": None, "batch": {"input": data(8)[0]}}, "gives no loss"),
        ({"loss_fn": lambda x, y: torch.dist(x, y)}, "cannot tell whether"),
        ({"model": nn.Linear(WIDTH, WIDTH)}, "has no ModuleList or Sequential"),
        ({"model": chain(*[Block() for _ in range(2 + dist.get_rank())])}, "models differ"),
    ]:
        usual = {"model": chain(), "batch": batch_of(), "n_microbatches": 4, "loss_fn": mse}
        with pytest.raises((ValueError, schedc.Error), match=message):
            split(**usual | options)
