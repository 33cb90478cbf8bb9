"""The programs of the GPU suite and its cases. A new case is one row of `CASES`.

A new scenario is one function in programs/.

Most cases run their program without and with `cuvet record`. One passes if both runs succeed with the same standard
output, the trace is complete and holds a kernel, the expected rule fires, no other rule gives an error, and the case's
own checks hold. Any other warning is named in the row and fails nothing, except one of the rule that a correct twin is
there for.

Each of the driver API, nvcc, PyTorch, CuPy, Triton and JAX has a correct program and five planted faults: a readback in
each step, an out-of-bounds copy, a use after free, a device fault and an allocation over the budget. Where a
framework's own checks would stop a fault, a driver call on the framework's memory plants it. `torch/gate` requires that
`.item()` in the loop fails `cuvet check` at its line. `torch/ranges` requires that PyTorch's NVTX ranges name a
finding, and `torch/freed-tensor` and `cupy/unpooled` that a use after free shows with the framework's pool off.

`torch/cublas`, `torch/cusparse` and `torch/nccl` require successful calls of those libraries, and no error.

JAX runs with XLA's autotuning off, so that a fault in telling it from the program's own loop fails only one case.
`jax/autotuned` has it on, and requires no error.

`mpi/*` run two ranks on one GPU, with and without a readback in each step. `mpi/ucx` sends device memory through UCX,
and is `MISSING` unless that MPI has a UCX with CUDA support, as conda-forge's Open MPI 5 does.

The `c/*` cases build programs of `tests/programs/faults` and run each with its correct twin: a stale graph, races (one
in an NVTX pool), swallowed errors, wrong contexts, bad frees, leaks, and allocations and uploads in each run. They need
no kernel in the trace. On a machine with one device, a second context stands in for the second device. Each is one row
of `TWINS`. `other_device_current` must give its finding only if the driver refuses the launch; the row says if it does
not.

These cases look inside kernels. A correct run must print what it does without cuvet and give no error; a faulty one
must give exactly one.

- `memcheck/planted/*`, `memcheck/routes/*`: `--instrument memcheck` finds each fault of `tests/programs/kernels`, by
  each way to load and launch. `tool-count` and `tool-trace` require exact bytes and sectors. On a GPU that can reach
  pageable memory, `registered` may be listed as not checked instead.
- `memcheck/nvcc/*`: It names the line of six faults in CUDA C++ (`-lineinfo`, a fatbin with PTX), and leaves a
  grid-wide sync, the device heap and virtual calls alone.
- `triton/memcheck*`, `cupy/memcheck*`: It finds an overrun by one element, and checks a matrix product on tensor cores
  and CuPy's own kernels without changing their results. `tool-count` requires exact bytes.
- `redzone/driver/*`, `redzone/cubin/*`: `--redzone` finds a write past each kind of allocation, and one by a kernel
  with no PTX.
- `host/races/*`, `host/correct/*`, `torch/host-race`: `--check-host` finds each race of `tests/programs/host`, and an
  early read in PyTorch. Signal handlers, system calls and host functions work beside the driver's protected pages.
- `speed/*`: Memcheck leaves the results of saxpy, a reduction, a stencil, a tiled matrix product, a gather and a
  histogram unchanged.
- `speed/gpu-times`: The times of `--gpu-times` add up to between 0.5 and 1.05 of what the program's own events measure.

A speed row gives the device time of ten launches without cuvet, and memcheck's ratio to that. It says whether the ratio
meets its target of 1.3. A missed target fails nothing.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import host_races
import inside_kernels as inside
import pytorch_programs
import tools
from checks import (
    Check,
    agrees_with_profiler,
    blames,
    calls,
    counts,
    describes_every_launch,
    describes_the_probe,
    fails_the_gate_at,
    has_processes,
    initializes_through_wrappers,
    is_inside,
    loads_through_library_calls,
    works_inside,
)
from gains import predicts
from overhead import slows_by_at_most
from questions import asks, asks_if_it_runs, function_is_refused, recording_works, sizes_are_unrounded
from trial import Procedure

SOURCES = Path(__file__).parent / "programs"


@dataclass(frozen=True)
class Program:
    source: str
    """A file of programs/ that takes a scenario's name as its argument, or one of tests/programs or tests/doubles."""
    modules: Sequence[str] = ()
    nvcc_flags: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    record_flags: Sequence[str] = ()
    has_ptx: bool = False
    launcher: Sequence[str] = ()
    prerequisites: Sequence[str] = ()
    """If one of these cases fails, the program's others would too, and are not run."""
    listing: str | None = None
    """The pattern that finds the scenarios' names in the source, where each of them is a case."""

    def listed(self) -> list[str]:
        names = re.findall(self.listing, (SOURCES / self.source).read_text()) if self.listing else []
        return [name.replace("_", "-") for name in names] if self.modules else names

    @property
    def is_twin(self) -> bool:
        """It prints nothing, may run no kernel, and is faulty if it is given an argument."""
        return self.source.endswith(".c")

    @property
    def is_of_doubles(self) -> bool:
        return Path(self.source).is_relative_to(pytorch_programs.DOUBLES)


@dataclass(frozen=True)
class Case:
    program: str
    scenario: str
    finding: str | None = None
    """The rule that must fire. No other may give an error."""
    checks: Sequence[Check] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    label: str | None = None
    """Tells apart the cases that share a scenario."""
    question: int | None = None
    procedure: Procedure | None = None
    """Takes the place of the usual runs and checks."""
    needs_refusal: bool = False
    """The driver's manual leaves open whether the fault is one, so the rule must fire only if a call is refused."""
    forbidden: frozenset[str] = frozenset()
    """The rules that may not even warn."""

    @property
    def name(self) -> str:
        group = "programs" if PROGRAMS[self.program].is_of_doubles else self.program
        return f"{group}/{self.label or self.scenario}"

    @property
    def arguments(self) -> Sequence[str]:
        program = PROGRAMS[self.program]
        if program.is_of_doubles:
            return pytorch_programs.CASES[self.scenario].arguments
        return [] if program.is_twin and self.scenario == "correct" else [self.scenario]

    @property
    def is_timed(self) -> bool:
        return self.program in ("speed", "gains") or self.scenario == "launch-bound"

    @property
    def is_prerequisite(self) -> bool:
        return any(self.name in program.prerequisites for program in PROGRAMS.values())

    @property
    def prerequisites(self) -> Sequence[str]:
        """A question is asked whatever else fails."""
        return () if self.question or self.is_prerequisite else PROGRAMS[self.program].prerequisites

    @property
    def part(self) -> str:
        program = PROGRAMS[self.program]
        if self.is_timed:
            return "speed"
        if program.modules:
            return "programs" if program.is_of_doubles else "frameworks"
        if self.question or self.is_prerequisite:
            return "smoke"
        return "kernels" if self.procedure else "basics"

    @property
    def limit_seconds(self) -> int:
        """For one command, so that a hang costs little."""
        return {"smoke": 30, "basics": 60, "kernels": 60}.get(self.part, 150)

    @property
    def keeps_recording(self) -> bool:
        """PyTorch's recordings are worth having even if the case passes: they are what the doubles stand in for."""
        return "torch" in PROGRAMS[self.program].modules and not self.is_timed

    @property
    def runs_alone(self) -> bool:
        # A timed case needs a quiet machine, and memcheck leaves a misaligned access to fault the device.
        # `figures` reads the whole device's free memory.
        if self.is_timed or (self.procedure and self.scenario.startswith(("misaligned", "figures"))):
            return True
        # Where processes share a GPU through MPS, a device fault in one ends the others' work too.
        if self.name in ("cupy/use-after-free", "triton/use-after-free"):
            return True
        return self.scenario in ("device-fault", "bad-index") or (self.scenario, self.finding) == ("faulty", ILLEGAL)


# In the order in which they start: after the smoke part, the likeliest to fail first.
PARTS = ["smoke", "frameworks", "programs", "kernels", "basics", "speed"]

MIB = 1 << 20
READBACK, ILLEGAL, OVER_BUDGET = "readback-per-run", "illegal-address", "over-budget"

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

TABLE_ROW = r'\{"([a-z-]+)", \w+[,}]'
DRIVER, RUNTIME, TORCH, MEMCHECK = "driver/records", "nvcc/records", "torch/records", "driver/memcheck"

# NCCL needs a network interface even for one rank.
NCCL = {"NCCL_SOCKET_IFNAME": "lo"}
# Open MPI refuses to run as root or on more ranks than cores, and version 4 wants an ssh that it would not use.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_plm_rsh_agent": "false",
}
# Open MPI takes UCX only where there is a network card for it, unless told otherwise.
THROUGH_UCX = {
    "OMPI_MCA_opal_common_ucx_tls": "any",
    "OMPI_MCA_opal_common_ucx_devices": "any",
    "OMPI_MCA_pml_ucx_priority": "100",
    "OMPI_MCA_opal_cuda_support": "1",
    "UCX_TLS": "self,sm,cuda_copy",
}
# Without the first variable JAX falls back to the CPU; without the second it takes most of the GPU's memory.
# The third keeps XLA's search for fast kernels, a loop with readbacks of its own, from hiding a case's result.
JAX = {"JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_FLAGS": "--xla_gpu_autotune_level=0"}


def with_ptx(source: str) -> Program:
    return Program(source, nvcc_flags=["-lineinfo"], has_ptx=True, prerequisites=[RUNTIME, MEMCHECK], listing=TABLE_ROW)


def in_c(source: str, listing: str, prerequisite: str) -> Program:
    return Program(f"../../programs/kernels/{source}", prerequisites=[prerequisite], listing=listing)


PROGRAMS = {
    "driver": Program("driver_cases.py", prerequisites=[DRIVER]),
    "nvcc": Program("runtime_cases.cu", prerequisites=[RUNTIME]),
    "nvcc-per-thread": Program("runtime_cases.cu", nvcc_flags=["--default-stream=per-thread"], prerequisites=[RUNTIME]),
    "torch": Program("torch_cases.py", ["torch"], env=NCCL, prerequisites=[TORCH]),
    "models": Program("torch_models.py", ["torch"], prerequisites=[TORCH], listing=r"def case_(\w+)\("),
    "gains": Program("torch_gains.py", ["torch"], env={"DOUBLES_KERNEL_US": "500"}, prerequisites=[TORCH]),
    "cupy": Program("cupy_cases.py", ["cupy"], prerequisites=["cupy/records"]),
    "triton": Program("triton_cases.py", ["triton", "torch"], prerequisites=["triton/records"]),
    "jax": Program("jax_cases.py", ["jax"], env=JAX, prerequisites=["jax/records"]),
    "mpi": Program("mpi_cases.py", ["mpi4py"], env=OPEN_MPI, launcher=["mpiexec", "-n", "2"], prerequisites=[DRIVER]),
    **{
        f"programs/{source.stem}": Program(
            str(source),
            ["torch"],
            env=NCCL | pytorch_programs.ENV,
            prerequisites=[TORCH],
        )
        for source in (case.program for case in pytorch_programs.CASES.values())
    },
    **{
        f"c/{name}": Program(f"../../programs/faults/{name}.c", record_flags=["--hash-uploads"], prerequisites=[DRIVER])
        for name in TWINS
    },
    "memcheck/planted": in_c("planted.c", TABLE_ROW, MEMCHECK),
    "memcheck/routes": in_c("routes.c", r"ROUTE\((?!name\))(\w+)\)", MEMCHECK),
    "memcheck/nvcc": with_ptx("kernel_faults.cu"),
    "tools": in_c("launches.c", TABLE_ROW, MEMCHECK),
    "racecheck": in_c("shared_races.c", TABLE_ROW, MEMCHECK),
    "initcheck": in_c("unwritten.c", TABLE_ROW, MEMCHECK),
    "redzone/driver": in_c("guarded.c", r"TWIN\((\w+)\)", DRIVER),
    "guard/driver": in_c("guard_pages.c", r"TWIN\((\w+)\)", DRIVER),
    "guard/unseen": in_c("guard_pages.c", r"ALONE\((?!importer|full)(\w+)\)", DRIVER),
    "guard/torch": Program("torch_cases.py", ["torch"], prerequisites=[TORCH]),
    "redzone/cubin": Program("kernel_faults.cu", prerequisites=[RUNTIME]),
    **{
        f"host/{name}": Program(f"../../programs/host/{name}.c", prerequisites=[DRIVER], listing=TABLE_ROW)
        for name in ("races", "correct")
    },
    "speed": with_ptx("kernel_speed.cu"),
}

ONE_UPLOAD_ONE_READBACK = counts(kernels=20, htod=(1, 2 * MIB), dtoh=(1, 4), peak=2 * MIB)
LAZY, EAGER = {"CUDA_MODULE_LOADING": "LAZY"}, {"CUDA_MODULE_LOADING": "EAGER"}
TORCH_ALLOCATOR = ["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"]  # its new and its old name
EXPANDABLE = dict.fromkeys(TORCH_ALLOCATOR, "expandable_segments:True")
STREAM_ORDERED = dict.fromkeys(TORCH_ALLOCATOR, "backend:cudaMallocAsync")
UNPOOLED = {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}
BLOCKING = {"CUDA_LAUNCH_BLOCKING": "1"}
UNCACHED = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
# With no accelerators a reduction is compiled at run time too, and is not one of CUB's that come built.
CUPY_PTX = {"CUPY_COMPILE_WITH_PTX": "1", "CUPY_ACCELERATORS": ""}


def asking(number: int, program: str, scenario: str, label: str, check: Check, env: Mapping[str, str] = LAZY) -> Case:
    procedure = asks_if_it_runs(check) if number == 1 else asks(check)
    return Case(program, scenario, env=env, label=label, question=number, procedure=procedure)


def each_scenario(program: str, procedure: Procedure) -> list[Case]:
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


_TRITON_LINES = (SOURCES / "triton_cases.py").read_text().splitlines()
TRITON_STORE = ("triton_cases.py", 1 + _TRITON_LINES.index("    tl.store(values + offsets, 7.0, mask=offsets < count)"))

CASES = [
    *(
        Case(program, "clean", label="records", procedure=recording_works)
        for program in ("driver", "nvcc", "torch", "cupy", "triton", "jax")
    ),
    Case("driver", "clean", label="memcheck", procedure=inside.checks_every_launch),
    #
    asking(1, "nvcc", "clean", "resolver", initializes_through_wrappers),
    asking(1, "torch", "clean", "resolver", initializes_through_wrappers),
    asking(2, "nvcc", "clean", "counts", ONE_UPLOAD_ONE_READBACK),
    asking(2, "torch", "clean", "counts", agrees_with_profiler),
    asking(2, "torch", "libraries", "library-counts", agrees_with_profiler),
    asking(2, "torch", "graph", "graph-counts", agrees_with_profiler),
    asking(2, "cupy", "clean", "counts", agrees_with_profiler),
    asking(2, "triton", "clean", "counts", agrees_with_profiler),
    asking(3, "nvcc", "clean", "load-lazy", loads_through_library_calls),
    asking(3, "nvcc", "clean", "load-eager", loads_through_library_calls, EAGER),
    asking(3, "torch", "clean", "load", loads_through_library_calls),
    asking(4, "nvcc", "first-launch", "first-launch", describes_the_probe),
    asking(4, "nvcc", "capture", "captured-launch", describes_the_probe),
    asking(4, "nvcc", "no-parameters", "no-parameters", describes_every_launch),
    asking(4, "torch", "libraries", "library-launches", describes_every_launch),
    asking(4, "torch", "graph", "captured-launches", describes_every_launch),
    Case("driver", "sizes", question=5, procedure=sizes_are_unrounded),
    Case("driver", "other-context", question=6, procedure=function_is_refused),
    #
    Case("driver", "clean", None, [ONE_UPLOAD_ONE_READBACK, describes_every_launch]),
    Case("driver", "no-parameters", None, [describes_every_launch]),
    Case("driver", "readback", READBACK),
    Case("driver", "out-of-bounds", ILLEGAL),
    Case("driver", "use-after-free", ILLEGAL),
    Case("driver", "device-fault", ILLEGAL, [blames("wild_store")]),
    Case("driver", "over-budget", OVER_BUDGET),
    #
    Case("nvcc", "clean"),
    Case("nvcc", "capture", None, [calls("cuGraphLaunch")]),
    Case("nvcc", "pipeline"),
    Case("nvcc", "readback", READBACK),
    Case("nvcc", "out-of-bounds", ILLEGAL),
    Case("nvcc", "use-after-free", ILLEGAL),
    Case("nvcc", "device-fault", ILLEGAL, [blames("wild_store")]),
    Case("nvcc", "over-budget", OVER_BUDGET),
    Case("nvcc-per-thread", "clean", None, [ONE_UPLOAD_ONE_READBACK, calls("cuLaunchKernel_ptsz")]),
    Case("nvcc-per-thread", "readback", READBACK),
    #
    Case("torch", "clean"),
    Case("torch", "graph", None, [calls("cuGraphLaunch")]),
    Case("torch", "libraries", None, [calls("cuMemMap")], EXPANDABLE, label="expandable-segments"),
    Case("torch", "clean", None, [calls("cuMemFreeAsync")], STREAM_ORDERED, label="stream-ordered"),
    Case("torch", "libraries", None, [works_inside("cublas")], label="cublas"),
    Case("torch", "sparse", None, [works_inside("cusparse"), calls("cusparseSpMM")], label="cusparse"),
    Case("torch", "collective", None, [calls("ncclAllReduce"), calls("ncclAllGather")], label="nccl"),
    Case("torch", "profiled"),
    Case("torch", "pinned", label="host-race", procedure=host_races.finds_in("pinned-read-early")),
    Case("torch", "launch-bound", procedure=slows_by_at_most(percent=2)),
    Case("torch", "readback", READBACK),
    Case("torch", "readback", READBACK, [fails_the_gate_at("torch_cases.py", "largest.item()")], label="gate"),
    Case("torch", "ranges", READBACK, [is_inside("serve", "decode")]),
    Case("torch", "out-of-bounds", ILLEGAL),
    Case("torch", "freed-tensor", ILLEGAL, env=UNCACHED),
    Case("torch", "use-after-free", ILLEGAL),
    Case("torch", "device-fault", ILLEGAL, [blames("wild_store")]),
    Case("torch", "bad-index", "failed-call", [blames("most likely kernel `at::native::vectorized_gather")]),
    Case("torch", "bad-index", "failed-call", [blames("the wait of `CUDA_LAUNCH")], BLOCKING, label="launch-blocking"),
    Case("torch", "unwaited-batch", "stream-race", [calls("cudnnBackendExecute")]),
    Case("torch", "over-budget", OVER_BUDGET),
    *(Case("models", name) for name in PROGRAMS["models"].listed()),
    #
    Case("cupy", "clean", None, [describes_every_launch]),
    Case("cupy", "overrun", env=CUPY_PTX, label="memcheck", procedure=inside.finds()),
    Case("cupy", "arithmetic", env=CUPY_PTX, label="memcheck-arithmetic", procedure=inside.checks_every_launch),
    Case("cupy", "overrun", env=CUPY_PTX, label="tool-count", procedure=inside.counts_the_stores("store_below", 1024)),
    Case("cupy", "readback", READBACK),
    Case("cupy", "out-of-bounds", ILLEGAL),
    Case("cupy", "use-after-free", ILLEGAL),
    Case("cupy", "unpooled", ILLEGAL),
    Case("cupy", "device-fault", ILLEGAL, [blames("wild_store")]),
    Case("cupy", "over-budget", OVER_BUDGET),
    #
    Case("triton", "clean", None, [describes_every_launch]),
    Case("triton", "overrun", env=UNCACHED, label="memcheck", procedure=inside.finds(TRITON_STORE)),
    Case("triton", "matmul", label="memcheck-matmul", procedure=inside.checks_every_launch),
    Case("triton", "matmul", label="all-checks", procedure=inside.passes_all_checks),
    Case("triton", "overrun", label="tool-count", procedure=inside.counts_the_stores("store_below", 1024)),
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
    Case("mpi", "clean", None, [has_processes(2)]),
    Case("mpi", "readback", READBACK, [has_processes(2)]),
    Case("mpi", "device-buffers", None, [has_processes(2)], THROUGH_UCX, label="ucx"),
    #
    *(
        Case(
            f"programs/{case.program.stem}",
            name,
            env=case.settings,
            procedure=pytorch_programs.gives_its_marked_findings(name),
        )
        for name, case in pytorch_programs.CASES.items()
    ),
    #
    *(Case(f"c/{name}", "correct", forbidden=frozenset({rule})) for name, rule in TWINS.items()),
    *(Case(f"c/{name}", "faulty", rule, needs_refusal=name == "other_device_current") for name, rule in TWINS.items()),
    #
    *map(planted_fault, PROGRAMS["memcheck/planted"].listed()),
    *each_scenario("memcheck/routes", inside.finds()),
    *map(marked_fault, PROGRAMS["memcheck/nvcc"].listed()),
    Case("memcheck/planted", "unguarded-grid", label="tool-count", procedure=inside.counts_the_bytes),
    Case("memcheck/planted", "unguarded-grid", label="tool-trace", procedure=inside.traces_the_sectors),
    *each_scenario("tools", tools.loses_nothing()),
    *(
        Case("tools", name, label=f"{name}-full-buffer", procedure=tools.loses_nothing("--probe-records=32"))
        for name in ("graph", "turns")
    ),
    Case("tools", "turns", label="launches", procedure=tools.chooses([2, 3, 4], "--launches=2..5")),
    Case("tools", "turns", label="sample", procedure=tools.chooses([0, 1, 200, 201], "--sample=100")),
    *(
        Case("tools", "graph", label=name.replace("_", "-"), procedure=tools.example(name))
        for name in tools.EXAMPLE_CHECKS
    ),
    *each_scenario("racecheck", inside.finds_with("racecheck", "shared-race", {7, 8})),
    *each_scenario("initcheck", inside.finds_with("initcheck", "uninitialized", {7})),
    Case("memcheck/nvcc", "many-blocks", label="all-checks", procedure=inside.passes_all_checks),
    *each_scenario("redzone/driver", inside.redzone_finds),
    Case("redzone/cubin", "overrun-store", procedure=inside.redzone_finds_without_ptx),
    *each_scenario("guard/driver", inside.guard_finds("probe")),
    *each_scenario("guard/unseen", inside.guard_leaves_alone),
    Case("guard/torch", "kernel-overrun", procedure=inside.guard_finds("elementwise_kernel")),
    Case("guard/torch", "graphed-training", procedure=inside.guard_leaves_alone),
    *each_scenario("host/races", host_races.finds),
    *each_scenario("host/correct", host_races.leaves_alone),
    *each_scenario("speed", inside.compares_speed),
    Case("speed", "matmul", label="gpu-times", procedure=inside.times_agree),
    #
    Case("gains", "item-on-a-busy-device", procedure=predicts(READBACK)),
    Case("gains", "item-then-short-loading", procedure=predicts(READBACK)),
    Case("gains", "item-then-long-loading", procedure=predicts(READBACK)),
    Case("gains", "item-after-loading", procedure=predicts(READBACK)),
    Case("gains", "item-before-an-upload", procedure=predicts(READBACK)),
    Case("gains", "item-and-upload", procedure=predicts(READBACK, "gain_share_of_all")),
    Case("gains", "copy-to-the-host", procedure=predicts(READBACK)),
    Case("gains", "synchronize", procedure=predicts("sync-per-run")),
    Case("gains", "upload-within-a-step", procedure=predicts("sync-per-run")),
    Case("gains", "short-kernels", env={"DOUBLES_KERNEL_US": "1"}, procedure=predicts("launch-bound")),
]
