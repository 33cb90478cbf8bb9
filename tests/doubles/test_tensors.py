"""PyTorch's tensors: the peak against PyTorch's own, leaks, stale uses, budgets and the gate.

With `DOUBLES_TORCH` set, `-k "tensors and not every_program and not collected"` runs on an older release, whose
`save_on_cpu` waits for each copy. For 2.4.1, also leave out `ddp`, whose interface it lacks, and `without_stacks`:
it has a race of its own in each capture, which only a stack tells from the program's.
"""

import importlib.util
import json
import os
import sys
from pathlib import Path

import pytest

from cuvet_cli import Json, line_of, output, run
from program_cases import CASES
from recordings import ALLOCATORS, CUVET, WITHOUT_STACKS, Recording, Recordings, on, record

TRAINING = ["correct-adam", "correct-graph", "correct-keep_losses", "correct-prefetch", "correct-varying", "ddp-ddp"]
COMPILED = ["correct-compiled", "tensors-graph_trees"]
OTHER_ALLOCATORS = [
    *(name + suffix for name in ("correct-varying", "tensors-leak") for suffix in ALLOCATORS),
    "tensors-graph_trees-expandable",
    "tensors-out_of_memory-expandable",
]
OWN = [name for name in CASES if name.startswith("tensors-") and name not in COMPILED]
MIB = 1 << 20


def peak(report: Json) -> int:
    return int(report["summary"]["peak_tensor_bytes"])


@on(*CASES)
def test_every_program_has_pytorchs_peak(recording: Recording) -> None:
    assert peak(recording.report) == recording.torchs_peak


@on(*TRAINING, "ddp-fsdp", *COMPILED, *OWN, *OTHER_ALLOCATORS)
def test_peak_and_findings(recording: Recording) -> None:
    assert peak(recording.report) == recording.torchs_peak
    assert recording.findings() == recording.case.findings()
    assert not [limit for limit in recording.report["limits"] if "tensors" in limit]


@on("tensors-collected")
def test_results_in_pinned_memory_are_left_undecided(recording: Recording) -> None:
    doubts = [it["why"] for it in recording.report["not_checked"] if it["rule"] == "leak"]
    assert sum(why.startswith("pinned memory grows") for why in doubts) == 2


@on("tensors-graphed_callables-async")
def test_graphs_with_their_own_allocations_raise_no_alarm(recording: Recording) -> None:
    assert recording.findings() == set()


@on("tensors-graph_trees" + WITHOUT_STACKS)
def test_graph_trees_raise_no_alarm_without_stacks(recording: Recording) -> None:
    assert (recording.findings(), peak(recording.report)) == (set(), recording.torchs_peak)


@pytest.mark.parametrize(("name", "rows"), [("tensors-leak", 32), ("tensors-leak_medium", 2048)])
def test_a_leak_has_its_true_rate(recordings: Recordings, name: str, rows: int) -> None:
    # The batch, its labels, two hidden layers, the log-probabilities and the labels' total weight.
    kept = [rows * 64 * 4, rows * 8, rows * 256 * 4, rows * 256 * 4, rows * 10 * 4, 4]
    [finding] = recordings[name].report["findings"]
    assert finding["details"]["growth_per_run"] == sum(size + -size % 512 for size in kept)


@on("tensors-kept_for_a_while")
def test_a_leak_within_an_epoch_names_its_reset_and_one_by_requests_its_period(recording: Recording) -> None:
    epochs, requests = sorted(recording.report["findings"], key=lambda it: it["location"]["line"])
    [freed] = [it["location"]["line"] for it in epochs["related"] if it["role"] == "freed"]
    assert freed == epochs["details"]["loop_location"]["line"] - 1
    assert (requests["details"]["runs_between_rises"], requests["details"]["growth_per_run"]) == (12, 64 * 96 * 4 // 12)
    # The weight and the bias, their gradients, and two moments of each.
    [sweep] = [it["why"] for it in recording.report["not_checked"] if it["rule"] == "leak"]
    assert "12.0 KiB more after every 12" in sweep and sweep.endswith("each trial's model or optimizer")


@on("tensors-kept_by_validation")
def test_each_epochs_evaluation_is_the_same_loop(recording: Recording) -> None:
    assert [it["details"]["runs"] for it in recording.report["findings"]] == [3 * 30]


@on("tensors-emptied_cache")
def test_an_allocation_in_each_run_names_the_line_that_empties_the_cache(recording: Recording) -> None:
    [finding] = recording.report["findings"]
    freed = [it["location"]["line"] for it in finding["related"] if it["role"] == "freed"]
    assert (freed, finding["details"]["allocations_per_run"]) == ([finding["location"]["line"] + 3], 2)
    assert "move `torch.cuda.empty_cache()`" in finding["help"]


@on("tensors-kept_within_bounds")
def test_growth_that_may_have_a_bound_is_left_undecided(recording: Recording) -> None:
    doubts = [it["why"] for it in recording.report["not_checked"] if it["rule"] == "leak"]
    assert [sum(word in why for why in doubts) for word in ("`.grad`", "`lru_cache`")] == [2, 1]


@on("tensors-dangling_plain", "tensors-graph_freed")
def test_a_stale_use_shows_where_the_tensor_was_made_and_freed(recording: Recording) -> None:
    [finding] = recording.report["findings"]
    lines = Path(finding["location"]["file"]).read_text().splitlines()
    source = {it["role"]: lines[it["location"]["line"] - 1].strip() for it in finding["related"] if "ed" in it["role"]}
    assert finding["message"].endswith("points into a freed tensor")
    assert "torch.ones" in source["allocated"]
    assert source["freed"].startswith(("del owner", "inputs[0] ="))


@on("correct-adam")
def test_a_budget_is_held_to_the_byte(recording: Recording) -> None:
    # The forward and the backward pass each have a handle of cuBLAS.
    in_use = recording.torchs_peak + 2 * (64 * MIB + 129 * 1024)
    budgets = [f"--in-use-budget={in_use - less}" for less in (0, 1)]
    assert [run(CUVET.analyze(recording.trace, budget)).returncode for budget in budgets] == [0, 1]


def test_the_gate_compares_tensors_and_not_the_reserve(tmp_path: Path) -> None:
    def trace(name: str, first: int, second: int) -> Path:
        make = "torch.ones({}, dtype=torch.uint8, device='cuda')"
        return record(tmp_path, name, f"{make.format(first)}\nkept = {make.format(second)}, {make.format(4 * MIB)}")

    def gate(trace: Path, baseline: Path, *options: str) -> Json:
        report: Json = json.loads(output(run(CUVET.check(trace, baseline, *options)), statuses=(0, 1)))
        return report

    def failures(trace: Path, baseline: Path) -> list[tuple[str, int]]:
        return [(it["check"], it["figure"] - it["limit"]) for it in gate(trace, baseline)["gate"]["regressions"]]

    baseline, without_tensors = tmp_path / "new.toml", tmp_path / "old.toml"
    reserved = gate(trace("base", 2 * MIB, 2 * MIB), baseline, "--update-baseline")["summary"]["peak_device_bytes"]
    larger, more_reserved = trace("larger", 2 * MIB, 2 * MIB + 65536), trace("reserved", MIB, 2 * MIB)
    assert failures(larger, baseline) == [("higher-peak", 65536)]
    assert gate(more_reserved, baseline)["summary"]["peak_device_bytes"] > reserved
    assert failures(more_reserved, baseline) == []

    without_tensors.write_text(baseline.read_text().partition("[[in_use_peak]]")[0])
    assert failures(larger, without_tensors) == []
    assert "made without tensors" in gate(larger, without_tensors)["gate"]["notices"][0]


def test_a_graph_that_outlives_autocasts_weights_shows_its_capture(tmp_path: Path) -> None:
    code = """layer, x, graph = torch.nn.Linear(64, 64).cuda(), torch.ones(8, 64, device='cuda'), torch.cuda.CUDAGraph()
with torch.autocast('cuda'):
    layer(x)
    with torch.cuda.graph(graph): layer(x)
graph.replay()"""
    [finding] = json.loads(output(run(CUVET.analyze(record(tmp_path, "cast", code))), statuses=(1,)))["findings"]
    assert [it["location"]["line"] for it in finding["related"] if it["role"] == "captured"] == [5]
    assert finding["message"].startswith("in a graph's replay") and "cache_enabled=False" in finding["help"]


def test_a_tensor_of_a_function_under_autocast_is_no_weight(tmp_path: Path) -> None:
    code = """graph = torch.cuda.CUDAGraph()
@torch.autocast('cuda')
def capture():
    x = torch.ones(64, device='cuda')
    with torch.cuda.graph(graph): x * 2
capture(), graph.replay()"""
    [finding] = json.loads(output(run(CUVET.analyze(record(tmp_path, "local", code))), statuses=(1,)))["findings"]
    assert finding["help"].startswith("keep a reference")


def test_a_graph_that_runs_on_a_tensor_in_its_inputs_place_is_not_judged(tmp_path: Path) -> None:
    code = """x, graph = torch.ones(64, device='cuda'), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph): x * 2
del x
other = torch.zeros(64, device='cuda')
graph.replay()"""
    report = json.loads(output(run(CUVET.analyze(record(tmp_path, "replaced", code)))))
    assert [it["rule"] for it in report["not_checked"] if "that address and size" in it["why"]] == ["illegal-address"]


def test_a_normalization_reads_its_input(tmp_path: Path) -> None:
    code = "torch.empty(8, 64, device='cuda').softmax(1)\ntorch.layer_norm(torch.empty(8, 64, device='cuda'), [64])"
    findings = json.loads(output(run(CUVET.analyze(record(tmp_path, "unwritten", code)))))["findings"]
    assert [(it["rule"], it["location"]["line"]) for it in findings] == [("uninitialized", 2), ("uninitialized", 3)]


def test_a_pools_workers_leak_together(tmp_path: Path) -> None:
    code = """import threading
kept = []
def work():
    for _ in range(20): kept.append(torch.ones(1 << 18, device='cuda').relu())
for worker in [threading.Thread(target=work) for _ in range(3)]: worker.start(); worker.join()"""
    [finding] = json.loads(output(run(CUVET.analyze(record(tmp_path, "workers", code)))))["findings"]
    assert "3 threads run this loop, and the runs are one thread's" in finding["notes"]
    assert finding["details"]["at_last_run"] - finding["details"]["at_first_run"] == 3 * 20 * MIB


def test_a_wait_in_each_step_of_a_rarer_optimizer_is_admitted(tmp_path: Path) -> None:
    code = """critic, generator = (torch.nn.Linear(64, 64).cuda() for _ in range(2))
x, optimizers = torch.ones(8, 64, device='cuda'), [torch.optim.SGD(it.parameters()) for it in (critic, generator)]
for _ in range(12):
    for _ in range(5):
        critic(x).sum().backward()
        optimizers[0].step()
    (loss := critic(generator(x)).sum()).backward()
    optimizers[1].step()
    loss.item()
__import__('time').sleep(0.1)"""
    report = json.loads(output(run(CUVET.analyze(record(tmp_path, "gan", code)))))
    [why] = [it["why"] for it in report["not_checked"] if it["rule"] == "readback-per-run"]
    assert "<string>:10, which come with each step of an optimizer: that is only one in 5" in why


def test_an_out_of_memory_error_that_the_program_catches_has_its_line(tmp_path: Path) -> None:
    trace = record(tmp_path, "caught", "try: torch.empty(1 << 40, device='cuda')\nexcept RuntimeError: pass")
    assert "asked by libc10_cuda.so, from <string>:2, in <module>" in output(run([CUVET.path, "analyze", trace]))


def test_running_out_of_memory_in_each_step_is_admitted(tmp_path: Path) -> None:
    code = "for _ in range(6):\n    try: torch.empty(1 << 40, device='cuda')\n    except RuntimeError: pass"
    report = json.loads(output(run(CUVET.analyze(record(tmp_path, "skipped", code)))))
    [why] = [it["why"] for it in report["not_checked"] if it["rule"] == "failed-call"]
    assert "ran out of memory 6 times, as at <string>:3" in why


def test_a_reserve_that_outgrows_its_tensors_names_the_setting(tmp_path: Path) -> None:
    trace = record(
        tmp_path, "rising", "for rows in range(3000, 9000, 400): torch.ones(rows, 1024, device='cuda').relu()"
    )
    findings = json.loads(output(run(CUVET.analyze(trace, "--budget=300MiB")), statuses=(1,)))["findings"]
    assert {it["rule"] for it in findings if "expandable_segments:True" in it["help"]} == {"leak", "over-budget"}


def test_an_allocator_that_reports_nothing_is_named(tmp_path: Path) -> None:
    trace = record(tmp_path, "uncached", "torch.ones(9, device='cuda')", PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    report = json.loads(output(run(CUVET.analyze(trace))))
    assert report["summary"]["peak_in_use_bytes"] is None
    assert [limit for limit in report["limits"] if "its allocator did not report them" in limit]


@pytest.mark.skipif("DOUBLES_TORCH" in os.environ, reason="an older release has other headers and another C++ ABI")
def test_libtorch_from_cpp_gives_its_lines(tmp_path: Path) -> None:
    spec = importlib.util.find_spec("torch")
    assert spec and spec.origin
    torch, source = Path(spec.origin).parent, Path(__file__).with_name("libtorch_client.cpp")
    program, trace = tmp_path / "client", tmp_path / "client.cuvet"
    headers = [f"-I{torch}/include", f"-I{torch.parent}/nvidia/cu13/include"]
    libraries = [f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-lc10_cuda", "-lc10"]
    output(run(["c++", "-std=c++20", "-g1", *headers, source, "-o", program, *libraries]))
    printed = output(run(CUVET.record(trace, [program]), {"LD_BIND_NOW": "1"}))
    report = json.loads(output(run(CUVET.analyze(trace, "--in-use-budget=1MiB")), statuses=(1,)))
    assert peak(report) == int(printed) == 3 * MIB + 1024
    assert [it["location"]["line"] for it in report["findings"]] == [line_of(source, "the peak")]


@pytest.mark.parametrize(("settings", "share"), [("expandable_segments:True", 1.0), ("", 0.5)])
def test_running_out_of_memory_gives_the_whole_request(tmp_path: Path, settings: str, share: float) -> None:
    make = "torch.empty({} << 20, dtype=torch.uint8, device='cuda')"
    code = f"import torch; torch.cuda.set_per_process_memory_fraction({share})\nkept = {make}\n{make}"
    trace = tmp_path / "trace.cuvet"
    command = CUVET.record(trace, [sys.executable, "-c", code.format(3000, 6000)])
    assert "OutOfMemoryError" in run(command, {"PYTORCH_CUDA_ALLOC_CONF": settings}).stderr
    [finding] = json.loads(output(run(CUVET.analyze(trace)), statuses=(1,)))["findings"]
    details = finding["details"]
    assert (finding["location"]["line"], details["bytes"]) == (3, 6000 * MIB)
    assert [(it["location"]["line"], it["bytes"]) for it in details["holders"]] == [(2, 3000 * MIB)]
    assert finding["help"].endswith("ask for less")
    assert any("set_per_process_memory_fraction" in it for it in finding["notes"]) == (share < 1)


@pytest.mark.parametrize(
    ("tensors", "helps"),
    [
        ("kept = [make(150), make(20)][1]; make(250)", True),
        ("kept = make(2); make(400)", True),
        ("kept = make(350); make(32)", False),
    ],
)
def test_running_out_of_memory_beside_much_that_is_idle_names_the_setting(
    tmp_path: Path, tensors: str, helps: bool
) -> None:
    code = f"""import torch
torch.cuda.set_per_process_memory_fraction(0.05)
def make(mebibytes): return torch.empty(mebibytes << 20, dtype=torch.uint8, device='cuda')
make(380)
{tensors}"""
    trace = tmp_path / "trace.cuvet"
    assert "OutOfMemoryError" in run(CUVET.record(trace, [sys.executable, "-c", code])).stderr
    [finding] = json.loads(output(run(CUVET.analyze(trace)), statuses=(1,)))["findings"]
    assert ("expandable_segments:True" in finding["help"]) == helps
