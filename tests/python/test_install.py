"""Installs the package as a user would. It builds everything anew, so it is a periodic test."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
TRAIN = """
import torch
from schedc.pipelining import PipelineStage, Schedule1F1B
layer = torch.nn.Linear(1, 1)
Schedule1F1B(PipelineStage(layer, 0, 1, "cpu"), 2, lambda out, _: out.sum()).step(torch.ones(2, 1))
print(layer.bias.grad.item())
"""


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, env=CLEAN)


@pytest.mark.parametrize(
    ("route", "has_torch"), [("folder", False), ("git", True), ("wheel", True)]
)
def test_pip_installs_the_command_and_the_package(tmp_path, route, has_torch):
    if route == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    python = tmp_path / "bin" / "python"

    def add_torch():
        packages = sysconfig.get_path("purelib", vars={"base": tmp_path})
        Path(packages, "torch.pth").write_text(str(Path(torch.__file__).parents[1]))

    if has_torch:
        add_torch()
    source = f"git+{ROOT.as_uri()}" if route == "git" else ROOT
    if route == "wheel":
        built = run(python, "-m", "pip", "wheel", "--wheel-dir", tmp_path, ROOT)
        assert built.returncode == 0, built.stdout + built.stderr
        (source,) = tmp_path.glob("schedc-*.whl")
    installed = run(python, "-m", "pip", "install", source)
    assert installed.returncode == 0, installed.stdout + installed.stderr
    assert "makespan 33" in run(tmp_path / "bin" / "schedc", "sim", "1f1b", "-p4", "-m8").stdout
    assert "33" in run(python, "-c", "import schedc; print(schedc.simulate('1f1b', 4, 8))").stdout

    add_torch()
    trained = run(python, "-c", TRAIN)
    if has_torch:
        assert trained.stdout == "1.0\n", trained.stderr
    else:
        assert "built with no torch" in trained.stderr
