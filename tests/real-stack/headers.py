"""Reads prototypes, result codes and API versions from NVIDIA's headers."""

import functools
import re
from pathlib import Path

from cuvet_cli import output, run
from stack import HEADERS, PROGRAMS

INCLUDE: list[str | Path] = ["-I", HEADERS, "-I", PROGRAMS, "-I", PROGRAMS / "stand-ins"]
# With this, the headers declare every version of a function under its exported name.
EVERY_VERSION = "-D__CUDA_API_VERSION_INTERNAL"
MODES: list[list[str]] = [[EVERY_VERSION], [], ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]]


def _preprocessed(*defines: str) -> str:
    return output(run(["cc", "-E", "-P", *INCLUDE, *defines, PROGRAMS / "driver_api.h"]))


@functools.cache
def prototypes() -> dict[str, list[str]]:
    """Each function's parameter declarations, by exported name."""
    found: dict[str, list[str]] = {}
    for defines in MODES:
        for name, text in re.findall(r"\bCUresult\s+(cu[A-Z]\w*)\s*\(([^()]*)\)\s*;", _preprocessed(*defines)):
            parameters = [" ".join(parameter.split()) for parameter in text.split(",")]
            found.setdefault(name, [] if parameters in (["void"], [""]) else parameters)
    return found


def result_codes() -> dict[int, str]:
    (body,) = re.findall(r"enum cudaError_enum\s*\{(.*?)\}", _preprocessed(), re.DOTALL)
    entries = [entry.split("=") for entry in body.split(",") if entry.strip()]
    return {int(value): name.strip() for name, value in entries}


def versioned_names() -> set[tuple[str, int]]:
    """Each name that `cuGetProcAddress` takes, with each CUDA version that changed it."""
    text = "".join(header.read_text() for header in HEADERS.glob("cuda*Typedefs.h"))
    return {(name, int(version)) for name, version in re.findall(r"\*\s*PFN_(cu\w+?)_v(\d{4,5})", text)}
