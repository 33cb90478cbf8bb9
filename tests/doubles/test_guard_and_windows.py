"""`--guard` on PyTorch's tensors, and a window of a PyTorch job."""

import json
import sys
from pathlib import Path

from cuvet_cli import Json, line_of, output, run
from recordings import CUVET

GUARDED, WINDOWED = (Path(__file__).with_name("field") / name for name in ("guarded.py", "windowed.py"))


def analyze(trace: Path, *flags: str) -> Json:
    report: Json = json.loads(output(run(CUVET.analyze(trace, *flags)), statuses=(0, 1)))
    return report


def holders(report: Json) -> set[tuple[int, int]]:
    return {(it["bytes"], it["location"]["line"]) for it in report["summary"]["peak"]["holders"]}


def test_each_tensor_is_guarded_and_only_the_overrun_is_a_finding(tmp_path: Path) -> None:
    trace = tmp_path / "trace.cuvet"
    output(run(CUVET.record(trace, [sys.executable, GUARDED, "faulty"], flags=["--guard"])))
    report = analyze(trace)
    [finding] = report["findings"]
    assert (finding["details"]["kind"], finding["details"]["offset"]) == ("redzone", 400)
    assert [it["location"]["line"] for it in finding["related"]] == [line_of(GUARDED, "too short")]
    assert report["guard"]["turned_pytorch_cache_off"]
    assert report["guard"]["allocations"] > 100
    assert not [it for it in report["not_checked"] if "guard pages" in it["why"]]


def test_a_window_has_the_tensors_from_before_it_and_judges_as_that_part_of_a_whole_trace(tmp_path: Path) -> None:
    window, whole = tmp_path / "window.cuvet", tmp_path / "whole.cuvet"
    peak = int(output(run(CUVET.record(window, [sys.executable, WINDOWED], flags=["--trigger=range:steady"]))))
    output(run(CUVET.record(whole, [sys.executable, WINDOWED])))
    recorded, selected = analyze(window), analyze(whole, "--within=steady")
    for report in (recorded, selected):
        assert (report["verdict"], report["summary"]["peak_tensor_bytes"]) == ("clean", peak)
    assert holders(recorded) == holders(selected)
    assert recorded["summary"]["kernels"] == selected["summary"]["kernels"]
    assert 20 * recorded["window"]["calls_outside"] < selected["window"]["calls_outside"]
    [kept] = [it["why"] for it in recorded["not_checked"] if it["rule"] == "leak"]
    assert "unless the program uses or frees that later" in kept
