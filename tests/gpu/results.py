"""The suite's table and archive. Both are on disk after each case, so a run that is killed keeps what it had."""

import gzip
import tarfile
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from cases import CASES, QUESTIONS, Case
from inside_kernels import SANITIZER

Status = Literal["pass", "NOT RUN", "MISSING", "FAIL"]
LOG = "log.txt"
# How full the archive may get with a case's traces. What did not pass is what somebody will want to read.
ROOM_IF_PASSED, ROOM = 6 << 20, 14 << 20


@dataclass(frozen=True)
class Row:
    case: Case
    status: Status
    seconds: float
    detail: str

    def __str__(self) -> str:
        summary = self.detail.partition("\n")[0][:160]
        return f"{self.status:<8}{self.case.name:<42}{self.seconds:>4.0f} s  {summary}"


def table(rows: Sequence[Row]) -> str:
    """The failures come last, where a log that keeps only its end has them."""
    counts = Counter(row.status for row in rows)
    total = f"{counts['pass']} passed, {counts['FAIL']} failed, {counts['MISSING']} missing"
    total += f", {counts['NOT RUN']} not run" if counts["NOT RUN"] else ""
    return "\n".join([*map(str, sorted(rows, key=lambda row: get_args(Status).index(row.status))), "", total])


def answers(rows: Sequence[Row]) -> str:
    """A question's answer is yes only if every one of its cases ran and passed."""
    passed = {row.case.name for row in rows if row.status == "pass"}
    lines = []
    for number, question in QUESTIONS.items():
        open_cases = [case.name for case in CASES if case.question == number and case.name not in passed]
        lines.append(f"{number}. {question} " + (f"Not shown: see {', '.join(open_cases)}" if open_cases else "Yes."))
    return "\n".join(lines)


def comparison(rows: Sequence[Row]) -> str:
    """How compute-sanitizer did on the planted faults that memcheck found."""
    said = Counter(row.detail.partition("; ")[2] for row in rows if row.status == "pass" and not row.case.is_timed)
    return "".join(
        f"\nOn {count} faults that memcheck found: {text}" for text, count in said.items() if SANITIZER in text
    )


class Results:
    def __init__(self, cases: Sequence[Case], heading: str, out: Path) -> None:
        out.mkdir(parents=True, exist_ok=True)
        self._rows = {case.name: Row(case, "NOT RUN", 0, "the suite ended first") for case in cases}
        self._heading, self._lock = heading, threading.Lock()
        self._table, self._archive = out / "results.txt", out / "gpu-suite.tar.gz"
        self._compressed = gzip.GzipFile(self._archive, "wb")
        self._tar = tarfile.TarFile(fileobj=self._compressed, mode="w")
        self._table.write_text(self.text())

    def all_passed(self) -> bool:
        return all(row.status == "pass" for row in self._rows.values())

    def text(self) -> str:
        rows = list(self._rows.values())
        return f"{self._heading}\n\n{table(rows)}{comparison(rows)}\n\n{answers(rows)}\n"

    def add(self, row: Row, folder: Path) -> None:
        """`folder` has the case's log and traces."""
        room = ROOM_IF_PASSED if row.status == "pass" else ROOM
        with self._lock:
            self._rows[row.case.name] = row
            self._table.write_text(self.text())
            with (folder / LOG).open("a") as log:
                for file in sorted(path for path in folder.iterdir() if path.is_file() and path.name != LOG):
                    if self._archive.stat().st_size + file.stat().st_size <= room:
                        self._pack(file, row.case.name)
                    else:
                        print(f"[the archive has no room for {file.name}]", file=log)
                print(f"{row.status}: {row.detail}", file=log)
            self._pack(folder / LOG, row.case.name)

    def close(self) -> None:
        self._pack(self._table, "")
        self._tar.close()
        self._compressed.close()

    def _pack(self, file: Path, folder: str) -> None:
        self._tar.add(file, Path("gpu-suite", folder, file.name))
        self._compressed.flush()
