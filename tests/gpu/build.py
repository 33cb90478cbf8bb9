"""Turns a program of the GPU suite into a command."""

import ast
import importlib.util
import re
import shutil
import sys
from pathlib import Path

from cases import Program
from cuvet_cli import Command, output, run

SOURCES = Path(__file__).parent / "programs"
COMPILE_LIMIT_SECONDS = 90

# Neither embeds PTX, so a kernel's parameter layout can only come from the driver's queries.
THIS_GPU = "-arch=native"
SM_90 = "-gencode=arch=compute_90,code=sm_90"


class MissingError(Exception):
    """This machine lacks a compiler or framework."""


def require_modules(program: Program) -> None:
    for module in program.modules:
        if importlib.util.find_spec(module) is None:
            raise MissingError(f"{sys.executable} has no module {module}")


def command_for(program: Program, binary: Path, architecture: str) -> Command:
    """Compiles a CUDA program to `binary`; a Python one needs no step."""
    source = SOURCES / program.source
    if source.suffix == ".py":
        return [sys.executable, source]
    nvcc = shutil.which("nvcc")
    if nvcc is None:
        raise MissingError("nvcc is not on PATH")
    # The toolkit from PyPI keeps the static runtime where nvcc does not look.
    libraries = Path(nvcc).resolve().parent.parent / "lib"
    command: Command = [nvcc, architecture, *program.nvcc_flags, "-L", libraries, "-o", binary, source]
    output(run(command, limit=COMPILE_LIMIT_SECONDS))
    return [binary]


def scenarios(program: Program) -> set[str]:
    """The scenarios that the source defines; raises `SyntaxError` if a Python source does not parse."""
    source = SOURCES / program.source
    if source.suffix == ".py":
        tree = ast.parse(source.read_text(), source)
        names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
        return {name.removeprefix("case_").replace("_", "-") for name in names if name.startswith("case_")}
    return set(re.findall(r'\{"([a-z-]+)", \w+\}', source.read_text()))
