"""`cuvet check` on ordinary pull requests to a PyTorch program."""

import json
import sys
from pathlib import Path

import pytest

from cuvet_cli import Command, Json, output, run
from recordings import CUVET

PROJECT = Path(__file__).resolve().parent / "project"
TRAINING, SERVING = ((PROJECT / name).read_text() for name in ("training.py", "serving.py"))
LOGGING = "history.append((step, loss.item()))"
UPDATE = "optimizer.step()"
NEXT_LINE = "\n        "

Edits = dict[str, str]

HARMLESS: dict[str, Edits] = {
    "renamed": {"train()": "fit()"},
    "extracted": {
        LOGGING: "history.append(scalar(loss))",
        "def train": "def scalar(value):\n    return value.item()\n\n\ndef train",
    },
    "fixed": {LOGGING: "history.append(loss.detach() * 2 + 1)"},
    "logs_less_often": {LOGGING: "step % 10 or history.append(loss.mean().item())"},
    "logs_in_batches": {
        LOGGING: f"history.append(loss.detach()){NEXT_LINE}step % 4 < 3 or torch.stack(history[-4:]).tolist()"
    },
}
REGRESSIONS: dict[str, tuple[Edits, set[str]]] = {
    "second_readback": ({UPDATE: f"{UPDATE}{NEXT_LINE}loss.isnan().item()"}, {"readback-per-run", "more-transfers"}),
    "renamed_with_a_second_readback": (
        {"train()": "fit()", UPDATE: f"{UPDATE}{NEXT_LINE}loss.isnan().item()"},
        {"readback-per-run", "more-transfers"},
    ),
    "not_fused": ({"fused=True": "foreach=False"}, {"more-launches"}),
    "new_wait": ({UPDATE: f"torch.cuda.synchronize(){NEXT_LINE}{UPDATE}"}, {"sync-per-run"}),
    "larger_batches": ({"1280": "2560", "batch_size=32": "batch_size=64"}, {"more-transfers", "higher-peak"}),
}


def check(folder: Path, edits: Edits, *options: str, kernel_us: int = 20, source: str = TRAINING) -> Json:
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    (folder / "cuvet.toml").touch()
    (folder / "train.py").write_text(source)
    gate: Command = ["env", "-C", folder, CUVET.path, "check", "--format=json", *options]
    command = [*gate, "--", sys.executable, "train.py"]
    report: Json = json.loads(output(run(command, {"DOUBLES_KERNEL_US": str(kernel_us)}), statuses=(0, 1)))
    return report


def errors(report: Json) -> set[str]:
    findings = [it for it in report["findings"] if it["status"] in ("new", "worsened")]
    return {it["rule"] for it in findings} | {it["check"] for it in report["gate"]["regressions"]}


@pytest.fixture(scope="module")
def baseline(tmp_path_factory: pytest.TempPathFactory) -> str:
    folder = tmp_path_factory.mktemp("base")
    assert [it["rule"] for it in check(folder, {}, "--update-baseline")["findings"]] == ["readback-per-run"]
    return f"--baseline={folder}/cuvet-baseline.toml"


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_change_passes(baseline: str, tmp_path: Path, name: str) -> None:
    assert errors(check(tmp_path, HARMLESS[name], baseline, kernel_us=300)) == set()


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_slowdown_fails(baseline: str, tmp_path: Path, name: str) -> None:
    edits, expected = REGRESSIONS[name]
    assert errors(check(tmp_path, edits, baseline)) == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_a_pinned_loader_passes_at_any_device_speed(tmp_path: Path, workers: int) -> None:
    edits = {LOGGING: "pass", "num_workers=0": f"num_workers={workers}"}
    fast = check(tmp_path, edits, "--update-baseline", kernel_us=1)
    slow = check(tmp_path, edits, kernel_us=5000)
    assert slow["summary"]["peak_pinned_bytes"] > fast["summary"]["peak_pinned_bytes"]
    assert errors(slow) == set()


def test_running_out_of_memory_fails(tmp_path: Path) -> None:
    edits = {LOGGING: "history.append(torch.empty(1 << 30, device='cuda'))"}
    [finding] = check(tmp_path, edits, "--no-baseline")["findings"]
    assert (finding["rule"], finding["level"], finding["details"]["result"]) == ("failed-call", "deny", "OutOfMemory")


@pytest.fixture(scope="module")
def server_baseline(tmp_path_factory: pytest.TempPathFactory) -> str:
    folder = tmp_path_factory.mktemp("server")
    assert check(folder, {}, "--update-baseline", source=SERVING)["findings"] == []
    return f"--baseline={folder}/cuvet-baseline.toml"


@pytest.mark.parametrize(("comment", "expected"), [("Warm up.", set()), ("Try it.", {"sync-per-run"})])
def test_a_warm_up_may_wait(server_baseline: str, tmp_path: Path, comment: str, expected: set[str]) -> None:
    early = f"# {comment}\n    for _ in range(20):{NEXT_LINE}next_token(first){NEXT_LINE}torch.cuda.synchronize()"
    edits = {"for _request": f"{early}\n    for _request"}
    assert errors(check(tmp_path, edits, server_baseline, source=SERVING)) == expected


def test_a_new_warm_up_is_not_taken_for_the_loop_that_it_precedes(tmp_path: Path) -> None:
    loop = "for _request in range(REQUESTS):"
    source = SERVING[: SERVING.index(loop)] + f"for _ in range(40):{NEXT_LINE}next_token(first)\n\n\nserve()\n"
    check(tmp_path, {}, "--update-baseline", source=source)
    warm_up = f"for _warmup in range(10):{NEXT_LINE}next_token(first){NEXT_LINE}torch.cuda.synchronize()"
    edits = {"next_token(first)": "next_token(first + 1 + 1 + 1 + 1)", "for _ in": f"{warm_up}\n    for _ in"}
    assert errors(check(tmp_path, edits, source=source)) == {"more-launches"}


def test_a_model_that_leaves_the_device_between_requests_fails(server_baseline: str, tmp_path: Path) -> None:
    edits = {"tokens = [": f"model.cuda(){NEXT_LINE}tokens = [", "print(": f"model.cpu(){NEXT_LINE}print("}
    [regression] = check(tmp_path, edits, server_baseline, source=SERVING)["gate"]["regressions"]
    assert [site["location"]["line"] for site in regression["sites"]] == [24, 20]


def test_a_readback_after_a_short_inner_loop_is_placed_in_the_outer_one(tmp_path: Path) -> None:
    [finding] = check(tmp_path, {"12, 8": "12, 3"}, "--no-baseline", source=SERVING)["findings"]
    assert finding["message"].endswith(
        "the loop at train.py:19, once for every 3 iterations of the loop at train.py:21"
    )


def test_a_warm_up_is_still_judged_for_readbacks(server_baseline: str, tmp_path: Path) -> None:
    edits = {"for _request": f"for _ in range(20):  # warm-up{NEXT_LINE}next_token(first).item()\n    for _request"}
    assert "readback-per-run" in errors(check(tmp_path, edits, server_baseline, source=SERVING))


def test_a_checkpoint_that_is_reloaded_is_no_step_but_a_round_trip(tmp_path: Path) -> None:
    save = "if step % 10 == 9:\n            state = {key: it.cpu() for key, it in model.state_dict().items()}"
    wider = {"256": "1024"}
    assert check(tmp_path, {**wider, LOGGING: save}, "--update-baseline")["findings"] == []
    report = check(tmp_path, {**wider, LOGGING: f"{save}\n            model.load_state_dict(state)"})
    assert (errors(report), [it["runs"] for it in report["loops"]]) == ({"more-transfers"}, [40])


def test_one_more_call_of_a_library_loop_passes_and_a_new_cause_in_it_is_blamed_alone(tmp_path: Path) -> None:
    library = tmp_path / "site-packages/evaluation.py"
    library.parent.mkdir()
    loop = "def evaluate(model, x):\n    for _ in range(20):\n        y = model(x).sum()\n        y.item()\n"
    library.write_text(loop)
    call = "evaluation.evaluate(model, x)\n"
    setup = "import sys\nsys.path.append('site-packages')\nimport evaluation\nx = torch.ones(256).cuda()\n"
    source = SERVING[: SERVING.index("def next_token")] + setup + call
    check(tmp_path, {}, "--update-baseline", source=source)
    assert errors(check(tmp_path, {call: f"{call}x.relu_().cpu()\n{call}"}, source=source)) == set()
    library.write_text(loop + "        y.tolist()\n")
    findings = check(tmp_path, {}, source=source)["findings"]
    assert {it["details"]["operation"]: it["status"] for it in findings} == {
        ".item()": "known",
        ".tolist()": "worsened",
    }
