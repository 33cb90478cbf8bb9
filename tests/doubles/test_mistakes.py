"""cuvet finds PyTorch's unwritten tensors, work that misses a capture and idle contexts, and none in their twins."""

import json
import sys
from pathlib import Path

from cuvet_cli import Json, output, run
from recordings import CUVET

PROGRAM = Path(__file__).resolve().parent / "field" / "mistakes.py"
LINES = PROGRAM.read_text().splitlines()
MARKED = [(number, line.split("  # <- ")[1]) for number, line in enumerate(LINES, 1) if "  # <- " in line]
FIXES = {
    "uninitialized": ["torch.zeros"],
    "capture-escape": ["wait_stream", "getCurrentCUDAStream"],
    "idle-context": ["torch.cuda.set_device"],
}


def findings(folder: Path, variant: str) -> list[Json]:
    env = {"DOUBLES_DEVICES": "2", "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
    output(run(CUVET.record(folder / variant, [sys.executable, PROGRAM, variant]), env))
    return list(json.loads(output(run(CUVET.analyze(folder / variant)), statuses=(0, 1)))["findings"])


def test_each_is_found_at_its_line_with_pytorchs_fix(tmp_path: Path) -> None:
    found = findings(tmp_path, "faulty")
    assert sorted((it["location"]["line"], it["rule"]) for it in found) == MARKED
    assert [it for it in found if not any(fix in it["help"] for fix in FIXES[it["rule"]])] == []


def test_the_twins_are_clean(tmp_path: Path) -> None:
    assert findings(tmp_path, "correct") == []
