"""The checks inside kernels on what clang makes of everyday CUDA, which the simulated driver runs."""

import re
from pathlib import Path

import pytest

from cuvet_cli import Json
from stack import PROGRAMS, clang_ptx, simulated_program
from test_instrument import simulate

SOURCE = PROGRAMS / "idioms.cu"
RULES = ("uninitialized", "shared_race", "illegal_address")


def found(report: Json) -> set[tuple[str, str]]:
    faults = [it for it in report["findings"] if "kernel" in it["details"] and "thread" in it["details"]]
    return {(it["rule"].replace("-", "_"), it["details"]["kernel"]) for it in faults}


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_correct_idioms_are_unchanged_and_each_fault_is_found(tmp_path: Path, level: str) -> None:
    ptx = clang_ptx(tmp_path / "idioms.ptx", SOURCE, level, "-gline-directives-only")
    program, checks = simulated_program(tmp_path, "idioms"), ["--instrument=memcheck,racecheck,initcheck"]
    plain, _ = simulate(tmp_path, [program, ptx], [])
    for options in (["--instrument=memcheck"], checks):
        printed, report = simulate(tmp_path, [program, ptx], options)
        assert (printed, found(report)) == (plain, set())
        assert report["instrumentation"]["launches_checked"] == len(plain.split()) > 30
    (admitted,) = [it["why"] for it in report["not_checked"] if it["rule"] == "uninitialized"]
    assert "as a structure's padding is" in admitted

    planted = {(rule, name) for rule in RULES for name in re.findall(rf"KERNEL\(({rule}\w+)", SOURCE.read_text())}
    if level == "-O0":
        # Its pointers come from the stack, so they may lead to any valid memory.
        planted.remove(("illegal_address", "illegal_address_grid_stride"))
    assert found(simulate(tmp_path, [program, ptx, "faulty"], checks)[1]) == planted
