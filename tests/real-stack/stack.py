"""Where the pinned packages are, and what the tests do with them."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cuvet_cli import Command, Cuvet, Finished, Json, json_lines, output, run


def _path_from(variable: str) -> Path:
    if variable not in os.environ:
        raise RuntimeError(f"{variable} is not set: start these tests with tests/real-stack/run")
    return Path(os.environ[variable])


CUVET = Cuvet(_path_from("CUVET_TEST_BINARY"))
STACK = _path_from("CUVET_TEST_STACK")
TARGET = _path_from("CUVET_TEST_TARGET")

PROGRAMS = Path(__file__).parent / "programs"
DRIVER = STACK / "driver/cuda-compat/libcuda.so.1"
HEADERS = STACK / "headers/nvidia/cu13/include"
TOOLKIT = STACK / "toolkit"

# Hiding the devices gives the same answers on a machine that has some.
REAL_DRIVER_ENV = {"LD_LIBRARY_PATH": str(DRIVER.parent), "CUDA_VISIBLE_DEVICES": ""}


@dataclass(frozen=True)
class Recording:
    trace: Path
    program: Finished

    def calls(self) -> list[Json]:
        return json_lines(output(run(CUVET.dump(self.trace))))

    def report(self) -> Json:
        report: Json = json.loads(output(run(CUVET.analyze(self.trace)), statuses=(0, 1)))
        return report


def record(
    folder: Path, command: Command, env: Mapping[str, str] | None = None, driver: str | Path | None = None
) -> Recording:
    trace = folder / "trace.cuvet"
    return Recording(trace, run(CUVET.record(trace, command, driver), env))


def cc(result: Path, *arguments: str | Path) -> Path:
    output(run(["cc", "-o", result, *arguments]))
    return result


def simulated_program(folder: Path, name: str) -> Path:
    """One of tests/programs/kernels."""
    driver = output(run([CUVET.path, "sim-path"])).strip()
    return cc(folder / name, Path(__file__).parents[1] / f"programs/kernels/{name}.c", f"-L{driver}", "-l:libcuda.so.1")


def clang_ptx(result: Path, *arguments: str | Path) -> Path:
    """Compiles CUDA for the simulated driver, with none of NVIDIA's files."""
    clang = output(run([Path(__file__).with_name("install-clang")])).strip()
    options = ["-xcuda", "--cuda-device-only", "--cuda-gpu-arch=sm_70", "--cuda-feature=+ptx70"]
    output(run([clang, *options, "-nocudainc", "-nocudalib", "-S", "-o", result, *arguments]))
    return result


def exported_functions(library: Path) -> set[str]:
    """The driver API functions that `library` defines."""
    return set(re.findall(r" [TWi] (cu[A-Z]\w*)", output(run(["nm", "--dynamic", "--defined-only", library]))))


def shim_path() -> Path:
    return Path(output(run([CUVET.path, "shim-path"])).strip())


def line_with(source: Path, text: str) -> int:
    """The number of the one line that holds `text`."""
    (number,) = [number for number, line in enumerate(source.read_text().splitlines(), 1) if text in line]
    return number
