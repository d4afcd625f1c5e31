"""`split` gives unchanged Hugging Face models the loss and the gradients that they had."""

import peft
import pytest
import torch
import torch.distributed as dist
from decoders import FAMILIES, decoder, tokens
from pairs import Pair, rows_of
from rank_pool import DEVICE, on_ranks
from schedc.pipelining import split
from schedc.pipelining.native import peak_memory_of

V = {"cut": [0, 2, 2, 0], "schedule": "zbv"}
LINE = {"cut": [1, 3], "schedule": "zb-h1"}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("options", [{}, V], ids=["chosen", "v"])
@on_ranks(2)
def test_a_family_trains_as_it_does_unsplit(family, options):
    pair = Pair(decoder(family), tokens(), **options)
    pair.step(tokens())
    pair.step(tokens(rows=7, length=9, seed=1, left=True))

    names = [None, None]
    dist.all_gather_object(names, (list(pair.pipeline.state_dict()), pair.pipeline.choice))
    assert {*names[0][0], *names[1][0]} == pair.unsplit.state_dict().keys()
    assert names[0][1] == names[1][1]


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
@on_ranks(2)
def test_a_router_loss_is_taken_for_each_microbatch_over_all_layers(family):
    batch = tokens()
    pair = Pair(decoder(family, output_router_logits=True, router_aux_loss_coef=0.5), batch, **V)
    balance = [pair.unsplit(**rows_of(batch, [row])).aux_loss for row in range(4)]
    expected = pair.unsplit(**batch, output_router_logits=False).loss + 0.5 * sum(balance) / 4
    expected.backward()
    pair.assert_equal(pair.pipeline.step(**batch), expected)
    pair.assert_equal_gradients()


@on_ranks(2)
def test_a_microbatch_may_have_no_targets():
    batch = tokens()
    batch["labels"][0] = -100
    Pair(decoder(), batch, **LINE).step(batch)


@on_ranks(2)
def test_the_caller_may_give_the_count_of_tokens():
    batch = tokens() | {"num_items_in_batch": torch.tensor(77)}
    Pair(decoder(), batch, **LINE).step(batch)


@on_ranks(2)
def test_batches_may_be_short_or_have_other_keys():
    pair = Pair(decoder(), tokens(), **V)
    pair.step(tokens(rows=3))
    pair.step({name: tokens()["input_ids"] for name in ("input_ids", "labels")})
    pair.step(tokens(rows=1))
    pair.step(tokens())


@pytest.mark.parametrize("checkpoints", [False, True])
@on_ranks(2)
def test_lora(checkpoints):
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    model = peft.get_peft_model(decoder(), config)
    if checkpoints:
        model.gradient_checkpointing_enable()
    Pair(model, tokens(), **V).step(tokens())


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("options", [{}, V], ids=["chosen", "v"])
@on_ranks(2)
def test_gradient_checkpointing(reentrant, options):
    model = decoder()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    Pair(model, tokens(), **options).step(tokens())


@on_ranks(2)
def test_layers_may_be_frozen_and_thawed():
    model = decoder("qwen3")
    for each in (model.model.embed_tokens, model.model.layers[:2]):
        each.requires_grad_(False)
    pair = Pair(model, tokens(), **LINE)
    pair.step(tokens())
    for each in (model, pair.unsplit):
        each.requires_grad_(True)
    with pytest.raises(RuntimeError, match=r"call refresh\(\)"):
        pair.pipeline.step(**tokens())
    pair.pipeline.refresh()
    pair.step(tokens())


@on_ranks(2)
def test_bfloat16():
    Pair(decoder(dtype=torch.bfloat16), tokens(), tolerance=3e-2).step(tokens())


@on_ranks(2)
def test_autocast():
    model, batch = decoder(dtype=torch.float), tokens()
    with torch.autocast(model.device.type, torch.bfloat16):
        Pair(model, batch, tolerance=3e-2, **V).step(batch)


@pytest.mark.parametrize("autocasts", [False, True])
@pytest.mark.parametrize("trained", ["", "norm"], ids=["all", "norms"])
@on_ranks(2)
def test_a_step_stays_within_the_proved_memory(autocasts, trained):
    model, batch = decoder(dtype=torch.float, hidden_size=128, intermediate_size=512), tokens(8, 32)
    for name, weight in model.named_parameters():
        weight.requires_grad_(trained in name)
    autocast = torch.autocast(DEVICE, torch.bfloat16, enabled=autocasts)
    pipeline = autocast(split)(model, batch, 4, optimizer_states=0, **V)
    peak = peak_memory_of(pipeline.device, lambda: autocast(pipeline.step)(**batch))
    used = peak + sum(each.nbytes for each in pipeline.parameters())
    proved = pipeline.choice.schedule.simulate().peak_memory[dist.get_rank()]
    # The proof counts a buffer for each message in flight, and measured times decide how many.
    assert proved / 3 < used <= proved, (used, proved)


@on_ranks(2)
def test_clipping_counts_a_tied_weight_once():
    pair = Pair(decoder(), tokens(), **LINE)
    pair.step(tokens())
    expected = torch.nn.utils.clip_grad_norm_(pair.unsplit.parameters(), 0.1)
    assert expected > 0.1
    pair.assert_equal(pair.pipeline.clip_grad_norm_(0.1), expected)
    pair.assert_equal_gradients()


@on_ranks(2)
def test_splitting_and_evaluating_leave_no_trace():
    model = decoder("gpt2", resid_pdrop=0.5, embd_pdrop=0.5)
    random_state = torch.get_rng_state()
    pair = Pair(model, tokens())
    assert torch.equal(torch.get_rng_state(), random_state)
    pair.pipeline.eval()
    pair.assert_equal(pair.pipeline.evaluate(**tokens()), pair.unsplit.eval()(**tokens()).loss)
    pair.assert_equal_gradients()
    pair.pipeline.train()
    assert pair.pipeline.step(**tokens()) != pair.pipeline.step(**tokens())


@on_ranks(2)
def test_ranks_that_pass_different_batches_are_told():
    pair = Pair(decoder(), tokens(), **LINE)
    with pytest.raises(RuntimeError, match="a batch with the checksum"):
        pair.pipeline.step(**tokens(seed=dist.get_rank()))
        pair.pipeline.schedule.synchronize()


def test_one_process_needs_no_group():
    Pair(decoder(), tokens()).step(tokens())
