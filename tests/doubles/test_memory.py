"""Stock PyTorch's memory snapshots and recordings give its peaks, and their holders' lines."""

import json
import sys
from pathlib import Path

import pytest

from cuvet_cli import Json, output, run
from recordings import CUVET, record

PROGRAM = Path(__file__).with_name("snapshots.py")
WHOLE = ["python", "native", "churn", "devices", "rounded", "unsplit", "expandable", "graph", "oom"]
PARTIAL = ["late", "late-expandable", "state-stacks", "no-stacks", "no-requests"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("snapshots")
    output(run([sys.executable, PROGRAM, folder], {"DOUBLES_DEVICES": "2"}))
    return folder


def analyze(folder: Path, name: str, *options: str, status: int = 0) -> tuple[Json, Json]:
    """The report, and what PyTorch itself counted."""
    report = output(run(CUVET.analyze(folder / f"{name}.pickle", *options)), statuses=(status,))
    return json.loads(report), json.loads((folder / f"{name}.json").read_text())


def mark(holder: Json) -> str:
    """The comment on a holder's line."""
    line: int = holder["location"]["line"]
    return Path(holder["location"]["file"]).read_text().splitlines()[line - 1].partition("  # ")[2]


@pytest.mark.parametrize("name", WHOLE + PARTIAL)
def test_peaks_are_pytorchs_to_the_byte(folder: Path, name: str) -> None:
    report, peaks = analyze(folder, name)
    summary = report["summary"]
    assert (summary["peak_in_use_bytes"], summary["peak_device_bytes"]) == (peaks["allocated"], peaks["reserved"])
    assert summary["peak"]["in_use_bytes"] == summary["peak"]["use_unknown_bytes"] == peaks["allocated"]
    assert [finding["rule"] for finding in report["findings"]] == (["failed-call"] if name == "oom" else [])


@pytest.mark.parametrize("name", ["python", "native"])
def test_every_holder_has_its_line(folder: Path, name: str) -> None:
    [finding] = analyze(folder, name, "--in-use-budget=1MiB", status=1)[0]["findings"]
    holders = finding["details"]["holders"]
    marks = [mark(holder) for holder in holders]
    assert (marks[0], holders[0]["count"], holders[0]["kind"]) == ("hog", 4, "tensor")
    assert "backward" in marks
    assert any(holder["location"]["operator"] == "AddmmBackward0" for holder in holders) == (name == "native")


def test_running_out_of_memory_names_the_holders(folder: Path) -> None:
    report, peaks = analyze(folder, "oom")
    [finding] = report["findings"]
    [holder] = finding["details"]["holders"]
    assert finding["message"].startswith("PyTorch ran out of device memory")
    assert (mark(finding), mark(holder), holder["bytes"]) == ("oom", "oom", peaks["allocated"])


@pytest.mark.parametrize(
    ("name", "why"), [("wrapped", "max_entries"), ("state", "no history"), ("no-history", "no history")]
)
def test_a_budget_does_not_pass_without_the_history(folder: Path, name: str, why: str) -> None:
    report, peaks = analyze(folder, name, "--in-use-budget=1TiB", status=2)
    [reason] = report["incomplete_because"]
    assert why in reason
    assert peaks["allocated_now"] <= report["summary"]["peak_in_use_bytes"] <= peaks["allocated"]
    analyze(folder, name, f"--in-use-budget={peaks['allocated_now'] - 1}", status=1)


def peak_of(folder: Path, program: list[str]) -> Json:
    trace = record(folder, "trace", "\n".join(program))
    peak: Json = json.loads(output(run(CUVET.analyze(trace))))["summary"]["peak"]
    return peak


def test_a_tensor_that_a_kernel_hides_in_its_functor_or_list_is_still_in_use(tmp_path: Path) -> None:
    program = [
        "source, target, whole, last = (torch.ones(size << 18, device='cuda') for size in (1, 1, 2, 1))",
        "torch.ones(1 << 22, device='cuda')",
        "for _ in range(30): target.masked_scatter_(target > 0, source)",
        "for _ in range(30): torch._foreach_mul_([whole[: 1 << 18], last], 2)",
    ]
    peak = peak_of(tmp_path, program)
    assert (peak["after_last_use"]["holders"], peak["use_unknown_bytes"]) == ([], 0)


def test_weights_gradients_and_the_optimizers_state_are_not_early(tmp_path: Path) -> None:
    program = [
        "model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(30))).cuda()",
        "optimizer = torch.optim.Adam(model.parameters(), fused=True)",
        "test_set = torch.ones(1 << 20).cuda().div_(255)",
        "model(torch.ones(8, 512, device='cuda')).sum().backward()",
        "optimizer.step()",
        "test_set.sum(); import time; time.sleep(0.1)",
    ]
    peak = peak_of(tmp_path, program)
    assert [it["location"]["line"] for it in peak["before_first_use"]["holders"]] == [4]


def test_a_recording_names_the_holders_and_what_went_unused(tmp_path: Path) -> None:
    trace = tmp_path / "holders.cuvet"
    output(run(CUVET.record(trace, [sys.executable, PROGRAM.with_name("holders.py")])), statuses=(1,))
    report = json.loads(output(run(CUVET.analyze(trace, "--budget=850MiB")), statuses=(1,)))
    findings = {finding["rule"]: finding for finding in report["findings"]}
    assert {rule: finding["level"] for rule, finding in findings.items()} == {
        "over-budget": "deny",
        "failed-call": "deny",
    }
    for finding in findings.values():
        own = [holder for holder in finding["details"]["holders"] if holder["library"] != "cublas"]
        assert [mark(holder) for holder in own[:4]] == ["hog", "early", "filled", "late"]
    peak = report["summary"]["peak"]
    assert peak["in_use_bytes"] == report["summary"]["peak_in_use_bytes"]
    unused = [[mark(holder) for holder in peak[key]["holders"]] for key in ("before_first_use", "after_last_use")]
    assert unused == [["early", "filled"], ["late"]]
    assert peak["use_unknown_bytes"] >= peak["holders"][0]["bytes"] == 800 << 20
    assert "MiB from other lines" in output(run([CUVET.path, "analyze", trace]), statuses=(1,))
