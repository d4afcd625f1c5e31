"""Fine-tunes distilgpt2 on two processes, with its embedding tied across them.

torchrun --nproc-per-node 2 examples/finetune_gpt2.py README.md --check
"""

import argparse
import copy
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from schedc.pipelining import PipelineStage, Schedule
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
MICROBATCHES, LENGTH = 4, 32


class Half(torch.nn.Module):
    """The embedding and the first blocks, or the last blocks and the head."""

    def __init__(self, model: Any, is_first: bool) -> None:
        super().__init__()
        body = model.transformer
        cut = len(body.h) * 2 // 3  # The head costs as much as several blocks.
        self.table = body.wte
        self.positions = body.wpe if is_first else None
        self.blocks = body.h[:cut] if is_first else body.h[cut:]
        self.norm = None if is_first else body.ln_f

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.positions is not None:
            x = self.table(x) + self.positions.weight[: x.shape[1]]
        for block in self.blocks:
            x = block(x)
        return x if self.norm is None else self.norm(x) @ self.table.weight.T


def loss_of(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def largest_difference(ours: torch.nn.Module, theirs: torch.nn.Module) -> float:
    pairs = zip(ours.parameters(), theirs.parameters(), strict=True)
    return max(float((a.grad - b.grad).abs().max() / b.grad.abs().max()) for a, b in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--check", action="store_true", help="train the unsplit model alongside")
    options = parser.parse_args()

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    # Dropout stays off, as it is after loading, so that the two models can agree.
    model = AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation="sdpa")
    unsplit = copy.deepcopy(model) if options.check else None
    half = Half(model, is_first=rank == 0)
    del model

    stage = PipelineStage(half, rank, 2, "cpu", tied={"embedding": half.table.weight})
    schedule = Schedule("zb-h1", stage, MICROBATCHES, loss_fn=loss_of)
    parameters = [*half.parameters(), *(unsplit.parameters() if unsplit else [])]
    optimizer = torch.optim.SGD(parameters, lr=1e-3)

    tokens = AutoTokenizer.from_pretrained(MODEL)(options.text.read_text(), verbose=False).input_ids
    excerpts = torch.tensor(tokens).unfold(0, LENGTH + 1, 1)
    torch.manual_seed(0)
    for step in range(options.steps):
        batch = excerpts[torch.randint(len(excerpts), (MICROBATCHES,))]
        inputs, targets = batch[:, :-1], batch[:, 1:]
        optimizer.zero_grad()
        if stage.is_first:
            schedule.step(inputs)
        else:
            losses: list[torch.Tensor] = []
            schedule.step(target=targets, losses=losses, return_outputs=False)
            print(f"step {step}: loss {torch.stack(losses).mean():.4f}\n", end="")
        if unsplit:
            loss_of(unsplit(inputs).logits, targets).backward()
            error = largest_difference(half, Half(unsplit, stage.is_first))
            print(
                f"rank {rank}: gradients differ from the unsplit model's by {error:.1e}\n", end=""
            )
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
