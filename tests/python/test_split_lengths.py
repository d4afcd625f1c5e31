"""`split` trims padding only where nothing depends on it, and recomputes only to fit."""

import contextlib
import gc
import io
import itertools
import json
import random
import tempfile
import weakref
from pathlib import Path
from unittest import mock

import pytest
import schedc
import torch
import torch.distributed as dist
from decoders import VOCABULARY, decoder, tokens
from nets import batch_of, chain
from pairs import Pair
from rank_pool import DEVICE, on_ranks
from schedc.pipelining import split
from schedc.pipelining.native import peak_memory_of
from schedc.pipelining.splitting.batch import Batch
from schedc.pipelining.splitting.choice import Choice
from schedc.pipelining.splitting.grouping import TimeCurve, group_by_cost
from schedc.pipelining.splitting.links import measure_host_bandwidth
from schedc.pipelining.splitting.orders import verbs_in
from schedc.pipelining.splitting.padding import Padding
from schedc.pipelining.splitting.team import Team
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.nn import functional
from twins import WIDTH, Block, mse

V = {"cut": [1, 1, 1, 1]}
FIXED = {"cut": [2, 2], "schedule": "1f1b"}


def padded(lengths, width=None, seed=0):
    batch = tokens(len(lengths), width or max(lengths), seed)
    mask = torch.arange(batch["labels"].shape[1]) < torch.tensor(lengths)[:, None]
    mask = mask.to(DEVICE)
    return batch | {"attention_mask": mask.long(), "labels": batch["input_ids"].where(mask, -100)}


def shapes_in_step(pair, batch, own_rows=...):
    """The rows and the length of each microbatch, as this rank's layers have seen them."""
    layers = pair.model.blocks if hasattr(pair.model, "blocks") else pair.model.model.layers
    shapes = set()

    def note(_layer, inputs):
        if torch.is_grad_enabled():  # A check of the padding has no gradients.
            shapes.add(tuple(inputs[0].shape[:2]))

    with contextlib.ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(note))
        pair.step(batch, own_rows)
    return shapes


@on_ranks(2)
def test_rows_are_grouped_by_length_and_each_step_is_tuned():
    pair = Pair(decoder(), padded([64] * 8), **V)
    shapes = shapes_in_step(pair, padded([9, 60, 8, 30, 9, 29, 8, 64]))
    assert shapes == {(1, 64), (1, 60), (2, 30), (4, 9)}
    first = pair.pipeline.schedule.last_tuned_step().simulate().peak_memory
    assert shapes_in_step(pair, padded([10, 20, 3, 50])) == {(1, 10), (1, 20), (1, 7), (1, 50)}
    assert pair.pipeline.schedule.last_tuned_step().simulate().peak_memory != first
    assert shapes_in_step(pair, padded([12, 40])) == {(1, 12), (1, 40)}
    pair.step(padded([9, 60, 8, 30, 9]) | {"num_items_in_batch": torch.tensor(77)})


@on_ranks(2)
def test_labels_alone_show_the_padding_of_a_model_that_starts_in_eval_mode():
    def without_mask(lengths):
        batch = padded(lengths)
        batch["labels"][:, :8] = -100  # A prompt.
        return {name: batch[name] for name in ("input_ids", "labels")}

    pair = Pair(decoder().eval(), without_mask([32, 20, 12, 10]), **FIXED)
    for mode in (False, True):
        pair.pipeline.train(mode)
        assert (1, 11) in shapes_in_step(pair, without_mask([11, 30, 14, 19]))


@on_ranks(2)
def test_dropout_does_not_keep_the_padding():
    model = decoder(attention_dropout=0.5)
    pair = Pair(model, padded([32] * 4), tolerance=float("inf"), **FIXED)
    assert (1, 11) in shapes_in_step(pair, padded([11, 30, 14, 19]))


@on_ranks(2)
def test_a_wider_batch_is_trimmed_once_it_has_been_checked():
    pair = Pair(decoder(), padded([16] * 4), **FIXED)
    batch = padded([11, 30, 14, 19])
    assert shapes_in_step(pair, batch) == {(1, 30)}
    assert (1, 11) in shapes_in_step(pair, batch)


@on_ranks(2)
def test_positions_that_change_with_the_width_keep_the_padding_of_wide_batches():
    model = decoder(dtype=torch.bfloat16)

    def stretch(_module, args, kwargs):
        positions = kwargs["position_ids"]
        return args, {"position_ids": positions / (1.02 if positions.shape[1] > 20 else 1)}

    model.model.rotary_emb.register_forward_pre_hook(stretch, with_kwargs=True)
    pair = Pair(model, padded([16] * 4), tolerance=5e-2, **FIXED)
    for _ in range(2):
        assert shapes_in_step(pair, padded([11, 30, 14, 19])) == {(1, 30)}
    assert (1, 11) in shapes_in_step(pair, padded([11, 16, 14, 9]))


class Tagger(nn.Module):
    """Each position stands alone, unless `finish`, which makes the loss, joins them."""

    def __init__(self, finish, dtype):
        super().__init__()
        torch.manual_seed(0)
        self.finish = finish
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(4))
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.to(DEVICE, dtype)

    def forward(self, input_ids, attention_mask, labels):
        x = self.embedding(input_ids)
        for block in self.blocks:
            x = block(x)
        return {"loss": self.finish(self.head(x).float(), attention_mask, labels)}


def entropy(logits, _mask, labels, **options):
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), **options)


def small_term_over_all_positions(logits, mask, labels):
    return entropy(logits, mask, labels) + 1e-6 * logits.square().sum((1, 2)).mean()


def small_mean_that_counts_padding(logits, mask, labels):
    return entropy(logits, mask, labels) + 1e-6 * (logits[..., 0] * mask).mean()


def mean_of_each_microbatch_unseen(logits, mask, labels):
    return entropy(logits, mask, labels, reduction="sum") * mask.sum().reciprocal()


def pooled_at_the_end(logits, mask, labels):
    return entropy(logits + logits[:, -1:], mask, labels)


def in_blocks_of_four(logits, mask, labels):
    return entropy(logits.unflatten(1, (-1, 4)).flatten(1, 2), mask, labels)


@pytest.mark.parametrize(
    ("finish", "dtype", "verdict"),
    [
        (entropy, torch.bfloat16, "is trimmed"),
        (small_term_over_all_positions, torch.bfloat16, "kept, since gradients pass through it"),
        (small_mean_that_counts_padding, torch.bfloat16, "takes a mean that counts it"),
        (mean_of_each_microbatch_unseen, torch.double, "or on how the rows are grouped"),
        (pooled_at_the_end, torch.double, "kept, since the loss depends on it"),
        (in_blocks_of_four, torch.double, "kept, since the model fails on a short row: unflatten"),
    ],
)
@on_ranks(2)
def test_padding_that_matters_is_kept(finish, dtype, verdict):
    # A mean that `split` cannot see is weighed by rows, which is exact for rows of equal length.
    batch = padded([12] * 4 if finish is mean_of_each_microbatch_unseen else [9, 24, 12, 17], 24)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        tolerance = 5e-2 if dtype == torch.bfloat16 else 1e-5
        pair = Pair(Tagger(finish, dtype), batch, tolerance=tolerance, **FIXED)
    assert dist.get_rank() > 0 or verdict in printed.getvalue(), printed.getvalue()
    assert (shapes_in_step(pair, batch) == {(1, 24)}) == (finish is not entropy)


def test_only_plain_padding_at_the_end_of_a_row_counts():
    def lengths_of(**changes):
        padding = Padding.of(Batch(padded([4, 6, 3], 8) | changes))
        return padding and padding.lengths

    batch = padded([4, 6, 3], 8)
    mask, ids = batch["attention_mask"], batch["input_ids"]
    assert lengths_of() == lengths_of(position_ids=ids[:1], weights=torch.ones(3)) == [4, 6, 3]
    assert lengths_of(labels=torch.tensor([0, 1, 0])) == [4, 6, 3]
    assert lengths_of(labels=ids) == lengths_of(attention_mask=mask.flip(1)) == [8, 8, 8]
    assert lengths_of(attention_mask=mask * torch.tensor([[1], [2], [0]]).to(mask)) == [4, 8, 8]
    assert lengths_of(pixel_values=torch.ones(3, 8, 2)) is None
    assert lengths_of(labels=batch["labels"][:, :5]) is None
    assert lengths_of(attention_mask=torch.ones(3, 8, 8)) is None


def test_groups_cover_the_rows_and_are_near_the_best():
    generator, curve = random.Random(0), TimeCurve(20, 1, 0.01)

    def seconds_of(groups):
        costs = [curve.at(len(group), max(group)) for group in groups]
        return sum(costs) + 3 * max(costs)

    for _ in range(50):
        lengths = [generator.randint(1, 200) for _ in range(generator.randint(3, 9))]
        parts = group_by_cost(lengths, 3, curve, ranks=4, most_tokens=600)
        assert sorted(row for part in parts for row in part.rows) == list(range(len(lengths)))
        groups = [[lengths[row] for row in part.rows] for part in parts]
        assert [part.length for part in parts] == list(map(max, groups))
        ordered = sorted(lengths)
        allowed = [
            cut
            for one, two in itertools.combinations(range(1, len(lengths)), 2)
            for cut in [[ordered[:one], ordered[one:two], ordered[two:]]]
            if all(len(group) * max(group) <= 600 for group in cut)
        ]
        assert sorted(map(sorted, groups)) in map(sorted, allowed)
        assert seconds_of(groups) <= 1.05 * min(map(seconds_of, allowed))
    assert group_by_cost([5, 5, 5], 2, curve, ranks=2, most_tokens=9) is None
    assert TimeCurve.of({"stages": [{"forward": [1, 0, 0]}]}) == TimeCurve.of({})


@pytest.mark.parametrize("data_parallel", ["ddp", "fsdp"])
@on_ranks(4)
def test_replicas_stay_in_step_whatever_each_can_trim(data_parallel):
    mesh = init_device_mesh(DEVICE, (2, 2), mesh_dim_names=("dp", "pp"))
    is_first = mesh.get_local_rank("dp") == 0
    own = slice(0, 5) if is_first else slice(5, 9)
    options = {"group": mesh, "data_parallel": data_parallel, "memory_limit": "1GiB", **V}
    pair = Pair(decoder(), padded([32] * 8), **options)
    shapes = shapes_in_step(pair, padded([9, 30, 9, 12, 21, 32, 32, 32, 32]), own)
    assert shapes == ({(2, 9), (1, 30), (1, 12), (1, 21)} if is_first else {(1, 32)})
    with pytest.raises(schedc.Error, match="proved for" if is_first else "another replica's"):
        pair.pipeline.step(**padded([32] * (12 if is_first else 4)))
    pair.step(padded([9, 30, 9, 12, 21, 8, 32, 15, 10]), own)


@on_ranks(2)
def test_a_saved_choice_repeats_tuned_steps_to_the_bit():
    example, batch = padded([32] * 4), padded([11, 30, 14, 19, 8, 25])
    with tempfile.TemporaryDirectory() as folder:
        first = split(decoder(), example, 4, **V)
        first.save_choice(path := Path(folder, "choice.json"))
        again = split(decoder(), example, 4, choice=path)
    assert again.choice == first.choice and first.choice.cost_model
    assert first.step(**batch) == again.step(**batch)
    assert first.schedule.last_tuned_step().compile() == again.schedule.last_tuned_step().compile()
    for one, other in zip(first.parameters(), again.parameters(), strict=True):
        assert torch.equal(one.grad, other.grad)


def deep_decoder():
    return decoder(dtype=torch.float, intermediate_size=256, num_hidden_layers=8)


def need_of(example, **options):
    with pytest.raises(schedc.Error, match="no cut fits") as refusal:
        split(deep_decoder(), example, 4, memory_limit=1, **options)
    number, unit = str(refusal.value).split("needs ")[1].split()[:2]
    return float(number) * {"KiB": 2**10, "MiB": 2**20}[unit]


def assert_trains_within(pair, example, limit):
    for batch in (example, padded([64, 9, 30, 12, 50, 8, 20, 33])):
        pair.step(batch)
    pair.pipeline.zero_grad()
    peak = peak_memory_of(pair.pipeline.device, lambda: pair.pipeline.step(**example))
    assert peak + sum(each.nbytes for each in pair.pipeline.parameters()) <= limit


@on_ranks(2)
def test_it_recomputes_only_as_much_as_the_limit_demands():
    example = padded([64] * 8)
    common = {"optimizer_states": 0, "cut": [2, 2, 2, 2]}
    if DEVICE != "cpu":
        common["host_memory_limit"] = 0
    least, plain = need_of(example, **common), need_of(example, recompute=False, **common)
    assert least < 0.9 * plain
    tight = Pair(deep_decoder(), example, tolerance=1e-4, memory_limit=1.02 * least, **common)
    verbs = verbs_in(tight.pipeline.choice.order)
    assert verbs["R"] and not verbs["O"]
    assert_trains_within(tight, example, 1.02 * least)

    tight.pipeline.step(**padded([8] * 4, 64))
    assert "R" not in tight.pipeline.schedule.last_tuned_step().compile("rows").replace("RE", "")
    roomy = split(deep_decoder(), example, 4, memory_limit=10 * plain, **common)
    assert verbs_in(roomy.choice.order).keys() <= set("FBIW")


@pytest.mark.skipif(DEVICE == "cpu", reason="only a GPU offloads")
@on_ranks(2)
def test_it_offloads_to_fit_if_it_may_not_recompute():
    example = padded([64] * 8)
    common = {"optimizer_states": 0, "cut": [2, 2, 2, 2], "recompute": False}
    least, plain = need_of(example, **common), need_of(example, host_memory_limit=0, **common)
    assert least < 0.9 * plain
    tight = Pair(deep_decoder(), example, tolerance=1e-4, memory_limit=1.02 * least, **common)
    verbs = verbs_in(tight.pipeline.choice.order)
    assert verbs["O"] and not verbs["R"]
    assert_trains_within(tight, example, 1.02 * least)


def test_no_logits_wait_for_the_garbage_collector():
    model, batch, logits = decoder(), padded([11, 30, 14, 19]), []
    pipeline = split(model, batch, 2)
    model.lm_head.register_forward_hook(lambda _, _x, output: logits.append(weakref.ref(output)))
    gc.disable()
    try:
        pipeline.step(**batch)
        assert [reference() for reference in logits] == [None, None]
    finally:
        gc.enable()


def test_a_limit_allows_for_a_mask_that_the_example_does_not_need():
    def activation_with(lengths):
        model = decoder(dtype=torch.float)
        pipeline = split(model, padded(lengths, 64), 1, memory_limit="1GiB", cut=[4], trim=False)
        return pipeline.choice.costs["activation"]

    assert activation_with([64, 64]) == activation_with([64, 30])


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU may offload")
def test_a_choice_that_offloads_is_refused_on_the_cpu(tmp_path):
    usual = split(chain(), batch_of(), 1, loss_fn=mse).choice
    usual.write(path := tmp_path / "choice.json")
    assert json.loads(path.read_text())["version"] == 1
    Choice(**vars(usual) | {"order": [["0F0", "0O0", "0D0", "0L0", "0B0"]]}).write(path)
    assert json.loads(path.read_text())["version"] == 2
    with pytest.raises(ValueError, match="offloads, which saves no memory on the CPU"):
        split(chain(), batch_of(), 1, loss_fn=mse, choice=path)


def test_the_host_bandwidth_is_the_bytes_of_both_ways_over_their_time():
    with mock.patch("time.perf_counter", side_effect=itertools.count(step=0.5)):
        assert measure_host_bandwidth(Team(None, chain(), DEVICE)) == 2 * 2**26 / 0.5
