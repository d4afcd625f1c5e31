"""`schedc.estimate` and `schedc.plan` answer as the commands do."""

import inspect
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import schedc
from plan_command import run_command
from schedc import _core
from schedc.planning import Settings

MODELS = Path(__file__).parents[2] / "examples" / "models"
LLAMA = MODELS / "llama-3-8b.json"
JOB = {"gpu": "h100-80gb", "gpus": 8, "global_batch": 16, "seq_len": 4096}
JOB_FLAGS = "--gpu h100-80gb --gpus 8 --global-batch 16 --seq-len 4096"
SMALL_SEARCH = {"tp": 2, "pp": 4, "micro_batch": 1, "top": 1}


def fields_of(command, model, flags, folder=None):
    report = run_command([command, "--model", model, *f"{JOB_FLAGS} {flags}".split()], folder)
    return {key: report[key] for key in report.keys() - {"ok", "errors", "warnings", "files"}}


@pytest.mark.parametrize(
    ("function", "flags"),
    [(schedc.estimate, _core.estimate_flags()), (schedc.plan, _core.plan_flags())],
)
def test_each_flag_is_a_keyword(function, flags):
    names = {*inspect.signature(function).parameters, *Settings.__annotations__} - {"settings"}
    assert {"--" + name.replace("_", "-") for name in names} == set(flags)


def test_an_estimate_has_the_commands_figures():
    model = MODELS / "mixtral-8x7b.json"
    settings = {"pp": 2, "ep": 4, "etp": 1, "ep_overlap": True, "flash_attention": False}
    lists = {"recompute": ["moe_act", "layernorm"], "offload": "expert_fc1", "split": [17.0, 15]}
    estimate = schedc.estimate(model, **JOB, **settings, **lists, chunks=None)
    expected = fields_of(
        "estimate",
        model,
        "--pp 2 --ep 4 --etp 1 --ep-overlap --no-flash-attention --recompute layernorm,moe_act "
        "--offload expert_fc1 --split 17,15",
    )
    assert estimate.fields == expected
    for name in expected.keys() - {"ranks", "stages"}:
        assert getattr(estimate, name) == expected[name]
    assert estimate.step_seconds_range[0] < estimate.step_seconds < estimate.step_seconds_range[1]
    assert estimate.checked_schedule.simulate().makespan == estimate.makespan
    assert [code for code, _ in estimate.warnings] == ["memory"]


def test_a_model_is_a_path_a_dict_or_a_config():
    import transformers

    keys = json.loads(LLAMA.read_text())
    expected = schedc.estimate(str(LLAMA), **JOB)
    for model in (LLAMA, keys, transformers.AutoConfig.for_model(**keys)):
        assert schedc.estimate(model, **JOB) == expected


def test_a_plan_has_the_commands_figures_and_files(tmp_path, monkeypatch):
    plan = schedc.plan(LLAMA, **JOB, **SMALL_SEARCH)
    flags = "--tp 2 --pp 4 --micro-batch 1 --top 1 -o plan"
    assert plan.fields == fields_of("plan", LLAMA, flags, tmp_path)
    assert plan.plans[0].step_seconds == plan.step_seconds
    assert plan.gain == plan.baseline.step_seconds / plan.step_seconds - 1

    (tmp_path / "ours").mkdir()
    monkeypatch.chdir(tmp_path / "ours")
    written = {path.name: path.read_text() for path in plan.write("plan")}
    assert written == {path.name: path.read_text() for path in (tmp_path / "plan").iterdir()}


@pytest.mark.parametrize(
    ("function", "model", "settings", "code", "words"),
    [
        (schedc.estimate, LLAMA, {"tp": 3}, "usage", "does not divide"),
        (schedc.estimate, LLAMA, {"tp": 2.5}, "usage", "--tp"),
        (schedc.estimate, LLAMA, {"tp": True}, "usage", "found True"),
        (schedc.estimate, LLAMA, {"gpus": None}, "usage", "--gpus is required"),
        (schedc.estimate, LLAMA, {"ep_overlap": "no"}, "usage", "True or False"),
        (schedc.estimate, LLAMA, {"recompute": ["moeact"]}, "usage", "did you mean 'moe_act'"),
        (schedc.estimate, "absent.json", {}, "usage", "absent.json"),
        (schedc.estimate, {"model_type": "unheard"}, {}, "unsupported", "'unheard'"),
        (schedc.plan, MODELS / "llama-3-405b.json", {}, "memory", "no plan fits"),
    ],
)
def test_refusals_carry_their_code(function, model, settings, code, words):
    with pytest.raises(schedc.Error, match=words) as caught:
        function(model, **JOB | settings)
    assert caught.value.code == code


def test_an_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="'tensor'"):
        schedc.estimate(LLAMA, **JOB, tensor=2)


def test_other_threads_run_during_a_search_and_can_interrupt_it():
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt) as caught:
        schedc.plan(MODELS / "llama-3-405b.json", **JOB | {"gpus": 2048, "global_batch": 8192})
    timer.join()
    assert caught.traceback[-1].name == "plan"  # The search gave no result to wrap.


def test_planning_needs_no_torch():
    script = f"""
import sys
sys.modules["torch"] = None
import schedc
print(schedc.plan({str(LLAMA)!r}, **{JOB}, **{SMALL_SEARCH}, tune=False).fits)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "True\n", result.stderr


def test_the_docs_example_runs(tmp_path, monkeypatch):
    project = MODELS.parents[1]
    section = (project / "docs" / "python.md").read_text().split("## Estimating and planning")[1]
    (tmp_path / "examples").symlink_to(project / "examples")
    monkeypatch.chdir(tmp_path)
    exec(section.split("```python")[1].split("```")[0], {})
    assert (tmp_path / "plan" / "plan.json").exists()
