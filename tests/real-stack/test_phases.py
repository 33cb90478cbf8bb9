"""Training, evaluation and generation in one tinygrad program are each judged by themselves."""

import sys
from pathlib import Path

import pytest

from cuvet_cli import Command, output
from stack import PROGRAMS, line_with, record

SOURCE = PROGRAMS / "tinygrad_phases.py"
PHASES = ["training", "evaluation", "generation"]


@pytest.mark.parametrize("faulty", [[], ["evaluation"], PHASES], ids=["none", "evaluation", "all"])
def test_only_the_phases_that_read_back_are_findings(tmp_path: Path, faulty: list[str]) -> None:
    command: Command = [sys.executable, SOURCE, "--read-in", *faulty]
    recording = record(tmp_path, command, {"DEV": "CUDA:PTX", "CACHELEVEL": "0"}, driver="sim")
    output(recording.program)

    found = {(it["rule"], it["location"]["file"], it["location"]["line"]) for it in recording.report()["findings"]}
    assert found == {
        ("readback-per-run", str(SOURCE), line_with(SOURCE, f"# <- readback-per-run in {phase}")) for phase in faulty
    }
