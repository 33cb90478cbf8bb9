"""The procedures of the cases that run a tool of the user's on tests/programs/kernels/launches.c."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import machine
from checks import MissingError, has_evidence, require
from cuvet_cli import Json, output
from trial import Procedure, Trial

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "docs/examples"
COUNTING = ROOT / "tests/programs/kernels/counting.ptx"
BLOCK_THREADS, BLOCK_WARPS = 250, 8
# The blocks of each launch or node, in all its runs.
BLOCKS = {"large": [400, 400], "graph": [3, 6], "turns": [1] * 300}


def _kernel(trial: Trial, tools: str, *flags: str) -> Json:
    trial.record_unchanged(["--instrument", tools, *flags])
    report = trial.report()
    has_evidence(report)
    coverage = report["instrumentation"]
    require(not coverage["launches_unfinished"], f"{coverage['launches_unfinished']} launches did not end")
    require(len(coverage["kernels"]) == 1, f"no kernel had probes: {coverage['not_checked_because']}")
    kernel: Json = coverage["kernels"][0]
    return kernel


def _counters(kernel: Json, key: str = "total") -> Json:
    return {it["name"]: it[key] for it in kernel["counters"]}


def _records_by_launch(trial: Trial) -> dict[int, int]:
    return Counter(it["launch"] for it in trial.evidence().facts("probe_record"))


def loses_nothing(*flags: str) -> Procedure:
    def procedure(trial: Trial) -> str:
        kernel, blocks = _kernel(trial, f"count,trace,{COUNTING}", *flags), BLOCKS[trial.arguments[0]]
        threads = {launch: BLOCK_THREADS * count for launch, count in enumerate(blocks)}
        require(_records_by_launch(trial) == threads, f"{kernel['records']} records, or of other launches")
        requests = [it["requests"] for it in kernel["accesses"]]
        require(requests == [BLOCK_WARPS * sum(blocks)] * 2, f"traced {requests} requests")
        require(_counters(kernel)["threads"] == sum(threads.values()), f"counted {_counters(kernel)}")
        require(_counters(kernel, "elements")["by_opcode"] == kernel["opcodes"], "the opcodes differ from count's")
        return f"all {kernel['records']} records, and exact counters"

    return procedure


def chooses(launches: Sequence[int], *flags: str) -> Procedure:
    def procedure(trial: Trial) -> str:
        _kernel(trial, str(COUNTING), *flags)
        seen = _records_by_launch(trial)
        require(seen == dict.fromkeys(launches, BLOCK_THREADS), f"records by launch: {seen}")
        return f"only launches {launches}"

    return procedure


def opcode_histogram(trial: Trial, tool: Path) -> str:
    kernel = _kernel(trial, f"count,{tool}")
    histograms, warps = _counters(kernel, "elements"), BLOCK_WARPS * sum(BLOCKS["graph"])
    require(histograms["threads_by_opcode"] == kernel["opcodes"], f"{histograms} differs from count's")
    require([histograms["warps_by_opcode"][it] for it in ("bra", "red")] == [warps] * 2, f"counted {histograms}")
    return f"{kernel['instructions']} instructions, as count has them"


def branch_divergence(trial: Trial, tool: Path) -> str:
    kernel, warps = _kernel(trial, str(tool)), BLOCK_WARPS * sum(BLOCKS["graph"])
    require(_counters(kernel) == {"branches": warps, "divergent": warps}, f"counted {_counters(kernel)}")
    masks = {tuple(it["values"][:2]) for it in trial.evidence().facts("probe_record")}
    require(masks == {(0xFFFFFFFF, 0x55555555), (0x3FFFFFF, 0x1555555)}, f"the masks are {masks}")
    places = [(it["file"], it["line"], it["records"]) for it in kernel["record_places"]]
    require(places == [("kernel.cu", 7, warps)], f"the branches are at {places}")
    return f"{warps} divergent branches at kernel.cu:7"


def memory_trace(trial: Trial, tool: Path) -> str:
    """The two arrays fit the cache, so only a line's first use misses."""
    _kernel(trial, str(tool))
    pipe = '"$0" dump --format jsonl --facts "$1" | "$2" "$3"'
    printed = output(
        trial.run(["sh", "-c", pipe, trial.cuvet.path, trial.trace, sys.executable, EXAMPLES / "cache.py"])
    )
    seen = re.findall(r"launch (\d+): (\d+) misses in (\d+) accesses", printed)
    require(seen == [("0", "16", "1125"), ("1", "16", "2250")], f"cache.py printed {printed!r}")
    return "32 misses in 3375 accesses"


# Each takes the scenario `graph`, and the example's PTX.
EXAMPLE_CHECKS: dict[str, Callable[[Trial, Path], str]] = {
    check.__name__: check for check in (opcode_histogram, branch_divergence, memory_trace)
}


def example(name: str) -> Procedure:
    def procedure(trial: Trial) -> str:
        if trial.driver == "sim":
            raise MissingError("the simulated driver may not run nvcc's PTX")
        tool = trial.folder / f"{name}.ptx"
        output(trial.run([machine.nvcc(), "-ptx", "-rdc=true", "-o", tool, EXAMPLES / f"{name}.cu"]))
        return EXAMPLE_CHECKS[name](trial, tool)

    return procedure
