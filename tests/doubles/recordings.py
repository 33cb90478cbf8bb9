"""A pytest plugin that records each case of programs/ at most once, two at a time.

A test under `@on("faulty-item", ...)` gets each of those cases as its `recording`. One that compares cases takes
`recordings`, and asks it for `recordings["faulty-item"]`.
"""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pytest

from cuvet_cli import Cuvet, Json, output, run
from program_cases import CASES, Case, Line

CUVET = Cuvet(Path(os.environ["CUVET_TEST_BINARY"]))
# After a case's name, each asks for a recording with `--no-stacks`, or with another of PyTorch's allocators.
WITHOUT_STACKS = "-without-stacks"
ALLOCATORS = {"-expandable": "expandable_segments:True", "-async": "backend:cudaMallocAsync"}

_STARTUP = Path(__file__).resolve().parent / "startup"


class Sync(NamedTuple):
    """Where PyTorch reported a synchronizing call, and the program's own innermost line at that moment."""

    reported: Line
    own: Line


@dataclass(frozen=True)
class Recording:
    case: Case
    trace: Path
    report: Json
    syncs: Counter[Sync]
    # The highest `torch.cuda.max_memory_allocated()` of its processes.
    torchs_peak: int

    def findings(self) -> set[tuple[str, Line]]:
        return {(finding["rule"], line_of(finding["location"])) for finding in self.report["findings"]}


def line_of(location: Json | None) -> Line:
    """The line of a report's location, which is `?:0` if it has none."""
    location = location or {}
    return Line.of(location.get("file") or "?", location.get("line") or 0)


def _record(name: str, folder: Path) -> Recording:
    suffix = next((it for it in (WITHOUT_STACKS, *ALLOCATORS) if name.endswith(it)), "")
    case, flags = CASES[name.removesuffix(suffix)], ["--no-stacks"] if suffix == WITHOUT_STACKS else []
    trace, log, peaks = (folder / f"{name}.{kind}" for kind in ("cuvet", "syncs", "peaks"))
    log.touch()
    peaks.touch()
    env = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])),
        # unittest resets the filters, unless they come from here.
        "PYTHONWARNINGS": "always:called a synchronizing CUDA operation",
        "CUVET_TEST_SYNCS": str(log),
        "CUVET_TEST_PEAKS": str(peaks),
        "PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS.get(suffix, ""),
        **case.settings,
    }
    output(run(CUVET.record(trace, [sys.executable, case.program, *case.arguments], flags=flags), env))
    report = json.loads(output(run(CUVET.analyze(trace)), statuses=(0, 1)))
    lines = map(json.loads, log.read_text().splitlines())
    syncs = Counter(Sync(Line.of(*it["reported"]), Line.of(*it["own"])) for it in lines)
    return Recording(case, trace, report, syncs, max(map(int, peaks.read_text().split()), default=0))


class Recordings:
    def __init__(self, folder: Path, pool: ThreadPoolExecutor) -> None:
        self._folder, self._pool = folder, pool
        self._started: dict[str, Future[Recording]] = {}

    def start(self, name: str) -> Future[Recording]:
        if name not in self._started:
            self._started[name] = self._pool.submit(_record, name, self._folder)
        return self._started[name]

    def __getitem__(self, name: str) -> Recording:
        return self.start(name).result()


def record(folder: Path, name: str, code: str, **env: str) -> Path:
    trace = folder / f"{name}.cuvet"
    output(run(CUVET.record(trace, [sys.executable, "-c", f"import torch\n{code}"]), env))
    return trace


def on(*names: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("recording", names, indirect=True)


@pytest.fixture(scope="session")
def recordings(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Recordings]:
    """Starts on the cases of all selected tests, in their order."""
    pool = ThreadPoolExecutor(2)
    recordings = Recordings(tmp_path_factory.mktemp("recordings"), pool)
    for test in request.session.items:
        if hasattr(test, "callspec") and "recording" in test.callspec.params:
            recordings.start(test.callspec.params["recording"])
    yield recordings
    pool.shutdown(cancel_futures=True)


@pytest.fixture
def recording(request: pytest.FixtureRequest, recordings: Recordings) -> Recording:
    return recordings[request.param]
