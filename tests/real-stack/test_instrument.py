"""`--instrument` on real PTX: ptxas takes the rewritten corpus, and frameworks compute what they did without it.

With `-s`, the first test prints how much memcheck adds to the kernels of each generator.
"""

import json
import os
import re
import statistics
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from corpus import architecture
from cuvet_cli import Command, Json, json_lines, output, run
from stack import CUVET, PROGRAMS, STACK, TARGET, TOOLKIT, Recording

INSTRUMENT = TARGET / "debug/examples/instrument"
EXAMPLE = Path(__file__).parents[2] / "docs/examples/first_thread.ptx"
TWIN = "__cuvet"
SASS_BYTES = 16


def assemble(ptx: Path, tools: str, folder: Path) -> dict[str, tuple[int, int]]:
    """Each kernel's registers and SASS instructions. Every kernel must have got a twin."""
    # Assembling twins of all of CUB and Thrust with -G takes minutes.
    part = "DeviceReduceKernelINS2_10policy_hubIfj" if "templates-debug" in ptx.name else ""
    rewritten, cubin = folder / ptx.name, folder / f"{ptx.name}.cubin"
    rewritten.write_text(output(run([INSTRUMENT, ptx, tools, part])))
    assembled = run([TOOLKIT / "bin/ptxas", "-v", f"-arch={architecture(ptx)}", "-o", cubin, rewritten])
    output(assembled)
    assert [it for it in re.findall("ptxas.* warning.*", assembled.stderr) if "Stack size" not in it] == [], ptx.name
    registers = dict(re.findall(r"entry function '(\S+)'.*?Used (\d+) registers", assembled.stderr, re.DOTALL))
    sections = output(run(["readelf", "--wide", "--sections", cubin]))
    sizes = dict(re.findall(r"\.text\.(\S+) +PROGBITS +\w+ \w+ (\w+)", sections))
    names = re.findall(r"\.entry\s+([\w$]+)", ptx.read_text())
    twins = [name + TWIN for name in names if part in name]
    assert twins
    assert set(registers) == {*names, *twins}, ptx.name
    return {name: (int(used), int(sizes[name], 16) // SASS_BYTES) for name, used in registers.items()}


def test_ptxas_takes_the_corpus_with_memcheck(corpus: list[Path], tmp_path: Path) -> None:
    optimized = [ptx for ptx in corpus if "debug" not in ptx.name and "lineinfo.sm_80" not in ptx.name]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assembled = list(pool.map(lambda ptx: assemble(ptx, "memcheck", tmp_path), optimized))
    pairs: dict[str, list[tuple[int, ...]]] = defaultdict(list)
    for ptx, kernels in zip(optimized, assembled, strict=True):
        generator = "CUB and Thrust" if "templates" in ptx.name else ptx.name.split("-")[0]
        pairs[generator] += [(*it, *kernels[name + TWIN]) for name, it in kernels.items() if not name.endswith(TWIN)]
    assert len(pairs) == 6
    print("\n| PTX from | Kernels | Registers | Most registers | SASS instructions |\n|---|---|---|---|---|")
    for generator, rows in sorted(pairs.items()):
        registers, code, new_registers, new_code = (statistics.median_low(it) for it in zip(*rows, strict=True))
        most = f"{max(row[0] for row in rows)} → {max(row[2] for row in rows)}"
        print(f"| {generator} | {len(rows)} | {registers} → {new_registers} | {most} | {code} → {new_code} |")


def test_ptxas_takes_the_corpus_with_all_tools(corpus: list[Path], tmp_path: Path) -> None:
    largest_first = sorted(corpus, key=lambda ptx: -ptx.stat().st_size)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assert all(pool.map(lambda ptx: assemble(ptx, f"memcheck,count,trace,{EXAMPLE}", tmp_path), largest_first))


def test_a_product_is_still_fused_across_a_probe(tmp_path: Path) -> None:
    source, ptx, rewritten = tmp_path / "fused.cu", tmp_path / "fused.ptx", tmp_path / "rewritten.ptx"
    source.write_text(
        'extern "C" __global__ void fused(float *a, float *b, float *c, float *out) {'
        "  int i = threadIdx.x; float product = a[i] * b[i]; out[i] = product - c[i]; }"
    )
    output(run([TOOLKIT / "bin/nvcc", "-ptx", "-arch=sm_90", "-o", ptx, source]))
    assert "mul.f32" in ptx.read_text()
    rewritten.write_text(output(run([INSTRUMENT, ptx, "memcheck,trace"])))
    output(run([TOOLKIT / "bin/ptxas", "-arch=sm_90", "-o", tmp_path / "fused.cubin", rewritten]))
    (disassembler,) = STACK.glob("venv/lib/*/site-packages/triton/backends/nvidia/bin/nvdisasm")
    assert re.findall(r"\bF(?:FMA|MUL|ADD)\b", output(run([disassembler, tmp_path / "fused.cubin"]))) == ["FFMA"] * 2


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
    printed, report = simulate(tmp_path, command, ["--instrument=memcheck,count,trace"])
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
