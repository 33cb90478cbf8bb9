"""The suite's table, state and archive. All are on disk after each case, so a run that is killed keeps what it had.

The archive comes in pieces of 15 MiB: `cat gpu-suite.tar.gz* | tar -xz` unpacks it, with a complaint if the run was
killed. It has every log, and the recordings of the PyTorch cases and of failures. Other traces share 4 MiB. If a
PyTorch recording does not fit into `$OUT`, the table says so, and `--resume` makes it again.
"""

import dataclasses
import json
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import pytorch_programs
from archive import Archive
from cases import CASES, Case
from questions import QUESTIONS, answer
from trial import LOG

Status = Literal["pass", "NOT RUN", "MISSING", "FAIL"]
STATE, TABLE = "results.json", "results.txt"
# The archive takes traces until it has ROOM, which leaves 6 of 64 MiB to the logs and the table. Those that nobody is
# likely to read, of cases that passed and use no PyTorch, may take ROOM_FOR_THE_REST of that.
ROOM, ROOM_FOR_THE_REST = 58 << 20, 4 << 20


@dataclass(frozen=True)
class Row:
    name: str
    status: Status
    seconds: float
    detail: str
    calls: Mapping[str, int] = field(default_factory=dict)
    """For a program of tests/doubles, how often it called each function of the driver."""
    owes_recording: bool = False
    """Its recording is wanted, and did not fit."""

    def __str__(self) -> str:
        summary = self.detail.partition("\n")[0][:200]
        return f"{self.status:<8}{self.name:<42}{self.seconds:>4.0f} s  {summary}"


def load(state: Path, driver: str | None) -> dict[str, Row]:
    """The rows of earlier runs with the same `--driver`."""
    saved = json.loads(state.read_text())
    return {row["name"]: Row(**row) for row in saved["rows"] if saved["driver"] == driver}


def table(rows: Iterable[Row]) -> str:
    """The failures come last, where a log that keeps only its end has them."""
    ordered = sorted(rows, key=lambda row: get_args(Status).index(row.status))
    counts = Counter(row.status for row in ordered)
    total = f"{counts['pass']} passed, {counts['FAIL']} failed, {counts['MISSING']} missing"
    total += f", {counts['NOT RUN']} not run" if counts["NOT RUN"] else ""
    return "\n".join([*map(str, ordered), "", total])


class Results:
    """The table has the `chosen` cases. The state keeps the rows of all others too."""

    def __init__(
        self, chosen: Sequence[Case], rows: Mapping[str, Row], heading: str, driver: str | None, folders: Sequence[Path]
    ) -> None:
        """The table and the state go to each of `folders`, and the archive to the last."""
        self.rows = dict(rows)
        self._chosen, self._heading, self._driver, self._folders = chosen, heading, driver, folders
        self._lock, self._archive, self._taken_by_the_rest = threading.Lock(), Archive(folders[-1]), 0
        self._save()

    def all_passed(self) -> bool:
        return all(row.status == "pass" and not row.owes_recording for row in self._shown())

    def answers(self, cases: Sequence[Case] = CASES) -> str:
        details = {name: row.detail for name, row in self.rows.copy().items()}
        return "\n".join(
            f"{number}. {text} {answer({it.name: details.get(it.name, '') for it in cases if it.question == number})}"
            for number, text in QUESTIONS.items()
        )

    def text(self) -> str:
        rows = self._shown()
        calls = {row.name.partition("/")[2]: row.calls for row in rows if row.calls}
        owed = sum(row.owes_recording for row in rows)
        notes = [f"{owed} recordings did not fit in the archive; --resume makes them again."] if owed else []
        parts = [self._heading, table(rows), *notes, *pytorch_programs.summary(calls), self.answers()]
        return "\n\n".join(parts) + "\n"

    def add(self, case: Case, row: Row, folder: Path) -> None:
        """`folder` has the case's log and traces."""
        counted = folder / pytorch_programs.CALLS
        calls = json.loads(counted.read_text()) if counted.exists() else {}
        is_wanted = case.keeps_recording or row.status == "FAIL"
        # A `record` that was killed leaves a folder, which `cuvet pack` reads.
        files = [it for it in sorted(folder.rglob("*")) if it.is_file() and it.name != LOG and row.status != "NOT RUN"]
        with self._lock, (folder / LOG).open("a") as log:
            left_out = [file.name for file in files if not self._pack(file, folder, case, is_wanted)]
            log.writelines(f"[the archive has no room for {name}]\n" for name in left_out)
            print(f"{row.status}: {row.detail}", file=log, flush=True)
            self._archive.add(folder / LOG, Path("gpu-suite", case.name, LOG))
            is_owed = case.keeps_recording and "trace.cuvet" in left_out and len(self._folders) > 1
            self.rows[case.name] = dataclasses.replace(row, calls=calls, owes_recording=is_owed)
            self._save()

    def close(self) -> None:
        self._archive.add(self._folders[0] / TABLE, Path("gpu-suite", TABLE))
        self._archive.close()

    def _shown(self) -> list[Row]:
        return [self.rows[case.name] for case in self._chosen]

    def _pack(self, file: Path, folder: Path, case: Case, is_wanted: bool) -> bool:
        before = self._archive.size
        room = min(ROOM - before, ROOM if is_wanted else ROOM_FOR_THE_REST - self._taken_by_the_rest)
        try:
            if file.stat().st_size > room:
                return False
            self._archive.add(file, Path("gpu-suite", case.name, file.relative_to(folder)))
        except FileNotFoundError:
            # A process that outlived its case has removed it.
            return False
        self._taken_by_the_rest += 0 if is_wanted else self._archive.size - before
        return True

    def _save(self) -> None:
        state = json.dumps({"driver": self._driver, "rows": [vars(row) for row in self.rows.values()]})
        for name, text in ((STATE, state), (TABLE, self.text())):
            for folder in self._folders:
                # A kill must not leave half a file.
                unfinished = folder / f"{name}.new"
                unfinished.write_text(text)
                unfinished.replace(folder / name)
