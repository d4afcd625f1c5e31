import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "finetune.py"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_the_readme_shows_the_example():
    assert EXAMPLE.read_text() in (ROOT / "README.md").read_text()


def test_smollm2_starts_from_its_own_loss_and_learns(tmp_path):
    try:
        hf_hub_download(MODEL, "config.json")
    except Exception as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    text = tokenizer.decode(tokenizer((ROOT / "README.md").read_text()).input_ids[:350])
    (tmp_path / "text").write_text(text)
    with socket.socket() as reserved:  # While it is bound, the port goes to nobody else.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        address = ["--master-addr=127.0.0.1", f"--master-port={reserved.getsockname()[1]}"]
        command = [*launcher, *address, EXAMPLE, tmp_path / "text", tmp_path / "trained"]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    losses = [float(each) for each in re.findall(r"loss (\S+)", result.stdout)]
    assert len(losses) == 4  # Each rank, on a full batch and on one of a single row.

    rows = torch.tensor(tokenizer(text).input_ids[:256]).view(4, 64)
    with torch.no_grad():
        before, after = (
            AutoModelForCausalLM.from_pretrained(each, dtype=torch.float32)(rows, labels=rows).loss
            for each in (MODEL, tmp_path / "trained")
        )
    assert losses[0] == pytest.approx(float(before), abs=1e-3)
    assert after < before - 0.05
