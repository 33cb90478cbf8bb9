"""Kernels that nvcc compiled are judged as their PTX says, on the doubles' driver, which runs none."""

from pathlib import Path

import pytest

from cuvet_cli import Json, output, run
from stack import PROGRAMS, TOOLKIT, cc, record

TESTS = Path(__file__).parent.parent
RACY = [
    "write-write",
    "same-offset",
    "later-threads",
    "read-counter",
    "read-in-structure",
    "write-after-loop",
    "chosen-buffer",
    "upload",
    "download",
]
RACY += ["cleared-counter", "table"]
CORRECT = [
    "offsets",
    "bounds",
    "other-buffer",
    "other-rows",
    "readers",
    "stale-field",
    "atomics",
    "variable",
    "deep-flag",
]
# How to compile, and whether that gives PTX that shows every race.
FORMS = {
    "fatbin": (["-fatbin", "-arch=sm_80"], True),
    "cubin-with-lines": (["-cubin", "-arch=sm_80", "-lineinfo"], True),
    "debug": (["-fatbin", "-arch=sm_80", "-G"], False),
    "machine-code": (["-fatbin", "-gencode=arch=compute_80,code=sm_80"], False),
}


@pytest.mark.parametrize("form", FORMS)
def test_compiled_kernels(form: str, tmp_path: Path) -> None:
    (options, shows_races), image = FORMS[form], tmp_path / "kernels"
    output(run([TOOLKIT / "bin/nvcc", *options, "-o", image, PROGRAMS / "race_kernels.cu"]))
    driver = Path(output(run([TESTS / "doubles/install"])).strip()) / "driver/libcuda.so.1"
    source = TESTS / "programs/races/program.c"
    program = cc(tmp_path / "program", "-DIMAGE_ONLY", source, driver, f"-Wl,-rpath,{driver.parent}")

    def report(*arguments: str) -> Json:
        recording = record(tmp_path, [program, image, *arguments])
        output(recording.program)
        return recording.report()

    assert {case: found for case in CORRECT if (found := report(case)["findings"])} == {}
    reports = {case: report(case, "racy") for case in RACY}
    missed = {case: it for case, it in reports.items() if [it["rule"] for it in it["findings"]] != ["stream-race"]}
    admitted = {case for case, it in missed.items() if "stream-race" in (it["rule"] for it in it["not_checked"])}
    assert set(missed) == (set() if shows_races else admitted)
