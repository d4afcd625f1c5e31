import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_distilgpt2_learns_as_the_unsplit_model_does():
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("distilbert/distilgpt2", "config.json")
    except Exception as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    with socket.socket() as reserved:  # While it is bound, the port goes to nobody else.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        address = ["--master-addr=127.0.0.1", f"--master-port={reserved.getsockname()[1]}"]
        example = [ROOT / "examples" / "finetune_gpt2.py", ROOT / "README.md"]
        command = [*launcher, *address, *example, "--steps=2", "--check"]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert len(re.findall(r"step \d: loss", result.stdout)) == 2
    errors = [
        float(each) for each in re.findall(r"from the unsplit model's by (\S+)", result.stdout)
    ]
    assert len(errors) == 4  # Each rank, at each step.
    assert max(errors) < 1e-3
