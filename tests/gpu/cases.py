"""The programs of the GPU suite and its cases. A new case is one row of `CASES`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import inside_kernels as inside
from checks import (
    Check,
    agrees_with_profiler,
    blames,
    calls,
    counts,
    describes_every_launch,
    describes_the_probe,
    fails_the_gate_at,
    initializes_through_wrappers,
    is_inside,
    loads_through_library_calls,
    works_inside,
)
from overhead import slows_by_at_most

SOURCES = Path(__file__).parent / "programs"


@dataclass(frozen=True)
class Program:
    source: str
    """A file of programs/ that takes a scenario's name as its argument, or a C file of tests/programs/faults."""
    modules: Sequence[str] = ()
    nvcc_flags: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    record_flags: Sequence[str] = ()
    tolerated: frozenset[str] = frozenset()
    """Rules that may fire in any case, since the framework's habits decide."""
    listing: str | None = None
    """The pattern that finds the scenarios' names in the source, where each of them is a case."""

    def listed(self) -> list[str]:
        return re.findall(self.listing, (SOURCES / self.source).read_text()) if self.listing else []

    @property
    def is_twin(self) -> bool:
        """It prints nothing, may run no kernel, and is faulty if it is given an argument."""
        return self.source.endswith(".c")


@dataclass(frozen=True)
class Case:
    program: str
    scenario: str
    finding: str | None = None
    """The only rule that must fire; with none, all must stay silent."""
    checks: Sequence[Check] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    label: str | None = None
    """Tells apart the cases that share a scenario."""
    question: int | None = None
    procedure: inside.Procedure | None = None
    """Takes the place of the usual runs and checks."""
    needs_refusal: bool = False
    """The driver's manual leaves open whether the fault is one, so the rule must fire only if a call is refused."""

    @property
    def name(self) -> str:
        return f"{self.program}/{self.label or self.scenario}"

    @property
    def is_timed(self) -> bool:
        return self.program == "speed" or self.scenario == "launch-bound"

    @property
    def part(self) -> str:
        if self.is_timed:
            return "speed"
        if self.procedure:
            return "kernels"
        return "frameworks" if PROGRAMS[self.program].modules else "basics"

    @property
    def runs_alone(self) -> bool:
        # A timed case needs a quiet machine, and memcheck leaves a misaligned access to fault the device.
        if self.is_timed or (self.procedure and self.scenario.startswith("misaligned")):
            return True
        # Where processes share a GPU through MPS, a device fault in one ends the others' work too.
        return self.scenario == "device-fault" or (self.scenario, self.finding) == ("faulty", ILLEGAL)


# In the order in which they run.
PARTS = ["basics", "frameworks", "speed", "kernels"]

BUDGET = "1GiB"
MIB = 1 << 20
READBACK, ILLEGAL, OVER_BUDGET = "readback-per-run", "illegal-address", "over-budget"
HABITS = frozenset({"sync-per-run", "alloc-per-run"})

# Programs of tests/programs/faults, each run as it is and as its correct twin, and the rule that must fire.
TWINS = {
    "graph_workspace": ILLEGAL,
    "race_free": "stream-race",
    "race_free_captured": "stream-race",
    "race_threads": "stream-race",
    "pool_reuse": "stream-race",
    "swallowed_fault": ILLEGAL,
    "readback_per_parameter": READBACK,
    "graph_per_token": "leak",
    "other_device_current": "context-mismatch",
    "other_device_stream": "context-mismatch",
    "thread_without_context": "context-mismatch",
    "failure_cascade": ILLEGAL,
    "double_free": "invalid-free",
    "interior_free": "invalid-free",
    "misaligned_fill": "misaligned",
    "scratch_per_run": "alloc-per-run",
    "constant_per_run": "upload-per-run",
    "growing_cache": "leak",
}

WITH_PTX = ["-lineinfo", "-gencode=arch=compute_90,code=compute_90"]
TABLE_ROW = r'\{"([a-z-]+)", \w+[,}]'

PROGRAMS = {
    "driver": Program("driver_cases.py"),
    "nvcc": Program("runtime_cases.cu"),
    "nvcc-per-thread": Program("runtime_cases.cu", nvcc_flags=["--default-stream=per-thread"]),
    # NCCL needs a network interface even for one rank.
    "torch": Program("torch_cases.py", ["torch"], env={"NCCL_SOCKET_IFNAME": "lo"}, tolerated=HABITS),
    "cupy": Program("cupy_cases.py", ["cupy"], tolerated=HABITS),
    "triton": Program("triton_cases.py", ["triton", "torch"], tolerated=HABITS),
    # Without the first variable JAX falls back to the CPU; without the second it takes most of the GPU's memory.
    # The third keeps XLA's search for fast kernels, a loop with readbacks of its own, from hiding a case's result.
    "jax": Program(
        "jax_cases.py",
        ["jax"],
        env={
            "JAX_PLATFORMS": "cuda",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "XLA_FLAGS": "--xla_gpu_autotune_level=0",
        },
        tolerated=HABITS,
    ),
    **{f"c/{name}": Program(f"../../programs/faults/{name}.c", record_flags=["--hash-uploads"]) for name in TWINS},
    "memcheck/planted": Program("../../programs/kernels/planted.c", listing=TABLE_ROW),
    "memcheck/routes": Program("../../programs/kernels/routes.c", listing=r"ROUTE\((?!name\))(\w+)\)"),
    "memcheck/nvcc": Program("kernel_faults.cu", nvcc_flags=WITH_PTX, listing=TABLE_ROW),
    "redzone/driver": Program("../../programs/kernels/guarded.c", listing=r"TWIN\((?!name\))(\w+)\)"),
    "redzone/cubin": Program("kernel_faults.cu"),
    "speed": Program("kernel_speed.cu", nvcc_flags=WITH_PTX, listing=TABLE_ROW),
}

QUESTIONS = {
    1: "Does the runtime initialize when the resolver hands it wrappers?",
    2: "Do all launches, copies and allocations go through the public functions?",
    3: "Does the runtime load modules through cuLibraryLoadData?",
    4: "Are names and parameters known for lazily loaded kernels, and during capture?",
}

ONE_UPLOAD_ONE_READBACK = counts(kernels=20, htod=(1, 2 * MIB), dtoh=(1, 4), peak=2 * MIB)
LAZY, EAGER = {"CUDA_MODULE_LOADING": "LAZY"}, {"CUDA_MODULE_LOADING": "EAGER"}
TORCH_ALLOCATOR = ["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"]  # its new and its old name
EXPANDABLE = dict.fromkeys(TORCH_ALLOCATOR, "expandable_segments:True")
STREAM_ORDERED = dict.fromkeys(TORCH_ALLOCATOR, "backend:cudaMallocAsync")
UNPOOLED = {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}


def each_scenario(program: str, procedure: inside.Procedure) -> list[Case]:
    return [Case(program, scenario, procedure=procedure) for scenario in PROGRAMS[program].listed()]


def planted_fault(scenario: str) -> Case:
    finds = inside.finds_or_lists if scenario == "registered" else inside.finds
    return Case("memcheck/planted", scenario, procedure=finds(("kernel.cu", 7)))


def marked_fault(scenario: str) -> Case:
    """Memcheck must name the line that is marked with the scenario or, if none is, stay silent."""
    source = PROGRAMS["memcheck/nvcc"].source
    for number, line in enumerate((SOURCES / source).read_text().splitlines(), 1):
        if scenario in line.partition("// fault: ")[2].split(", "):
            return Case("memcheck/nvcc", scenario, procedure=inside.finds((source, number)))
    return Case("memcheck/nvcc", scenario, procedure=inside.leaves_alone)


CASES = [
    Case("driver", "clean", None, [ONE_UPLOAD_ONE_READBACK, describes_every_launch]),
    Case("driver", "readback", READBACK),
    Case("driver", "out-of-bounds", ILLEGAL),
    Case("driver", "use-after-free", ILLEGAL),
    Case("driver", "device-fault", ILLEGAL, [blames("wild_store")]),
    Case("driver", "over-budget", OVER_BUDGET),
    #
    Case("nvcc", "clean", None, [initializes_through_wrappers], question=1),
    Case("nvcc", "clean", None, [ONE_UPLOAD_ONE_READBACK], label="counts", question=2),
    Case("nvcc", "clean", None, [loads_through_library_calls], LAZY, label="load-lazy", question=3),
    Case("nvcc", "clean", None, [loads_through_library_calls], EAGER, label="load-eager", question=3),
    Case("nvcc", "first-launch", None, [describes_the_probe], LAZY, question=4),
    Case("nvcc", "capture", None, [describes_the_probe, calls("cuGraphLaunch")], LAZY, question=4),
    Case("nvcc", "pipeline"),
    Case("nvcc", "readback", READBACK),
    Case("nvcc", "out-of-bounds", ILLEGAL),
    Case("nvcc", "use-after-free", ILLEGAL),
    Case("nvcc", "device-fault", ILLEGAL, [blames("wild_store")]),
    Case("nvcc", "over-budget", OVER_BUDGET),
    Case("nvcc-per-thread", "clean", None, [ONE_UPLOAD_ONE_READBACK, calls("cuLaunchKernel_ptsz")]),
    Case("nvcc-per-thread", "readback", READBACK),
    #
    Case("torch", "clean", None, [initializes_through_wrappers], question=1),
    Case("torch", "clean", None, [agrees_with_profiler], label="counts", question=2),
    Case("torch", "libraries", None, [agrees_with_profiler], label="library-counts", question=2),
    Case("torch", "graph", None, [agrees_with_profiler], label="graph-counts", question=2),
    Case("torch", "clean", None, [loads_through_library_calls], label="load", question=3),
    Case("torch", "libraries", None, [describes_every_launch], LAZY, question=4),
    Case("torch", "graph", None, [describes_every_launch, calls("cuGraphLaunch")], LAZY, question=4),
    Case("torch", "libraries", None, [calls("cuMemMap")], EXPANDABLE, label="expandable-segments"),
    Case("torch", "clean", None, [calls("cuMemFreeAsync")], STREAM_ORDERED, label="stream-ordered"),
    Case("torch", "libraries", None, [works_inside("cublas")], label="cublas"),
    Case("torch", "sparse", None, [works_inside("cusparse"), calls("cusparseSpMM")], label="cusparse"),
    Case("torch", "collective", None, [calls("ncclAllReduce"), calls("ncclAllGather")], label="nccl"),
    Case("torch", "profiled"),
    Case("torch", "launch-bound", procedure=slows_by_at_most(percent=2)),
    Case("torch", "readback", READBACK),
    Case("torch", "readback", READBACK, [fails_the_gate_at("torch_cases.py", "largest.item()")], label="gate"),
    Case("torch", "ranges", READBACK, [is_inside("serve", "decode")]),
    Case("torch", "out-of-bounds", ILLEGAL),
    Case("torch", "freed-tensor", ILLEGAL, env={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}),
    Case("torch", "use-after-free", ILLEGAL),
    Case("torch", "device-fault", ILLEGAL, [blames("wild_store")]),
    Case("torch", "over-budget", OVER_BUDGET),
    #
    Case("cupy", "clean", None, [describes_every_launch]),
    Case("cupy", "clean", None, [agrees_with_profiler], label="counts", question=2),
    Case("cupy", "readback", READBACK),
    Case("cupy", "out-of-bounds", ILLEGAL),
    Case("cupy", "use-after-free", ILLEGAL),
    Case("cupy", "unpooled", ILLEGAL),
    Case("cupy", "device-fault", ILLEGAL, [blames("wild_store")]),
    Case("cupy", "over-budget", OVER_BUDGET),
    #
    Case("triton", "clean", None, [describes_every_launch]),
    Case("triton", "clean", None, [agrees_with_profiler], label="counts", question=2),
    Case("triton", "readback", READBACK),
    Case("triton", "out-of-bounds", ILLEGAL),
    Case("triton", "use-after-free", ILLEGAL),
    Case("triton", "device-fault", ILLEGAL, [blames("wild_store")]),
    Case("triton", "over-budget", OVER_BUDGET),
    #
    Case("jax", "clean"),
    Case("jax", "libraries"),
    Case("jax", "libraries", env={"XLA_FLAGS": ""}, label="autotuned"),
    Case("jax", "readback", READBACK),
    Case("jax", "out-of-bounds", ILLEGAL, env=UNPOOLED),
    Case("jax", "use-after-free", ILLEGAL, env=UNPOOLED),
    Case("jax", "device-fault", ILLEGAL, [blames("wild_store")]),
    Case("jax", "over-budget", OVER_BUDGET),
    #
    *(
        Case(f"c/{name}", scenario, finding, needs_refusal=bool(finding) and name == "other_device_current")
        for name, rule in TWINS.items()
        for scenario, finding in (("correct", None), ("faulty", rule))
    ),
    #
    *map(planted_fault, PROGRAMS["memcheck/planted"].listed()),
    *each_scenario("memcheck/routes", inside.finds()),
    *map(marked_fault, PROGRAMS["memcheck/nvcc"].listed()),
    Case("memcheck/planted", "unguarded-grid", label="tool-count", procedure=inside.counts_the_bytes),
    Case("memcheck/planted", "unguarded-grid", label="tool-trace", procedure=inside.traces_the_sectors),
    *each_scenario("redzone/driver", inside.redzone_finds),
    Case("redzone/cubin", "overrun-store", procedure=inside.redzone_finds_without_ptx),
    *each_scenario("speed", inside.compares_speed),
    Case("speed", "matmul", label="gpu-times", procedure=inside.times_agree),
]
