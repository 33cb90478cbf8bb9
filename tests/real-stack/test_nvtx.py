"""NVIDIA's NVTX finds the shim, and gives the same traces as the stand-in that the end-to-end tests use."""

import json
import re
import sys
from pathlib import Path

import pytest

from cuvet_cli import Json, json_lines, output, run
from stack import CUVET, HEADERS, PROGRAMS, STACK, TOOLKIT, cc, record, shim_path

SOURCES = PROGRAMS.parents[1] / "programs/nvtx"
ANNOTATIONS = {"range_start", "range_domain", "range_end", "mark", "pool"}
REAL = pytest.mark.parametrize("headers", [TOOLKIT / "include", HEADERS], ids=["13.0", "13.5"])


def annotations(trace: Path) -> list[tuple[str, Json]]:
    """Without what differs between two recordings."""
    lines = json_lines(output(run([CUVET.path, "dump", trace, "--format", "jsonl", "--facts"])))
    facts = [(line["fact"], line["details"]) for line in lines if line.get("fact") in ANNOTATIONS]
    return [(kind, {k: v for k, v in details.items() if k not in ("time", "stack")}) for kind, details in facts]


def both_builds(folder: Path, headers: Path) -> list[tuple[Path, list[str]]]:
    builds = [(folder / "stand-in", ["-g"]), (folder / "real", ["-g", "-DREAL_NVTX", f"-I{headers}"])]
    for place, _ in builds:
        place.mkdir()
    return builds


@REAL
def test_every_form_of_range_and_mark(tmp_path: Path, headers: Path) -> None:
    seen = []
    for folder, flags in both_builds(tmp_path, headers):
        library = cc(folder / "libsecond.so", *flags, "-shared", "-fPIC", "-DLIBRARY", SOURCES / "forms.c")
        program = cc(folder / "forms", *flags, "-pthread", SOURCES / "forms.c", library)
        recording = record(folder, [program])
        seen.append((output(recording.program), annotations(recording.trace)))
        output(run([program], {"LD_PRELOAD": str(shim_path()), "CUVET_OUTPUT": str(folder / "spools")}))
        assert annotations(folder / "spools") == seen[-1][1]
    assert seen[0] == seen[1]
    assert len(seen[1][1]) == 24


@REAL
def test_every_pool_scenario(tmp_path: Path, headers: Path) -> None:
    driver = output(run([CUVET.path, "sim-path"])).strip()
    scenarios = re.findall(r"^    SCENARIO\((\w+)\);", (SOURCES / "pools.c").read_text(), re.MULTILINE)
    assert scenarios
    seen = []
    for folder, flags in both_builds(tmp_path, headers):
        program = cc(folder / "pools", *flags, SOURCES / "pools.c", f"-L{driver}", "-lcuda")
        script = 'for scenario; do "$0" "$scenario" faulty || exit; done'
        recording = record(folder, ["sh", "-c", script, program, *scenarios], driver="sim")
        output(recording.program)
        findings = [(it["message"], it["location"]["function"]) for it in recording.report()["findings"]]
        # The simulated driver's addresses differ from one process to the next.
        changes = re.sub(r"\d{10,}", "0", json.dumps(annotations(recording.trace)))
        seen.append((changes, sorted(findings)))
    assert seen[0] == seen[1]
    assert ("`nvtxMemRegionsUnregister` frees memory that is already freed", "give_back") in seen[1][1]


@pytest.mark.parametrize("headers", [STACK / "nvtx-12.8/nvidia/nvtx/include", HEADERS], ids=["12.8", "13.5"])
@pytest.mark.parametrize(
    "flags",
    [
        "-xc -O0",
        "-xc -O0 -s",
        "-xc -O2 -s",
        "-xc++ -O2 -s",
        "-xc++ -Os -s -no-pie",
        "-xc -O2 -flto",
        "-xc++ -O3 -flto -s -fno-plt -Wl,-z,now",
        "-xc -O2 -s -fno-asynchronous-unwind-tables",
    ],
)
def test_a_linked_tool_gets_what_it_gets_alone(tmp_path: Path, headers: Path, flags: str) -> None:
    tool = cc(tmp_path / "tool.o", *flags.split()[1:], "-c", SOURCES / "linked_tool.c")
    sources: list[str | Path] = [*flags.split(), f"-I{headers}", PROGRAMS / "nvtx_user.c", "-xnone"]
    program = cc(tmp_path / "linked", *sources, tool)
    recording = record(tmp_path, [program])
    assert "tool: step" in output(recording.program)
    assert output(recording.program) == output(run([program]))
    assert annotations(recording.trace) == []
    recording = record(tmp_path, [cc(tmp_path / "plain", *sources)])
    assert [kind for kind, _ in annotations(recording.trace)] == ["range_start", "range_end"]


def test_the_python_package_and_the_old_shared_library(tmp_path: Path) -> None:
    library = STACK / "nvtx-12.8/nvidia/nvtx/lib/libnvToolsExt.so.1"
    recording = record(tmp_path, [sys.executable, PROGRAMS / "nvtx_ranges.py", library], {"CUVET_PYTHON_NVTX": "1"})
    assert output(recording.program) == "done\n"
    facts = annotations(recording.trace)
    names = {details["id"]: details["name"] for kind, details in facts[:4] if kind == "range_start"}
    assert [(kind, details.get("name", details.get("domain"))) for kind, details in facts] == [
        ("range_start", "outer"),
        ("range_start", "inner"),
        ("range_domain", "model"),
        ("mark", "here"),
        ("range_end", None),
        ("range_end", None),
        ("range_start", "request"),
        ("range_end", None),
        ("range_start", "shared"),
        ("range_end", None),
    ]
    assert [names[details["id"]] for _, details in facts[4:6]] == ["inner", "outer"]


@pytest.mark.parametrize(
    "use", ['annotate("step", color="#76b900")(len)("")', 'push_range("step", color="no colour")', "push_range(17)"]
)
def test_the_python_package_checks_no_arguments_unless_its_ranges_are_asked_for(tmp_path: Path, use: str) -> None:
    command = [sys.executable, "-c", f"import nvtx; nvtx.{use}; print('done')"]
    recording = record(tmp_path, command)
    assert output(recording.program) == output(run(command)) == "done\n"
    assert annotations(recording.trace) == []
