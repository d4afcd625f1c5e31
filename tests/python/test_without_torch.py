import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import schedc
from schedc import _core


def test_everything_works_where_torch_cannot_be_imported():
    script = """
import sys
sys.modules["torch"] = None
import schedc
print(schedc.simulate("1f1b", 4, 8).makespan, schedc.tune(2, 2, iterations=10).figures.makespan)
print(schedc.draw("zbv", 2, 4)._repr_svg_()[:5])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == ["33.0", "7.0", "<?xml"], result.stderr


def test_costs_come_from_a_mapping_or_a_file(tmp_path):
    (tmp_path / "costs.json").write_text('{"forward": [1, 3], "backward": 4}')
    for costs in ({"forward": [1, 3], "backward": 4}, tmp_path / "costs.json"):
        figures = schedc.simulate("gpipe", 2, 1, costs=costs)
        assert (figures.makespan, figures.busy, figures.peak_memory) == (12, [5, 7], [1, 1])


@pytest.mark.parametrize(
    ("attempt", "code", "words"),
    [
        (lambda: schedc.parse("0F0,0W0,0I0"), "deadlock", "0W0 (line 1, cell 2) waits for 0I0"),
        (lambda: schedc.parse("rank r { F(rnks) }", 1, 1), "syntax", "<text>:1:12"),
        (lambda: schedc.check("gpipe", 2, 8, memory_limit=4), "memory", "needs 5"),
        (lambda: schedc.check("1f1b", 2, 2, costs={"foward": 1}), "syntax", "'forward'"),
        (lambda: schedc.check("1f1b"), "usage", "needs a shape"),
        (lambda: schedc.tune(2, 2, memory_limit=0.5), "memory", "1"),
        (lambda: _core.read_size("75 gigs"), "usage", "'gigs' is not a unit"),
        (
            lambda: schedc.check("forward-only", 2, 2).compile("torch-csv"),
            "unsupported",
            "no backward",
        ),
    ],
)
def test_refusals_carry_their_code(attempt, code, words):
    with pytest.raises(schedc.Error) as caught:
        attempt()
    assert caught.value.code == code
    assert words in str(caught.value)


def test_a_size_may_carry_a_unit():
    assert [_core.read_size(text) for text in ("1.5", "75GiB", "80 GB")] == [1.5, 75 * 2**30, 80e9]


def test_a_job_gives_its_costs_in_full():
    costs = ("costs", '{"forward": [1, 3], "backward": 5, "latency": 0.1}')
    job = _core.Job(("gpipe", None), _core.Shape(2, 1, None, {}), costs, float("inf"))
    given = json.loads(job.costs)
    assert (given["forward"], given["backward_input"], given["latency"]) == (
        [1, 3],
        [2.5, 2.5],
        0.1,
    )


def test_hazards_are_listed():
    swapped = schedc.parse("0F1,0F0,0B0,0B1")
    assert [code for code, _ in swapped.warnings] == ["forward-order"]


def test_a_tuned_schedule_is_saved_and_read_back(tmp_path):
    costs = {"forward": [1, 2, 1], "backward_input": 2}
    tuned = schedc.tune(3, 6, costs=costs, memory_limit=3, iterations=200)
    assert (
        tuned.lower_bound
        <= tuned.figures.makespan
        < schedc.simulate("1f1b", 3, 6, costs=costs).makespan
    )
    for name in ("tuned.csv", "tuned.json"):
        tuned.schedule.save(tmp_path / name)
        assert schedc.simulate(tmp_path / name, costs=costs) == tuned.figures


def test_tuning_keeps_backwards_whole_if_asked():
    assert schedc.tune(4, 8, iterations=200).figures.makespan < 33
    tuned = schedc.tune(4, 8, whole_backward=True, iterations=200)
    assert (tuned.figures.makespan, tuned.is_optimal) == (33, True)  # As 1F1B takes.
    assert set(filter(str.isalpha, tuned.schedule.compile("torch-csv"))) == {"F", "B"}


def test_tuning_offloads_and_recomputes_within_both_limits():
    limits = {"memory_limit": 2, "costs": {"host_bandwidth": 2}, "iterations": 300}
    plain = schedc.tune(4, 8, **limits).figures
    evicting = schedc.tune(4, 8, offload=True, recompute=True, host_memory_limit=1, **limits)
    assert evicting.figures.makespan < plain.makespan
    assert max(evicting.figures.peak_memory) == 2
    assert max(evicting.figures.peak_host_memory) == 1


@pytest.mark.parametrize("limit", ["lots", -1])
def test_a_bad_host_limit_is_called_by_its_own_name(limit):
    with pytest.raises((schedc.Error, ValueError), match="host_memory_limit"):
        schedc.tune(2, 2, offload=True, host_memory_limit=limit)


def test_tuning_reorders_unequal_microbatches_unless_told_not_to():
    options = {"costs": {"time_scale": [4, 1, 1, 1, 1, 4]}, "iterations": 500}
    kept = schedc.tune(3, 6, keep_order=True, **options)
    assert schedc.tune(3, 6, **options).figures.makespan < kept.figures.makespan


def test_tuning_keeps_the_copies_of_a_source():
    tuned = schedc.tune(4, 8, source="chimera", iterations=300)
    assert tuned.figures.makespan < schedc.simulate("chimera", 4, 8).makespan


def test_a_timeline_shows_itself_and_saves_in_every_format(tmp_path):
    timeline = schedc.draw("1f1b", 2, 2)
    assert "rank 1 ...|F0|B0" in repr(timeline)
    assert "1B1" in [each.text for each in ElementTree.fromstring(timeline._repr_svg_()).iter()]
    starts = {"a.png": b"\x89PNG", "a.dot": b"digraph", "a.html": b"<!", "a.json": b"{"}
    starts["a.pdf"] = b"%PDF"
    for name, start in starts.items():
        timeline.save(tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    with pytest.raises(schedc.Error, match="its name must end in"):
        timeline.save(tmp_path / "a.gif")
    assert not (tmp_path / "a.gif").exists()


def test_a_drawing_takes_the_options_of_the_command():
    options = {"title": "Mine", "window": (6, None), "time_unit": "ms", "memory_unit": "GiB"}
    drawing = schedc.draw("1f1b", 2, 4, **options)
    for shown in (repr(drawing), drawing._repr_svg_()):
        assert all(part in shown for part in ("Mine", "Only 6 ms to 15 ms", "peak memory 2 GiB"))
    assert "folded" in repr(schedc.draw("1f1b", 2, 200))
    assert "folded" not in repr(schedc.draw("1f1b", 2, 200, full=True))
    with pytest.raises(schedc.Error, match="must end after it starts"):
        schedc.draw("1f1b", 2, 4, window=(2, 1))


def test_a_limit_with_a_unit_says_that_sizes_are_bytes():
    costs = {"activation": 2**30}
    checked = schedc.check("1f1b", 2, 2, costs=costs, memory_limit="3GiB")
    assert "peak memory 2 GiB (limit 3 GiB)" in repr(checked.draw())
    with pytest.raises(schedc.Error, match="the least that would do is 1 GiB"):
        schedc.tune(2, 2, 1, costs=costs, memory_limit="1MiB")


def test_the_docs_example_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    example = page.split("```python\nimport schedc\n")[1].split("```")[0]
    subprocess.run([sys.executable, "-c", "import schedc\n" + example], check=True, cwd=tmp_path)
    assert schedc.check(tmp_path / "tuned.json").microbatches == 16
