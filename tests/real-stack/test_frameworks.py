"""Unmodified frameworks compute the right numbers on the simulated driver while they are recorded."""

import json
import struct
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from cuvet_cli import Command, Json, launches, output, rules
from stack import PROGRAMS, TARGET, Recording, line_with, record

STEPS, RATE = 12, 0.05


def simulate(folder: Path, command: Command, **env: str) -> tuple[Any, Recording]:
    """What the program printed, as JSON, and its recording."""
    recording = record(folder, command, env, driver="sim")
    return json.loads(output(recording.program)), recording


def whole_report(recording: Recording) -> Json:
    report = recording.report()
    assert (report["complete"], report["simulated"]) == (True, True)
    return report


def assert_launches_have_names_and_pointers(calls: list[Json]) -> None:
    allocated = {call["args"]["address"] for call in calls if call["function"] == "cuMemAlloc_v2"}
    addresses = {int(str(address), 0) for address in allocated}
    assert launches(calls)
    for launch in launches(calls):
        parameters = bytes.fromhex(launch["parameters"])
        words = {int.from_bytes(parameters[i : i + 8], "little") for i in range(0, len(parameters), 8)}
        assert launch["name"]
        assert words & addresses, launch


@pytest.mark.parametrize(
    "command",
    [[TARGET / "debug/examples/cudarc_saxpy"], [sys.executable, PROGRAMS / "bindings_saxpy.py"]],
    ids=["cudarc", "cuda-bindings"],
)
def test_saxpy(tmp_path: Path, command: Command) -> None:
    printed, recording = simulate(tmp_path, command)
    assert printed["values"] == [5.0 * i for i in range(1000)]

    parameters = struct.pack("<IfQQ", 1000, 0.5, printed["x"], printed["y"]).hex()
    recorded = [(launch["name"], launch["parameters"]) for launch in launches(recording.calls())]
    assert recorded == [("saxpy", parameters)] * 10

    report = whole_report(recording)
    assert report["findings"] == []
    one_array = {"count": 1, "bytes": 4000}
    assert [report["summary"][key] for key in ("kernels", "htod", "dtoh")] == [10, one_array, one_array]


def test_halide(tmp_path: Path) -> None:
    image = np.random.default_rng(1).random((26, 34), dtype=np.float32)
    np.save(tmp_path / "image.npy", image)
    printed, recording = simulate(tmp_path, [sys.executable, PROGRAMS / "halide_blur.py", tmp_path / "image.npy"])
    expected = np.lib.stride_tricks.sliding_window_view(image, (3, 3)).mean(axis=(2, 3))
    np.testing.assert_allclose(printed, expected, rtol=1e-5)

    calls = recording.calls()
    assert_launches_have_names_and_pointers(calls)
    (launch,) = launches(calls)
    assert "blur" in launch["name"]
    assert whole_report(recording)["findings"] == []


def train_with_numpy(inputs: Any, targets: Any, first: Any, second: Any) -> dict[str, Any]:
    losses = []
    for _ in range(STEPS):
        hidden = np.maximum(inputs @ first, 0)
        error = hidden @ second - targets
        losses.append(np.mean(error**2))
        slope = 2 * error / error.size
        first, second = first - RATE * inputs.T @ (slope @ second.T * (hidden > 0)), second - RATE * hidden.T @ slope
    return {"first": first, "second": second, "losses": losses}


@pytest.mark.parametrize("item", [False, True], ids=["quiet", "item"])
@pytest.mark.parametrize("jit", [False, True], ids=["eager", "jit"])
def test_tinygrad_training_is_flagged_only_with_item(tmp_path: Path, jit: bool, item: bool) -> None:
    random = np.random.default_rng(2)
    shapes = {"inputs": (32, 8), "targets": (32, 4), "first": (8, 16), "second": (16, 4)}
    arrays: dict[str, Any] = {name: random.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    np.savez(tmp_path / "arrays.npz", **arrays)

    options = [f"--steps={STEPS}", f"--rate={RATE}", *["--jit"] * jit, *["--item"] * item]
    command: Command = [sys.executable, PROGRAMS / "tinygrad_train.py", tmp_path / "arrays.npz", *options]
    printed, recording = simulate(tmp_path, command, DEV="CUDA:PTX", CACHELEVEL="0")
    expected = train_with_numpy(**arrays)
    for name in ["first", "second", *["losses"] * item]:
        np.testing.assert_allclose(printed[name], expected[name], rtol=1e-4, atol=1e-5, err_msg=name)

    calls = recording.calls()
    assert_launches_have_names_and_pointers(calls)
    assert any(call["function"] == "cuGraphLaunch" for call in calls) == jit
    report = whole_report(recording)
    assert rules(report) == ({"readback-per-run"} if item else set())
    source = PROGRAMS / "tinygrad_train.py"
    places = [(finding["location"]["file"], finding["location"]["line"]) for finding in report["findings"]]
    assert places == [(str(source), line_with(source, "loss.item()"))] * item
    assert report["summary"]["dtoh"]["count"] == 2 + STEPS * item
