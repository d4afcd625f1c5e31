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


def run(*command, **variables):
    return subprocess.run(command, capture_output=True, text=True, env={**CLEAN, **variables})


def flags_that_forbid_headers(folder):
    """The package must build as if there were no CUDA toolkit and no libgloo-dev."""
    for name in ("cuda.h", "cuda_runtime_api.h", "cuda_runtime.h", "nccl.h", "gloo/context.h"):
        header = folder / name
        header.parent.mkdir(parents=True, exist_ok=True)
        header.write_text("#error the package must not need this header\n")
    return f"-I{folder}"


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
    flags = flags_that_forbid_headers(tmp_path / "forbidden")
    installed = run(python, "-m", "pip", "install", source, CXXFLAGS=flags)
    assert installed.returncode == 0, installed.stdout + installed.stderr
    assert "makespan 33" in run(tmp_path / "bin" / "schedc", "sim", "1f1b", "-p4", "-m8").stdout
    assert "33" in run(python, "-c", "import schedc; print(schedc.simulate('1f1b', 4, 8))").stdout

    add_torch()
    trained = run(python, "-c", TRAIN)
    if has_torch:
        assert trained.stdout == "1.0\n", trained.stderr
        on_gpu = run(python, "-c", TRAIN.replace('"cpu"', '"cuda"'), CUDA_VISIBLE_DEVICES="")
        assert "no GPU was found" in on_gpu.stderr or not torch.backends.cuda.is_built()
    else:
        assert "built with no torch" in trained.stderr
