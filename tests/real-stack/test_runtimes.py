"""NVIDIA's runtimes find NVIDIA's driver through the shim, and behave as they do without it."""

from pathlib import Path

import pytest

from cuvet_cli import output, run
from stack import DRIVER, PROGRAMS, REAL_DRIVER_ENV, STACK, TOOLKIT, cc, record

NO_DEVICE = 100


@pytest.fixture(scope="module", params=["13.0-static", "12.9", "11.8"])
def program(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    binary = tmp_path_factory.mktemp("runtime") / str(request.param)
    if request.param.endswith("static"):
        nvcc = TOOLKIT / "bin/nvcc"
        output(run([nvcc, "--cudart=static", "-L", TOOLKIT / "lib", "-o", binary, PROGRAMS / "static_runtime.cu"]))
        return binary
    (runtime,) = (STACK / f"runtime-{request.param}").glob("nvidia/cuda_runtime/lib/libcudart.so.*")
    return cc(binary, PROGRAMS / "shared_runtime.c", runtime, f"-Wl,-rpath,{runtime.parent}")


@pytest.mark.parametrize("found_by", ["search", "option"])
def test_the_trace_shows_no_device_and_the_program_is_unchanged(program: Path, tmp_path: Path, found_by: str) -> None:
    plain = run([program], REAL_DRIVER_ENV)
    assert "count: cudaErrorNoDevice" in output(plain, statuses=(NO_DEVICE,))

    if found_by == "search":
        recording = record(tmp_path, [program], REAL_DRIVER_ENV)
    else:
        recording = record(tmp_path, [program], {**REAL_DRIVER_ENV, "LD_LIBRARY_PATH": ""}, driver=DRIVER)
    assert output(recording.program, statuses=(NO_DEVICE,)) == plain.stdout
    results = {(call["result"], call["code"]) for call in recording.calls() if call["function"] == "cuInit"}
    assert results == {("NoDevice", NO_DEVICE)}
    report = recording.report()
    assert (report["complete"], report["simulated"]) == (True, False)
