"""A folder in which a test runs pytest or a notebook, as a user would."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent


def _output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@cache
def simulated_driver() -> dict[str, str]:
    return {"LD_LIBRARY_PATH": _output("cuvet", "sim-path")}


@cache
def doubles() -> dict[str, str]:
    """PyTorch comes from the doubles' environment, which has the same Python."""
    script = "import os, site; print(os.environ['LD_LIBRARY_PATH'], site.getsitepackages()[0], sep='\\n')"
    libraries, packages = _output(HERE.parent / "doubles/with", "python", "-c", script).splitlines()
    path = f"{os.environ['PYTHONPATH']}:{packages}"
    return {"LD_LIBRARY_PATH": libraries, "PYTHONPATH": path, "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}


def set_up(folder: Path, suite: str | None = None) -> None:
    shutil.copy(HERE / "suites/simulated.py", folder)
    if suite:
        shutil.copy(HERE / f"suites/{suite}.py", folder / "test_it.py")


def blamed_lines(suite: str) -> dict[str, tuple[int, str]]:
    """By test: the line that has `<-`, and the text after that."""
    lines, blamed = (HERE / f"suites/{suite}.py").read_text().splitlines(), {}
    for index, line in enumerate(lines):
        if "# <- " in line:
            around = lines[index:] if line.startswith("@") else lines[index::-1]
            name = next(found[1] for it in around if (found := re.search(r"def (test_\w+)", it)))
            blamed[name] = (index + 1, line.partition("# <- ")[2])
    return blamed
