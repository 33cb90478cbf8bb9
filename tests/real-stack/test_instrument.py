"""`--instrument` on real PTX: ptxas takes the rewritten corpus, and frameworks compute what they did without it.

With `-s`, the first two tests print how much memcheck adds to kernels.
"""

import json
import os
import re
import statistics
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from corpus import ARCHITECTURES, architecture
from cuvet_cli import Command, Json, json_lines, output, run
from sass import DISASSEMBLER, fault_free_paths
from stack import CUVET, PROGRAMS, TARGET, TOOLKIT, Recording

INSTRUMENT = TARGET / "debug/examples/instrument"
EXAMPLE = Path(__file__).parents[2] / "docs/examples/first_thread.ptx"
TWIN = "__cuvet"
MOST_MORE_REGISTERS = 8
MOST_PATH_RATIO = 2.5


def assemble(ptx: Path, tools: str, folder: Path) -> dict[str, int]:
    """Each kernel's registers. Every kernel must have got a twin. The cubin is named after the PTX, in `folder`."""
    # Assembling twins of all of CUB and Thrust with -G takes minutes.
    part = "DeviceReduceKernelINS2_10policy_hubIfj" if "templates-debug" in ptx.name else ""
    rewritten, cubin = folder / ptx.name, folder / f"{ptx.name}.cubin"
    rewritten.write_text(output(run([INSTRUMENT, ptx, tools, part])))
    assembled = run([TOOLKIT / "bin/ptxas", "-v", f"-arch={architecture(ptx)}", "-o", cubin, rewritten])
    output(assembled)
    assert [it for it in re.findall("ptxas.* warning.*", assembled.stderr) if "Stack size" not in it] == [], ptx.name
    registers = dict(re.findall(r"entry function '(\S+)'.*?Used (\d+) registers", assembled.stderr, re.DOTALL))
    names = re.findall(r"\.entry\s+([\w$]+)", ptx.read_text())
    twins = [name + TWIN for name in names if part in name]
    assert twins
    assert set(registers) == {*names, *twins}, ptx.name
    return {name: int(used) for name, used in registers.items()}


class Cost(NamedTuple):
    registers: int
    instructions: int
    in_loops: int

    def is_cheap_beside(self, plain: "Cost") -> bool:
        return (
            self.registers <= plain.registers + MOST_MORE_REGISTERS
            and self.instructions <= MOST_PATH_RATIO * plain.instructions
        )


def costs(ptx: Path, folder: Path) -> dict[str, tuple[Cost, Cost]]:
    """Of each kernel, without memcheck and with it."""
    registers, paths = assemble(ptx, "memcheck", folder), fault_free_paths(folder / f"{ptx.name}.cubin")
    each = {name: Cost(used, paths[name].instructions, paths[name].in_loops) for name, used in registers.items()}
    return {name: (cost, each[name + TWIN]) for name, cost in each.items() if not name.endswith(TWIN)}


def row(name: str, plain: Cost, checked: Cost) -> str:
    return f"| {name} | {plain.registers} → {checked.registers} | {plain.instructions} → {checked.instructions} |"


@pytest.mark.parametrize("sm", ARCHITECTURES)
def test_saxpy_and_a_tiled_product_stay_cheap_with_memcheck(tmp_path: Path, sm: str) -> None:
    ptx, folder = tmp_path / f"cheap.sm_{sm}.ptx", tmp_path / "rewritten"
    folder.mkdir()
    output(run([TOOLKIT / "bin/nvcc", "-ptx", f"-arch=sm_{sm}", "-o", ptx, PROGRAMS / "cheap_checks.cu"]))
    kernels = costs(ptx, folder)
    kernels["one tile"] = (
        kernels["product"][0]._replace(instructions=kernels["product"][0].in_loops),
        kernels["product"][1]._replace(instructions=kernels["product"][1].in_loops),
    )
    print("", *(row(f"{name}, sm_{sm}", *it) for name, it in kernels.items()), sep="\n")
    for name, (plain, checked) in kernels.items():
        assert checked.is_cheap_beside(plain), name
        assert checked.instructions > plain.instructions > 0, name


def test_the_corpus_stays_cheap_with_memcheck(corpus: list[Path], tmp_path: Path) -> None:
    optimized = [ptx for ptx in corpus if "debug" not in ptx.name and "lineinfo.sm_80" not in ptx.name]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assembled = list(pool.map(lambda ptx: costs(ptx, tmp_path), optimized))
    pairs: dict[str, list[tuple[Cost, Cost]]] = defaultdict(list)
    for ptx, kernels in zip(optimized, assembled, strict=True):
        for group in ("All", "CUB and Thrust" if "templates" in ptx.name else ptx.name.split("-")[0]):
            pairs[group] += kernels.values()
    assert len(pairs) == 7

    def median(kernels: tuple[Cost, ...]) -> Cost:
        return Cost(*map(statistics.median_low, zip(*kernels, strict=True)))

    medians = {group: [median(it) for it in zip(*rows, strict=True)] for group, rows in sorted(pairs.items())}
    print("", *(row(f"{group}, {len(pairs[group])} kernels", *it) for group, it in medians.items()), sep="\n")
    for group, (plain, checked) in medians.items():
        if group in ("halide", "triton"):
            # No GPU runs fewer threads for as many registers.
            assert checked.registers <= 32 and checked.instructions <= MOST_PATH_RATIO * plain.instructions, group
        else:
            assert checked.is_cheap_beside(plain), group


def test_ptxas_takes_the_corpus_with_all_tools(corpus: list[Path], tmp_path: Path) -> None:
    largest_first = sorted(corpus, key=lambda ptx: -ptx.stat().st_size)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assert all(pool.map(lambda ptx: assemble(ptx, f"memcheck,count,trace,{EXAMPLE}", tmp_path), largest_first))


def test_ptxas_takes_the_corpus_with_racecheck_and_initcheck(corpus: list[Path], tmp_path: Path) -> None:
    """CUB and Thrust, and the other architecture, would take long and add no kind of instruction."""
    chosen = [ptx for ptx in corpus if "sm_90" in ptx.name and not re.search("templates|lineinfo|nvrtc", ptx.name)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assert all(pool.map(lambda ptx: assemble(ptx, "racecheck,initcheck", tmp_path), chosen))


@pytest.mark.parametrize("tools", ["memcheck", "memcheck,trace"])
def test_a_product_is_still_fused_across_a_probe(tmp_path: Path, tools: str) -> None:
    source, ptx, rewritten = tmp_path / "fused.cu", tmp_path / "fused.ptx", tmp_path / "rewritten.ptx"
    source.write_text(
        'extern "C" __global__ void fused(float *a, float *b, float *c, float *out) {'
        "  int i = threadIdx.x; float product = a[i] * b[i]; out[i] = product - c[i]; }"
    )
    output(run([TOOLKIT / "bin/nvcc", "-ptx", "-arch=sm_90", "-o", ptx, source]))
    assert "mul.f32" in ptx.read_text()
    rewritten.write_text(output(run([INSTRUMENT, ptx, tools])))
    output(run([TOOLKIT / "bin/ptxas", "-arch=sm_90", "-o", tmp_path / "fused.cubin", rewritten]))
    found = re.findall(r"\bF(?:FMA|MUL|ADD)\b", output(run([DISASSEMBLER, tmp_path / "fused.cubin"])))
    assert set(found) == {"FFMA"}
    assert len(found) >= 2


def test_with_no_tool_the_rewrite_is_the_source(corpus: list[Path]) -> None:
    assert [ptx.name for ptx in corpus if output(run([INSTRUMENT, ptx])) != ptx.read_text()] == []


def simulate(folder: Path, command: Command, options: list[str], **env: str) -> tuple[str, Json]:
    trace = folder / "trace.cuvet"
    env |= {"DEV": "CUDA:PTX", "CACHELEVEL": "0"}
    recording = Recording(
        trace, run([CUVET.path, "record", "-o", trace, "--driver=sim", *options, "--", *command], env)
    )
    return output(recording.program), recording.report()


@pytest.mark.parametrize("program", ["halide", "tinygrad", "tinygrad-graph"])
def test_frameworks_are_unchanged_and_counted_exactly(tmp_path: Path, program: str) -> None:
    random = np.random.default_rng(3)
    np.save(tmp_path / "image.npy", random.random((26, 34), dtype=np.float32))
    shapes = {"inputs": (32, 8), "targets": (32, 4), "first": (8, 16), "second": (16, 4)}
    arrays: Json = {name: random.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    np.savez(tmp_path / "arrays.npz", **arrays)
    command: Command = [sys.executable, PROGRAMS / "halide_blur.py", tmp_path / "image.npy"]
    if program != "halide":
        options = ["--steps=4", "--rate=0.05", *["--jit"] * program.endswith("graph")]
        command = [sys.executable, PROGRAMS / "tinygrad_train.py", tmp_path / "arrays.npz", *options]

    plain, _ = simulate(tmp_path, command, [], CUVET_SIM_COUNTS=str(tmp_path / "counts"))
    printed, report = simulate(tmp_path, command, ["--instrument=memcheck,racecheck,initcheck,count,trace"])
    # Only alone does memcheck test whole runs of accesses.
    alone, its_report = simulate(tmp_path, command, ["--instrument=memcheck"])
    assert (alone, its_report["findings"]) == (plain, [])
    assert json.loads(printed)
    assert printed == plain
    assert report["findings"] == []
    assert [it for it in report["not_checked"] if "warm-up" not in it["why"]] == []
    assert report["instrumentation"]["launches_checked"] == report["summary"]["kernels"] > 0

    expected: dict[str, Counter[str]] = defaultdict(Counter)
    for launch in json_lines((tmp_path / "counts").read_text()):
        expected[launch["kernel"]] += figures(launch["instructions"], launch["global"], launch["shared"])
    kernels = report["instrumentation"]["kernels"]
    assert {it["name"]: figures(it["opcodes"], it["global_bytes"], it["shared_bytes"]) for it in kernels} == expected


def figures(opcodes: Json, in_global: Json, in_shared: Json) -> Counter[str]:
    spaces = {"global": in_global, "shared": in_shared}
    return +Counter(opcodes | {f"{space} {key}": it[key] for space, it in spaces.items() for key in it})
