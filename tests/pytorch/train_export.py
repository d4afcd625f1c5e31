"""Trains with schedc's exports in real PyTorch, and compares with the unsplit model.

    train_export.py SCHEDC SOURCE [-p N -m N -v N ...]

Both CSV formats are loaded into PyTorch's own runtime, with a process for each rank, over Gloo on
the loopback interface. What follows SOURCE goes to `schedc compile` as it is.
"""

import datetime
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import _PipelineScheduleRuntime
from torch.nn.functional import mse_loss

FORMATS = {"torch-csv": "compute_only", "torch-comms-csv": "compute_comms"}
WIDTH = 6
ROWS_PER_MICROBATCH = 2
STEPS = 2  # The second shows that a step leaves the runtime ready for another.


@dataclass
class Layout:
    stages_of_rank: list[list[int]]
    stages: int
    microbatches: int


def layout_of(csv: Path) -> Layout:
    forwards = [
        [(int(stage), int(microbatch)) for stage, microbatch in re.findall(r"(\d+)F(\d+)", row)]
        for row in csv.read_text().splitlines()
    ]
    last_stage, last_microbatch = max(max(row) for row in forwards)
    stages_of_rank = [sorted({stage for stage, _ in row}) for row in forwards]
    return Layout(stages_of_rank, last_stage + 1, last_microbatch + 1)


def make_problem(layout: Layout) -> tuple[nn.Sequential, torch.Tensor, torch.Tensor]:
    """The same model, inputs and targets in every process."""
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)) for _ in range(layout.stages))
    )
    inputs, targets = torch.randn(2, layout.microbatches * ROWS_PER_MICROBATCH, WIDTH).double()
    return model.double(), inputs, targets


def train(rank: int, layout: Layout, csv: Path, torch_format: str) -> None:
    unsplit, inputs, targets = make_problem(layout)
    mse_loss(unsplit(inputs), targets).backward()

    model, _, _ = make_problem(layout)
    own = layout.stages_of_rank[rank]
    stages = [PipelineStage(model[each], each, layout.stages, torch.device("cpu")) for each in own]
    schedule = _PipelineScheduleRuntime(stages, layout.microbatches, loss_fn=mse_loss)
    schedule._load_csv(str(csv), format=torch_format)
    for _ in range(STEPS):
        model.zero_grad()
        schedule.step(
            *([inputs] if 0 in own else []), target=targets if layout.stages - 1 in own else None
        )
        for stage in own:
            torch.testing.assert_close(
                {name: each.grad for name, each in model[stage].named_parameters()},
                {name: each.grad for name, each in unsplit[stage].named_parameters()},
                rtol=1e-10,
                atol=1e-12,
            )


def run_rank(rank: int, layout: Layout, folder: Path) -> None:
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo",
        init_method=(folder / "store").as_uri(),
        rank=rank,
        world_size=len(layout.stages_of_rank),
        timeout=datetime.timedelta(seconds=120),
    )
    for target, torch_format in FORMATS.items():
        train(rank, layout, folder / f"{target}.csv", torch_format)
        dist.barrier()
    dist.destroy_process_group()


def check_exports(schedc: str, source_and_shape: list[str]) -> None:
    """Raises unless both exports give the unsplit model's gradients on every rank."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for target in FORMATS:
            output = [
                "--to",
                target,
                "--torch-version",
                torch.__version__,
                "-o",
                folder / f"{target}.csv",
            ]
            subprocess.run([schedc, "compile", *source_and_shape, *output], check=True)
        layout = layout_of(folder / "torch-csv.csv")
        has_neighbours = any(stage + 1 in own for own in layout.stages_of_rank for stage in own)
        if has_neighbours and torch.__version__ < "2.12":
            print("Skipped: on Gloo, this PyTorch fails if a rank holds neighbouring stages")
            sys.exit()
        # Forking spares each rank the seconds that importing torch takes.
        torch.multiprocessing.start_processes(
            run_rank, (layout, folder), len(layout.stages_of_rank), start_method="fork"
        )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    check_exports(sys.argv[1], sys.argv[2:])
    print("both exports give the unsplit model's gradients")
