"""The example tools. ptxas takes what NVIDIA's compilers make of them, and the simulated driver runs clang's."""

import re
import statistics
from pathlib import Path

import duckdb
import pytest
from cuda.bindings import nvrtc

from cuvet_cli import output, run
from stack import CUVET, PROGRAMS, TOOLKIT, clang_ptx, simulated_program
from test_instrument import TWIN, assemble
from tools import COUNTING, EXAMPLE_CHECKS, EXAMPLES, ROOT
from trial import Trial

MANUAL = (ROOT / "docs/instrumentation.md").read_text()


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return simulated_program(tmp_path_factory.mktemp("tools"), "launches")


@pytest.mark.parametrize("name", EXAMPLE_CHECKS)
def test_an_example_gives_its_figures(name: str, program: Path, tmp_path: Path) -> None:
    builtins = ["-include", str(PROGRAMS / "clang_builtins.cuh")]
    tool = clang_ptx(tmp_path / "tool.ptx", "-fgpu-rdc", "-O2", *builtins, EXAMPLES / f"{name}.cu")
    EXAMPLE_CHECKS[name](Trial(CUVET, "sim", [program], ["graph"], tmp_path), tool)


def with_nvrtc(source: Path) -> bytes:
    _, program = nvrtc.nvrtcCreateProgram(source.read_bytes(), source.name.encode(), 0, [], [])
    options = [b"--relocatable-device-code=true", b"-I" + bytes(EXAMPLES)]
    assert nvrtc.nvrtcCompileProgram(program, len(options), options) == (nvrtc.nvrtcResult.NVRTC_SUCCESS,)
    ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    return ptx.rstrip(b"\0")


@pytest.mark.parametrize("name", EXAMPLE_CHECKS)
def test_ptxas_takes_an_example_in_real_kernels(name: str, corpus: list[Path], tmp_path: Path) -> None:
    source, by_nvcc, by_nvrtc = EXAMPLES / f"{name}.cu", tmp_path / "nvcc.ptx", tmp_path / "nvrtc.ptx"
    output(run([TOOLKIT / "bin/nvcc", "-ptx", "-rdc=true", "-lineinfo", "-o", by_nvcc, source]))
    by_nvrtc.write_bytes(with_nvrtc(source))
    named = {ptx.name: ptx for ptx in corpus}
    assert assemble(named["nvcc-hardware-plain.sm_90.ptx"], str(by_nvcc), tmp_path)
    assert assemble(named["nvrtc-language.sm_80.ptx"], f"trace,{by_nvrtc}", tmp_path)


def test_a_call_at_every_instruction_keeps_calls_whole_and_leaves_room_for_the_largest_block(
    corpus: list[Path], tmp_path: Path
) -> None:
    named = {ptx.name: ptx for ptx in corpus}
    assert assemble(named["nvcc-language-debug.sm_90.ptx"], str(COUNTING), tmp_path)
    kernels = assemble(named["nvcc-language-plain.sm_90.ptx"], str(COUNTING), tmp_path)
    assert statistics.median(registers for name, registers in kernels.items() if name.endswith(TWIN)) <= 56


def test_the_manual_shows_an_example_as_it_is() -> None:
    (shown,) = re.findall(r"```cuda\n(.*?)```", MANUAL, re.DOTALL)
    assert shown in (EXAMPLES / "branch_divergence.cu").read_text()


def test_what_kernels_logged_is_in_parquet_with_its_launch(
    program: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    trial = Trial(CUVET, "sim", [program], ["graph"], tmp_path)
    trial.record(["--instrument", f"trace,{COUNTING}"])
    output(run([CUVET.path, "export", trial.trace, "--to=parquet", "-o", "tables"]))
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    for table in ("launches", "records", "accesses", "counters"):
        database.execute(f"CREATE VIEW {table} AS FROM 'tables/{table}/*/*/*.parquet'")

    def rows(statement: str) -> list[tuple[object, ...]]:
        return database.execute(statement).fetchall()

    runs = [(launch, replay, 250 * (launch + 1)) for replay in range(3) for launch in range(2)]
    joined = "JOIN launches USING (process, launch, replay)"
    assert rows(f"SELECT launch, replay, count(*) FROM records {joined} GROUP BY 1, 2, call ORDER BY call, 1") == runs
    assert rows("SELECT launch, replay, growth FROM counters WHERE counter = 'threads' ORDER BY sequence") == runs
    assert rows("SELECT DISTINCT kernel, line, a, b, c FROM records") == [("probe", 8, 1, 2, -3)]
    assert rows("SELECT max(ctaid_x), max(tid_x) FROM records") == [(1, 249)]
    assert rows("SELECT sum(growth), max(value) FROM counters WHERE opcode = 'red'") == [(1125, 1125)]
    offsets = "count(DISTINCT address - 4 * (250 * ctaid_x + tid_x // 32 * 32 + lane))"
    assert rows(f"SELECT line, writes, bytes, count(*), {offsets} FROM accesses GROUP BY 1, 2, 3 ORDER BY 1") == [
        (7, False, 4, 2250, 1),
        (8, True, 4, 1125, 1),
    ]
    (documented,) = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
    assert rows(documented) == [(launch, replay, 64 * (launch + 1) - 2 * launch) for launch, replay, _ in runs]
