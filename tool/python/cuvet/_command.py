"""The `cuvet` command, which does all recording and analysis."""

from __future__ import annotations

import importlib.metadata
import json
import os
import shutil
import subprocess
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypedDict, cast


class CommandError(Exception):
    """The command is missing, or could not do its job."""


def find() -> str:
    """The command that came with this package, even if its environment is not activated; else the one on PATH."""
    with suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("cuvet") or []:
            if file.parts[-2:] == ("bin", "cuvet") and Path(file.locate()).is_file():
                return str(Path(file.locate()).resolve())
    found = shutil.which("cuvet")
    if found is None:
        raise CommandError("the `cuvet` command is neither beside its Python package nor on PATH; install it again")
    return found


class Frame(TypedDict):
    file: str | None
    line: int | None
    function: str


class Diagnostic(TypedDict):
    text: str
    # Innermost first, from the line that is to blame.
    stack: list[Frame]


class Verdict(TypedDict):
    errors: list[Diagnostic]
    warnings: list[Diagnostic]
    used_cuda: bool
    accepted: int
    improvements: list[str]
    not_checked: list[str]


class Judge:
    """A `cuvet judge` that follows this process's recording, one section after the other."""

    def __init__(self, folder: Path, options: Sequence[str] = (), environment: Mapping[str, str] | None = None) -> None:
        # In a session of its own, so that it outlives a Ctrl-C.
        self._process = subprocess.Popen(
            [find(), "judge", os.environ.get("CUVET_OUTPUT", os.devnull), *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=folder,
            env={**os.environ, **(environment or {})},
            start_new_session=True,
        )
        try:
            self._ask({"kind": "start"})
        except CommandError:
            self._stop()
            raise

    def judge(self, kind: Literal["test", "fixtures", "cell"], **details: object) -> Verdict:
        """Judges all that has happened since the last verdict."""
        return cast(Verdict, self._ask({"kind": kind, **details}))

    def close(self) -> None:
        try:
            self._ask({"kind": "end"})
        finally:
            self._stop()

    def _stop(self) -> None:
        self._process.communicate()

    def _ask(self, request: Mapping[str, object]) -> object:
        assert self._process.stdin and self._process.stdout
        identity = uuid.uuid4().hex
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps({"id": identity, **request}).encode() + b"\n")
            self._process.stdin.flush()
        # An interrupted question has left its answer behind.
        for line in self._process.stdout:
            answer = json.loads(line)
            if answer["id"] == identity:
                if "error" in answer:
                    raise CommandError(answer["error"])
                return answer
        raise CommandError(f"`cuvet judge` ended with status {self._process.wait()}")
