"""On NVIDIA's driver, each way to look a function up gives the same function with and without the shim."""

import functools
from pathlib import Path
from typing import NamedTuple

import pytest

import headers
from cuvet_cli import Command, output, run
from stack import DRIVER, PROGRAMS, REAL_DRIVER_ENV, cc, exported_functions, record, shim_path


class Answer(NamedTuple):
    question: str
    status: str
    symbol: str
    file: str


@pytest.fixture(scope="module")
def lookup(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return cc(tmp_path_factory.mktemp("lookup") / "lookup", PROGRAMS / "lookup.c", "-ldl")


@functools.cache
def all_names() -> list[str]:
    known = exported_functions(DRIVER) | set(headers.prototypes()) | {name for name, _ in headers.versioned_names()}
    return sorted(known | {"", "cuNoSuchFunction", "cudbgGetAPIVersion"})


def wrapped_symbols(folder: Path, command: Command) -> set[str]:
    """Checks that the shim only swaps each exported function for its wrapper, and returns those that came up."""
    plain, recorded = (
        [Answer(*line.split("\t")) for line in output(finished).splitlines()]
        for finished in (run(command, REAL_DRIVER_ENV), record(folder, command, REAL_DRIVER_ENV).program)
    )
    exports, shim = exported_functions(DRIVER), shim_path().resolve()
    real_path = functools.cache(lambda file: file and Path(file).resolve())
    wrong = [
        (before, after)
        for before, after in zip(plain, recorded, strict=True)
        if before[:3] != after[:3]
        or real_path(after.file) != (shim if before.symbol in exports else real_path(before.file))
    ]
    assert not wrong[:10], f"{len(wrong)} of {len(plain)} answers differ"
    return {answer.symbol for answer in plain} & exports


def test_the_shim_exports_every_function_of_the_driver() -> None:
    exports = exported_functions(DRIVER)
    assert len(exports) > 700
    assert exports - exported_functions(shim_path()) == set()


@pytest.mark.parametrize("library", ["libcuda.so.1", "libcuda.so", str(DRIVER)], ids=["soname", "link", "path"])
def test_dlsym_gives_the_wrapper_of_each_function(lookup: Path, tmp_path: Path, library: str) -> None:
    assert wrapped_symbols(tmp_path, [lookup, "dlsym", library, *all_names()]) == exported_functions(DRIVER)


@pytest.mark.parametrize("resolver", ["cuGetProcAddress", "cuGetProcAddress_v2"])
def test_every_name_version_and_flag_resolves_to_the_same_function(lookup: Path, tmp_path: Path, resolver: str) -> None:
    versions = sorted({version for _, version in headers.versioned_names()} | {0, 13020, 99000})
    symbols = wrapped_symbols(tmp_path, [lookup, resolver, ",".join(map(str, versions)), *all_names()])
    assert {"cuCtxSynchronize", "cuCtxSynchronize_v2", "cuMemcpyDtoH_v2_ptds", "cuGetProcAddress_v2"} <= symbols
    assert len(symbols) > 600
