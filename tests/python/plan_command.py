"""Runs `schedc plan` and `schedc estimate`."""

import json
import subprocess
from pathlib import Path

import schedc

#: The package is in python/ of the build folder.
COMMAND = Path(schedc.__file__).parents[2] / "bin" / "schedc"


def run_command(words, folder=None):
    """What it prints with `--json`."""
    run = subprocess.run(
        [COMMAND, *words, "--json"], cwd=folder, check=True, stdout=subprocess.PIPE
    )
    return json.loads(run.stdout)


def write_plan(folder, model, flags):
    """Writes into `folder`/plan, and gives the report. `model` has the keys of a config.json."""
    (folder / "config.json").write_text(json.dumps(model))
    return run_command(f"plan --model config.json --gpu h100-80gb {flags} -o plan".split(), folder)
