"""Reads prototypes and statuses from the headers of NVIDIA's libraries, and the shim's table of their functions."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from cuvet_cli import output, run
from stack import PROGRAMS, STACK, TOOLKIT

_ROOTS = [STACK / "cublas/nvidia/cu13", STACK / "cusparse/nvidia/cu13", STACK / "cutensor/cutensor"]
_ROOTS += [STACK / "nccl/nvidia/nccl", STACK / "cudnn/nvidia/cudnn", TOOLKIT]
INCLUDE = [f"-I{folder}" for folder in (PROGRAMS, *(root / "include" for root in _ROOTS))]
FOLDERS = [root / "lib" for root in _ROOTS]

SONAMES = {
    "nvrtc": ["libnvrtc.so.13"],
    "cublas": ["libcublas.so.13", "libcublasLt.so.13"],
    "cusparse": ["libcusparse.so.12"],
    "cutensor": ["libcutensor.so.2"],
    "nccl": ["libnccl.so.2"],
    "cudnn": ["libcudnn.so.9"],
}
STATUS_TYPES = {
    "nvrtc": "nvrtcResult",
    "cublas": "cublasStatus_t",
    "cusparse": "cusparseStatus_t",
    "cutensor": "cutensorStatus_t",
    "nccl": "ncclResult_t",
    "cudnn": "cudnnStatus_t",
}
FUNCTION = rf"(?:{'|'.join(SONAMES)})[A-Z]\w*"
TABLE = Path(__file__).parents[2] / "inject/shim/src/libraries/table.rs"


@dataclass(frozen=True)
class Prototype:
    result: str
    parameters: list[tuple[str, str]]
    """Each one's type, with no `const` and an array as a pointer, and its name."""


def library_of(function: str) -> str:
    return next(library for library in SONAMES if function.startswith(library))


def real_file(soname: str) -> Path:
    return next(folder / soname for folder in FOLDERS if (folder / soname).exists())


@functools.cache
def _declarations() -> str:
    """As C++, which has the half-precision functions. cuBLAS's first API cannot be included beside its second."""
    modes: list[list[str]] = [[], ["-DFIRST_CUBLAS_API"]]
    texts = [output(run(["c++", "-xc++", "-E", "-P", *INCLUDE, *mode, PROGRAMS / "library_api.h"])) for mode in modes]
    without_strings = re.sub(r'"[^"\n]*"', "", "".join(texts))
    return re.sub(r"\[\[.*?\]\]|__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)", "", without_strings)


def _parameter(text: str) -> tuple[str, str]:
    if callback := re.search(r"\(\s*\*(\w+)\)", text):
        return "void*", callback[1]
    ((kind, name, array),) = re.findall(r"^(.*?)(\w+)\s*(\[\w*\])?$", " ".join(text.split()))
    return re.sub(r"\s*\*\s*", "*", re.sub(r"\bconst\b", "", kind)).strip() + "*" * bool(array), name


@functools.cache
def prototypes() -> dict[str, Prototype]:
    """Of the functions that the real libraries export."""
    files = [real_file(soname) for sonames in SONAMES.values() for soname in sonames]
    exported = set(re.findall(rf" [TW] ({FUNCTION})", output(run(["nm", "--dynamic", "--defined-only", *files]))))
    found: dict[str, Prototype] = {}
    for statement in re.split(r"[;{}]", _declarations()):
        match = re.fullmatch(rf"\s*(?:extern\s+)*([\w\s*]+?)\s*\b({FUNCTION})\s*\((.*)\)\s*", statement, re.DOTALL)
        if match and match[2] in exported and "return" not in match[1]:
            texts = [text for text in re.split(r",(?![^(]*\))", match[3]) if text.strip() not in ("", "void")]
            # Overloads for C++ come after the function that is exported.
            found.setdefault(match[2], Prototype(" ".join(match[1].split()), [_parameter(text) for text in texts]))
    return found


def enumerators(kind: str) -> dict[str, int]:
    body = re.findall(rf"enum\s*\w*\s*\{{([^{{}}]*)\}}\s*{kind}\b", _declarations())[0]
    return {name: int(value) for name, value in re.findall(r"(\w+)\s*=\s*(\d+)", body) if "ncclNum" not in name}


def decoded_signatures() -> dict[str, list[tuple[str, str]]]:
    """The type and name of each parameter that the table reads."""
    code = re.sub(r"//.*", "", TABLE.read_text().rpartition("\nhooks! {")[2])
    found: dict[str, list[tuple[str, str]]] = {}
    for section in re.findall(r"decoded \{(.*?)opaque \{", code, re.DOTALL):
        for names, parameters in re.findall(r"(?:^|;)([\w\s]+)\(([^()]*)\)\s*=>", section):
            signature = [(kind, name) for name, kind in re.findall(r"(\w+): (\w+)", parameters)]
            found |= dict.fromkeys(names.split(), signature)
    return found
