"""A split model's way from a checkpoint, over replicas, and back into files."""

import contextlib
import copy
import ctypes
import tempfile
from pathlib import Path
from unittest import mock

import peft
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from decoders import FAMILIES, decoder, tokens
from pairs import Pair, rows_of, whole
from rank_pool import DEVICE, on_ranks, results_on_ranks
from schedc.pipelining import split
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from transformers import AutoModelForCausalLM

V = {"cut": [0, 2, 2, 0], "schedule": "zbv"}
LINE = {"cut": [1, 3], "schedule": "1f1b"}


@contextlib.contextmanager
def shared_folder():
    with tempfile.TemporaryDirectory() as own:
        names = [own]
        dist.broadcast_object_list(names, 0)
        yield Path(names[0])
        dist.barrier()


def save_on_first(model, folder, **options):
    if dist.get_rank() == 0:
        model.save_pretrained(folder, **options)
    dist.barrier()


def assert_same_weights(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=1e-6, rtol=0)


def descend(*models):
    for each in models:
        torch.optim.SGD(each.parameters(), lr=0.1).step()
        each.zero_grad()


@pytest.mark.parametrize("family", FAMILIES)
@on_ranks(2)
def test_a_meta_model_is_loaded_trained_and_saved(family):
    with shared_folder() as folder:
        original = decoder(family)
        save_on_first(original, folder, max_shard_size="50kB")
        pair = Pair(decoder(family, device="meta"), tokens(), checkpoint=folder)
        pair.unsplit = original
        pair.step(tokens())
        descend(pair.pipeline, original)
        pair.pipeline.save_pretrained(folder)
        loaded, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        assert not any(report.values())
        assert_same_weights(loaded.to(DEVICE), original)
        assert len(list(folder.glob("*.safetensors"))) == 2
        assert not list(folder.glob(".*"))


def saving_only_if(model, condition):
    save = model.save_pretrained
    model.save_pretrained = lambda *args, **options: condition() and save(*args, **options)
    return model


@on_ranks(2)
def test_all_ranks_save_though_transformers_would_let_only_the_first():
    model = decoder()
    saving_only_if(model, lambda: model.should_save_on_this_rank(True))
    first_only = mock.patch.object(
        type(model), "should_save_on_this_rank", lambda *_: dist.get_rank() == 0, create=True
    )
    with shared_folder() as folder, first_only:
        split(model, tokens(), 4, **LINE).save_pretrained(folder)
        assert_same_weights(AutoModelForCausalLM.from_pretrained(folder).to(DEVICE), decoder())
        assert model.should_save_on_this_rank(True) == (dist.get_rank() == 0)


@on_ranks(2)
def test_a_rank_that_writes_nothing_fails_the_save_and_spares_the_last_one():
    with shared_folder() as folder:
        save_on_first(decoder(), folder)
        model = saving_only_if(decoder(), lambda: dist.get_rank() == 0)
        with pytest.raises(RuntimeError, match="wrote no safetensors for the rank that has model"):
            split(model, tokens(), 4, **LINE).save_pretrained(folder)
        assert_same_weights(AutoModelForCausalLM.from_pretrained(folder).to(DEVICE), decoder())


@on_ranks(2)
def test_a_meta_model_ends_as_from_pretrained_would_load_it():
    with shared_folder() as folder:
        original = decoder("deepseek_v3", torch.bfloat16)
        original.generation_config.eos_token_id = [2, 3]
        for layer in original.model.layers[1:]:
            layer.mlp.gate.e_score_correction_bias = torch.rand(4, device=DEVICE)
        save_on_first(original, folder / "before")
        empty = decoder("deepseek_v3", torch.bfloat16, "meta")
        split(empty, tokens(), 4, checkpoint=folder / "before").save_pretrained(folder / "after")
        loaded = AutoModelForCausalLM.from_pretrained(folder / "after")
        assert_same_weights(loaded.to(DEVICE), original)
        assert loaded.generation_config.eos_token_id == [2, 3]


@on_ranks(2)
def test_lora_starts_on_a_meta_model_and_is_saved_as_an_adapter():
    with shared_folder() as folder:
        save_on_first(decoder("qwen3"), folder)
        config = peft.LoraConfig(task_type="CAUSAL_LM", modules_to_save=["lm_head"])
        model = peft.get_peft_model(decoder("qwen3", device="meta"), config)
        pipeline = split(model, tokens(), 4, checkpoint=folder, **LINE)
        before = pipeline.step(**tokens())
        torch.testing.assert_close(before, decoder("qwen3")(**tokens()).loss)
        assert all(e.grad.any() for name, e in pipeline.named_parameters() if "lora_B" in name)
        descend(pipeline)
        pipeline.save_pretrained(folder / "adapter")
        loaded = peft.PeftModel.from_pretrained(decoder("qwen3"), folder / "adapter")
        torch.testing.assert_close(loaded(**tokens()).loss, pipeline.evaluate(**tokens()))
        assert loaded(**tokens()).loss < before


@on_ranks(2)
def test_a_wrong_checkpoint_is_refused_on_all_ranks():
    with shared_folder() as folder:
        save_on_first(decoder(num_hidden_layers=3), folder / "short")
        save_on_first(decoder(intermediate_size=8), folder / "narrow")
        for place, message in [
            (None, "on the meta device: pass the model's `checkpoint`"),
            (folder / "absent", "does not exist"),
            (folder, "has no model.safetensors"),
            (folder / "short", "has no model.layers.3"),
            (folder / "narrow", r"is \[.*8.*\] in .*narrow, but \[.*48.*\] in the model"),
        ]:
            with pytest.raises((ValueError, FileNotFoundError), match=message):
                split(decoder(device="meta"), tokens(), 4, checkpoint=place, **LINE)


def resident_bytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(each for each in lines if each.startswith(field)).split()[1])


LARGE = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 24}


def growth_of_splitting(folder, autocasts):
    split(decoder(), tokens(), 1)  # Imports all that is needed.
    libc = ctypes.CDLL(None)
    libc.mallopt(-3, 65536)  # M_MMAP_THRESHOLD: a freed tensor then leaves the process.
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_bytes("VmRSS")
    model = decoder(dtype=torch.float, device="meta", **LARGE)
    with torch.autocast("cpu", enabled=autocasts):
        pipeline = split(model, tokens(rows=2, length=6), 2, checkpoint=folder, cut=[6] * 4)
    return resident_bytes("VmHWM") - before, sum(each.nbytes for each in pipeline.parameters())


@pytest.mark.skipif(DEVICE != "cpu", reason="it counts the host's memory")
@pytest.mark.parametrize("autocasts", [False, True])
def test_no_rank_ever_holds_the_whole_model(tmp_path, autocasts):
    model = decoder(dtype=torch.float, **LARGE)
    model.save_pretrained(tmp_path)
    total = sum(each.nbytes for each in model.parameters())
    for peak, kept in results_on_ranks(
        4, growth_of_splitting, folder=tmp_path, autocasts=autocasts
    ):
        # `split` runs a few steps, so there are gradients too, and autocast's copies of both.
        trained = (3 if autocasts else 2) * kept
        assert 0.9 * kept < peak < trained + 0.2 * total < total


@pytest.mark.parametrize("data_parallel", ["ddp", "fsdp"])
@pytest.mark.parametrize("options", [{}, V, LINE], ids=["chosen", "v", "line"])
@on_ranks(4)
def test_replicas_get_the_gradients_of_their_joined_batches(data_parallel, options):
    mesh = init_device_mesh(DEVICE, (2, 2), mesh_dim_names=("dp", "pp"))
    own = slice(0, 5) if mesh.get_local_rank("dp") == 0 else slice(5, 9)
    pair = Pair(decoder(), tokens(), group=mesh, data_parallel=data_parallel, **options)
    pair.step(tokens(rows=9), own)
    pair.step(tokens(rows=9, seed=1), own)
    sharded = [isinstance(each, DTensor) for each in pair.pipeline.parameters()]
    if options:  # A chosen cut may leave a rank only the tied embedding, which stays whole.
        assert any(sharded) == (data_parallel == "fsdp")
    expected = torch.nn.utils.clip_grad_norm_(pair.unsplit.parameters(), 0.1)
    pair.assert_equal(pair.pipeline.clip_grad_norm_(0.1), expected)

    descend(pair.pipeline, pair.unsplit)
    pair.pipeline.eval()
    pair.assert_equal(pair.pipeline.evaluate(**tokens()), pair.unsplit(**tokens()).loss)
    with shared_folder() as folder:
        pair.pipeline.save_pretrained(folder)
        assert_same_weights(AutoModelForCausalLM.from_pretrained(folder).to(DEVICE), pair.unsplit)


@pytest.mark.parametrize("has_count", [False, True])
@on_ranks(4)
def test_one_replica_may_have_fewer_rows_than_microbatches(has_count):
    mesh = init_device_mesh(DEVICE, (2, 2), mesh_dim_names=("dp", "pp"))
    pair, joined = Pair(decoder(), tokens(), group=mesh, **LINE), tokens(rows=7)
    own = rows_of(joined, slice(0, 4) if mesh.get_local_rank("dp") == 0 else slice(4, 7))
    if has_count:
        own["num_items_in_batch"] = (own["labels"][:, 1:] != -100).sum()
    pair.assert_equal(pair.pipeline.step(**own), expected := pair.unsplit(**joined).loss)
    expected.backward()
    pair.assert_equal_gradients()


def train_a_step(model, optimizer, seed):
    batch = tokens(seed=seed)
    model.step(**batch) if hasattr(model, "step") else model(**batch).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def resume_and_train(folder, seed, mesh_shape, options):
    mesh = init_device_mesh(DEVICE, mesh_shape, mesh_dim_names=("pp", "dp"))
    pipeline = split(decoder(), tokens(), 4, mesh, **options)
    optimizer = torch.optim.AdamW(pipeline.parameters(), eps=1e-3)
    flat = StateDictOptions(flatten_optimizer_state_dict=True)

    def state():
        weights, moments = get_state_dict(pipeline, optimizer, options=flat)
        return {"model_state_dict": weights, "optim_state_dict": moments}

    if seed:
        dcp.load(loaded := state(), checkpoint_id=folder / str(seed - 1))
        set_state_dict(pipeline, optimizer, **loaded, options=flat)
    train_a_step(pipeline, optimizer, seed)
    dcp.save(state(), checkpoint_id=folder / str(seed))
    return {name: whole(each).tolist() for name, each in pipeline.state_dict().items()}


def test_a_distributed_checkpoint_resumes_under_another_cut_and_number_of_ranks(tmp_path):
    unsplit = decoder()
    optimizer = torch.optim.AdamW(unsplit.parameters(), eps=1e-3)
    layouts = [((2, 1), LINE), ((4, 1), {}), ((2, 2), V | {"data_parallel": "fsdp"}), ((2, 1), V)]
    for seed, (shape, options) in enumerate(layouts):
        train_a_step(unsplit, optimizer, seed)
        arguments = {"folder": tmp_path, "seed": seed, "mesh_shape": shape, "options": options}
        expected = copy.deepcopy(unsplit.state_dict())
        for share in results_on_ranks(shape[0] * shape[1], resume_and_train, **arguments):
            for name, values in share.items():
                actual = expected[name].new_tensor(values)
                torch.testing.assert_close(actual, expected[name], atol=1e-7, rtol=0)
