"""The gate on real clients, and its SARIF against the schema."""

import json
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

import fastjsonschema
import numpy as np
import pytest

from cuvet_cli import Command, Json, errors_of_gate, line_of, output, run
from stack import CUVET, DRIVER, PROGRAMS, REAL_DRIVER_ENV, STACK, TARGET, cc, record

ROOT = Path(__file__).parents[2]
FAULTS = ROOT / "tests/programs/faults"


def check(folder: Path, command: Command, *options: str, env: Mapping[str, str] | None = None) -> tuple[int, Json]:
    gate: Command = [CUVET.path, "check", "--format=json", "--driver=sim", "--baseline", folder / "baseline.toml"]
    finished = run([*gate, *options, "--", *command], env)
    return finished.returncode, json.loads(output(finished, statuses=(0, 1)))


def assert_fails_at(judged: tuple[int, Json], source: Path, text: str) -> None:
    status, report = judged
    place = (source.name, line_of(source, text))
    assert (status, errors_of_gate(report)) == (1, {("readback-per-run", *place), ("more-transfers", *place)})


def test_a_readback_in_a_cudarc_loop_fails_at_its_line(tmp_path: Path) -> None:
    program = TARGET / "debug/examples/cudarc_saxpy"
    assert check(tmp_path, [program], "--update-baseline")[0] == 0
    assert check(tmp_path, [program])[0] == 0
    assert_fails_at(check(tmp_path, [program, "--read"]), PROGRAMS / "cudarc_saxpy.rs", "clone_dtoh(&y)?[0]")


@pytest.mark.parametrize("jit", [[], ["--jit"]], ids=["eager", "jit"])
def test_item_in_a_tinygrad_loop_fails_at_its_line(tmp_path: Path, jit: list[str]) -> None:
    shapes = {"inputs": (8, 4), "targets": (8, 2), "first": (4, 4), "second": (4, 2)}
    arrays: Json = {name: np.full(shape, 0.5, np.float32) for name, shape in shapes.items()}
    np.savez(tmp_path / "arrays.npz", **arrays)
    source, env = PROGRAMS / "tinygrad_train.py", {"DEV": "CUDA:PTX", "CACHELEVEL": "0"}
    train: Command = [sys.executable, source, tmp_path / "arrays.npz", "--rate=0.01", *jit]
    assert check(tmp_path, [*train, "--steps=12"], "--update-baseline", env=env)[0] == 0
    assert check(tmp_path, [*train, "--steps=30"], env=env)[0] == 0
    assert_fails_at(check(tmp_path, [*train, "--steps=12", "--item"], env=env), source, "loss.item()")
    assert tomllib.loads((tmp_path / "baseline.toml").read_text())["version"] == 2


@pytest.mark.parametrize("route", ["plain", "versioned", "namespace"])
def test_loading_nvidias_driver_is_not_taken_for_using_it_past_the_shim(tmp_path: Path, route: str) -> None:
    program = cc(tmp_path / "bypass", ROOT / "tests/programs/loading/bypass.c")
    recording = record(tmp_path, [program, route, DRIVER], REAL_DRIVER_ENV)
    output(recording.program)
    assert json.loads(output(run(CUVET.analyze(recording.trace)), statuses=(2,)))["complete"]


def test_sarif_is_valid_and_junit_parses(tmp_path: Path) -> None:
    validate = fastjsonschema.compile(json.loads((STACK / "sarif-2.1.0.json").read_text()), use_default=False)
    with pytest.raises(fastjsonschema.JsonSchemaValueException):
        validate({"version": "2.1.0", "runs": [{"tool": {"driver": {"name": "cuvet"}}, "result": []}]})

    driver = output(run([CUVET.path, "sim-path"])).strip()
    hostile = tmp_path / 'a b:<&>"#?[é].c'
    hostile.write_text((FAULTS / "readback_blocking.c").read_text())
    traces = {}
    for name, source, arguments in [
        ("clean", hostile, []),
        ("readback", hostile, ["faulty"]),
        ("freed", FAULTS / "freed_argument.c", ["faulty"]),
    ]:
        program = cc(tmp_path / name, "-g", "-I", FAULTS, source, "-L", driver, "-lcuda")
        traces[name] = record(tmp_path, [program, *arguments], driver="sim").trace.rename(tmp_path / f"{name}.cuvet")
    (config := tmp_path / "allow.toml").write_text('rules.readback-per-run = "allow"')

    commands: list[tuple[Command, int]] = [
        (["analyze", traces["clean"]], 0),
        (["analyze", traces["freed"], traces["readback"], "--budget=1"], 1),
        (["check", traces["readback"], "--baseline", traces["clean"]], 1),
        (["check", traces["readback"], "--baseline", traces["readback"]], 0),
        (["check", traces["readback"], "--no-baseline", "--config", config], 0),
        (["check", "--no-baseline", "--", "true"], 2),
    ]
    for (verb, *rest), status in commands:
        junit = tmp_path / "junit.xml"
        log = json.loads(output(run([CUVET.path, verb, "--format=sarif", f"--also=junit={junit}", *rest]), [status]))
        validate(log)
        (only,) = log["runs"]
        assert any(result["level"] == "error" for result in only["results"]) == (status == 1)
        assert only["invocations"][0]["executionSuccessful"] == (status != 2)
        suites = ElementTree.parse(junit)
        assert [suites.find(f".//{tag}") is not None for tag in ("failure", "error")] == [status == 1, status == 2]
