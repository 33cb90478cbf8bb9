"""IPython's kernel, as `cuvet.notebook` starts it under `cuvet record`."""

from __future__ import annotations

import ast
import atexit
import linecache
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from IPython.core.compilerop import CachingCompiler

import cuvet
from cuvet._command import CommandError, Judge


class Compiler(CachingCompiler):
    """Gives each cell a file with its name, which is what stacks name and findings quote."""

    def __init__(self, folder: Path, compiles: Callable[[str], None]) -> None:
        super().__init__()
        self.folder, self.compiles = folder, compiles
        self.cells: dict[str, str] = {}

    def get_code_name(self, raw_code: str, _transformed_code: str, number: int) -> str:
        name, copy = f"In[{number}]", 1
        self.compiles(name)
        file = f"{self.folder}/{name}.py"
        # A magic or a front end can run more code under the same number.
        while self.cells.setdefault(file, raw_code) != raw_code:
            copy += 1
            file = f"{self.folder}/{name}-{copy}.py"
        # IPython drops a cell's leading blank lines before it counts them.
        lines = raw_code.splitlines(keepends=True)
        first = next((index for index, line in enumerate(lines) if line.strip()), 0)
        with suppress(OSError):
            Path(file).write_text("".join(lines[first:]), encoding="utf-8", errors="replace")
        return file

    def __call__(self, source: Any, filename: str, *arguments: Any, **options: Any) -> Any:
        """`%time` and `%timeit` compile code apart from the cell. Here that gets its lines in the cell back."""
        frames = traceback.walk_stack(sys._getframe())
        callers = ((frame.f_code.co_filename, line) for frame, line in frames if frame.f_code.co_filename in self.cells)
        is_timed = filename.startswith(("<timed ", "<magic-timeit>")) and isinstance(source, ast.AST)
        caller = next(callers, None) if is_timed else None
        if caller:
            file, line = caller
            # By another spelling, under which tracebacks find the cell as it was typed and not as it was transformed.
            filename = f"{self.folder}/./{Path(file).name}"
            is_whole_cell = linecache.getline(filename, line).lstrip().startswith("%%")
            body = linecache.getlines(filename)[line:] if is_whole_cell else []
            blank = next((index for index, text in enumerate(body) if text.strip()), 0)
            ast.increment_lineno(source, line + blank if is_whole_cell else line - 1)
        return super().__call__(source, filename, *arguments, **options)


class Cells:
    """Makes each cell a range, and prints its findings under it."""

    def __init__(self, shell: Any, folder: Path) -> None:
        self.folder = folder
        self.range: ExitStack | None = None
        # Magics such as `%%capture` run a cell inside a cell.
        self.depth = 0
        quoted = os.pathsep.join(filter(None, [str(folder), os.environ.get("CUVET_SOURCE_DIRS")]))
        self.judge = Judge(Path.cwd(), environment={"CUVET_SOURCE_DIRS": quoted})
        atexit.register(self.close)
        shell.compile = Compiler(folder, self.name)
        shell.events.register("pre_run_cell", self.begin)
        shell.events.register("post_run_cell", self.end)

    def begin(self, _info: object) -> None:
        self.depth += 1

    def name(self, name: str) -> None:
        if self.depth and self.range is None:
            self.range = ExitStack()
            self.range.enter_context(cuvet.range(name))

    def end(self, result: Any) -> None:
        self.depth = max(self.depth - 1, 0)
        if self.depth or self.range is None:
            return
        self.range.close()
        self.range = None
        try:
            verdict = self.judge.judge("cell", passed=bool(result and result.success))
            texts = [diagnostic["text"] for diagnostic in verdict["errors"] + verdict["warnings"]]
            texts += [f"not checked {why}" for why in verdict["not_checked"] if why.startswith("by leak:")]
        except CommandError as error:
            texts = [f"cuvet: error: {error}"]
        for text in texts:
            print(text.replace(f"{self.folder}/./", "").replace(f"{self.folder}/", ""), end="\n\n", file=sys.stderr)

    def close(self) -> None:
        with suppress(CommandError):
            self.judge.close()


def main() -> None:
    folder = Path(sys.argv.pop(1))
    # As in ipykernel's own launcher: IPython adds the current folder itself, after the standard library.
    if sys.path[0] in ("", str(Path.cwd())):
        del sys.path[0]
    application = IPKernelApp.instance()
    application.initialize()
    Cells(application.shell, folder)
    application.start()


if __name__ == "__main__":
    main()
