"""Turns a program of the GPU suite into a command."""

import ast
import importlib.util
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import machine
import pytorch_programs
from cases import SOURCES as SOURCES
from cases import Program
from checks import MissingError
from cuvet_cli import Command, Cuvet, output, run

COMPILE_LIMIT_SECONDS = 180

# The suite is written for this one.
SM_90 = 90


def require_installed(program: Program) -> None:
    for module in program.modules:
        if importlib.util.find_spec(module) is None:
            raise MissingError(f"{sys.executable} has no module {module}")
    if program.launcher and shutil.which(program.launcher[0]) is None:
        raise MissingError(f"{program.launcher[0]} is not on PATH")


def driver_flags(cuvet: Cuvet, driver: str | None) -> list[str]:
    """Links a C program to the driver that it will run on. A machine with no toolkit has no `libcuda.so`."""
    if driver == "sim":
        driver = output(run([cuvet.path, "sim-path"])).strip()
    file = Path(driver) if driver else machine.driver_file()
    if file is None:
        return [f"-l:{machine.DRIVER}"]
    return [f"-L{file if file.is_dir() else file.parent}", f"-l:{machine.DRIVER if file.is_dir() else file.name}"]


def command_for(program: Program, binary: Path, architecture: int, c_flags: Sequence[str]) -> Command:
    """Compiles a CUDA or C program to `binary`; a Python one needs no step."""
    source = (SOURCES / program.source).resolve()
    if source.suffix == ".py":
        return [*program.launcher, sys.executable, source]
    binary.parent.mkdir(exist_ok=True)
    if program.is_twin:
        if shutil.which("cc") is None:
            raise MissingError("cc is not on PATH")
        flags = ["-std=gnu17", "-O1", "-pthread"]
        output(run(["cc", *flags, "-o", binary, source, *c_flags], limit=COMPILE_LIMIT_SECONDS))
        return [binary]
    nvcc = machine.nvcc()
    # The toolkit from PyPI keeps the static runtime where nvcc does not look.
    libraries = Path(nvcc).resolve().parent.parent / "lib"
    # With no PTX, a kernel's parameter layout can only come from the driver's queries.
    targets = [f"sm_{architecture}", *([f"compute_{architecture}"] if program.has_ptx else [])]
    code = [f"-gencode=arch=compute_{architecture},code={target}" for target in targets]
    command: Command = [nvcc, *code, *program.nvcc_flags, "-L", libraries, "-o", binary, source]
    output(run(command, limit=COMPILE_LIMIT_SECONDS))
    return [binary]


def scenarios(program: Program) -> set[str]:
    """The scenarios that the source defines; raises `SyntaxError` if a Python source does not parse."""
    if program.is_of_doubles:
        return {name for name, case in pytorch_programs.CASES.items() if case.program == Path(program.source)}
    if program.listing:
        return set(program.listed())
    if program.is_twin:
        return {"correct", "faulty"}
    source = SOURCES / program.source
    if source.suffix == ".py":
        tree = ast.parse(source.read_text(), source)
        names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
        own = {name.removeprefix("case_").replace("_", "-") for name in names if name.startswith("case_")}
        return own | ({"clean", "readback"} if "count" in names else set())
    return set(re.findall(r'\{"([a-z-]+)", \w+\}', source.read_text()))
