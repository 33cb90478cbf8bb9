"""cuvet finds every race that PyTorch's own sanitizer does, and those in the allocator, and none in their twins."""

import ast
import json
import os
import sys
from pathlib import Path

import pytest

from cuvet_cli import Json, output, run
from recordings import CUVET, record

PROGRAM = Path(__file__).resolve().parent / "races" / "streams.py"
# The allocator hands a block out again as soon as the events of `record_stream` have passed.
SLOW_KERNELS = {"DOUBLES_KERNEL_US": "3000"}

LINES = PROGRAM.read_text().splitlines()
CASE_OF_LINE = {
    number: function.name
    for function in ast.parse(PROGRAM.read_text()).body
    if isinstance(function, ast.FunctionDef)
    for number in range(function.lineno, (function.end_lineno or 0) + 1)
}
MARKED = [number for number, line in enumerate(LINES, 1) if line.endswith("# <-")]


def analyzed(folder: Path, variant: str) -> Json:
    output(run(CUVET.record(folder / variant, [sys.executable, PROGRAM, variant]), SLOW_KERNELS))
    report: Json = json.loads(output(run(CUVET.analyze(folder / variant)), statuses=(0, 1)))
    return report


@pytest.fixture(scope="module")
def races(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Json]:
    findings = analyzed(tmp_path_factory.mktemp("races"), "racy")["findings"]
    assert sorted((it["location"]["line"], it["rule"]) for it in findings) == [(it, "stream-race") for it in MARKED]
    return {CASE_OF_LINE[finding["location"]["line"]]: finding for finding in findings}


def test_it_finds_what_the_sanitizer_does_and_more(races: dict[str, Json]) -> None:
    found = set(output(run([sys.executable, PROGRAM, "racy"], {"TORCH_CUDA_SANITIZER": "1"})).split())
    assert len(found & set(races)) >= 12
    # The sanitizer compares where two tensors start, so it takes these for races.
    false_alarms = {"rows_are_swapped_in_while_others_are_read"}
    if os.environ.get("DOUBLES_TORCH") == "2.4.1":
        false_alarms |= {"two_readers", "comparisons_into_halves", "disjoint_views"}
    assert found - set(races) <= false_alarms
    assert set(races) - found >= {"handed_out_again", "handed_out_again_to_an_upload"}


def test_the_twins_are_clean(tmp_path: Path) -> None:
    assert analyzed(tmp_path, "correct")["findings"] == []


def test_a_finding_has_both_lines_and_pytorchs_fix(races: dict[str, Json]) -> None:
    def earlier_line(finding: Json) -> str:
        [used] = [it for it in finding["related"] if it["role"] == "used"]
        return LINES[int(used["location"]["line"]) - 1].strip()

    assert earlier_line(races["random_then_scale"]) == 'a = torch.rand(10000, device="cuda")'
    assert earlier_line(races["result_of_a_product"]) == "a = torch.bmm(w, w)"
    assert earlier_line(races["handed_out_again"]) == "b = a.sqrt()"
    assert earlier_line(races["branches_of_a_graph"]) == "a = x * 3"
    assert "wait_stream" in races["random_then_scale"]["help"]
    assert "record_stream" in races["handed_out_again"]["help"]
    assert "allocate it under this stream" in races["handed_out_again_to_another_stream"]["help"]
    assert races["graphs_share_a_pool"]["help"].startswith("graphs that share a `pool`")
    assert races["event_recorded_too_early"]["help"].startswith("record the event after")


def test_reused_memory_shows_where_the_freed_tensor_came_from(races: dict[str, Json]) -> None:
    finding = races["handed_out_again_to_an_upload"]
    [freed] = [it["location"]["line"] for it in finding["related"] if it["role"] == "freed"]
    assert LINES[freed - 1].strip() == "del x"
    assert f"the freed one is the tensor of 128.0 KiB from streams.py:{freed - 5}" in finding["notes"]


def findings_of(folder: Path, code: str, **env: str) -> list[Json]:
    trace = record(folder, "trace", code, **SLOW_KERNELS, **env)
    findings: list[Json] = json.loads(output(run(CUVET.analyze(trace)), statuses=(1,)))["findings"]
    return findings


def test_a_collective_is_waited_for_by_its_handle(tmp_path: Path) -> None:
    code = """import torch.distributed as dist
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
work = dist.all_reduce(x := torch.ones(4096, device="cuda"), async_op=True)
x.mul_(2)
dist.destroy_process_group()"""
    assert [".wait()" in it["help"] for it in findings_of(tmp_path, code)] == [True]


def test_a_race_inside_one_line_names_the_librarys_lines(tmp_path: Path) -> None:
    code = """x, relu = torch.ones(4096, device="cuda"), torch.nn.ReLU(inplace=True)
torch.cuda.synchronize()
for side in [torch.cuda.Stream(), torch.cuda.Stream()]:
    with torch.cuda.stream(side): relu(x)"""
    [finding] = findings_of(tmp_path, code)
    assert [it["location"]["function"] for it in finding["related"] if it["role"] == "in the library"] == ["relu"] * 2


def test_both_fixes_are_given_if_a_tensors_own_stream_is_unknown(tmp_path: Path) -> None:
    code = """x = torch.empty(4096, device="cuda")
x.fill_(1)
del x
y = torch.empty(4096, device="cuda")
with torch.cuda.stream(torch.cuda.Stream()): y.fill_(2)"""
    [finding] = findings_of(tmp_path, code)
    assert "allocate it under this stream" in finding["help"] and "record_stream" in finding["help"]


def test_the_drivers_pool_gives_lines_and_pytorchs_fix_too(tmp_path: Path) -> None:
    code = """x, side = torch.ones(4096, device="cuda"), torch.cuda.Stream()
torch.cuda.synchronize()
with torch.cuda.stream(side): x.mul_(2)
del x"""
    [finding] = findings_of(tmp_path, code, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    assert finding["message"].startswith("<string>:5 on the legacy default stream frees memory that <string>:4")
    assert "record_stream" in finding["help"]


def test_a_finding_names_the_wait_that_missed(races: dict[str, Json]) -> None:
    why = {name: (it["details"]["missed_wait"] or {}).get("why") for name, it in races.items()}
    assert why["event_recorded_too_early"] == "recorded-too-early"
    assert why["event_recorded_over"] == "recorded-over"
    assert why["write_after_read"] is None


def test_each_operator_races_on_its_input_and_its_output_and_not_with_itself(tmp_path: Path) -> None:
    program = PROGRAM.with_name("operators.py")
    output(run(CUVET.record(tmp_path / "trace", [sys.executable, program])))
    findings = json.loads(output(run(CUVET.analyze(tmp_path / "trace")), statuses=(1,)))["findings"]
    races = [it for it in findings if it["rule"] != "sync-per-run"]
    lines = ["", *program.read_text().splitlines()]

    def pair(finding: Json) -> tuple[str, str]:
        [earlier] = [it for it in finding["related"] if it["role"] == "used"]
        return lines[earlier["location"]["line"]], lines[finding["location"]["line"]]

    write, read = (lines[lines.index(it) + 1] for it in lines if it.startswith(("def write(", "def read(")))
    operators = [it for it in lines if it.startswith("    lambda x:")]
    readers = [it for it in operators if lines.index(it) < lines.index("WRITERS: list[Operator] = [")]
    assert len(readers) > 90
    assert set(map(pair, races)) == {(write, it) for it in readers} | {(it, read) for it in operators}


@pytest.mark.parametrize(
    "case", ["experts", "chunks", "chunks_in_a_graph", "rows_within_the_rounding", "racing_bucket"]
)
def test_unknown_parts_of_one_tensor_are_not_judged(tmp_path: Path, case: str) -> None:
    output(run(CUVET.record(tmp_path / case, [sys.executable, PROGRAM.with_name("parts.py"), case])))
    report = json.loads(output(run(CUVET.analyze(tmp_path / case))))
    assert report["findings"] == []
    assert report["summary"]["unjudged_launches"] > 0
    if case == "rows_within_the_rounding":
        assert any(", as at parts.py:" in it["why"] for it in report["not_checked"])
