"""Follows docs/tutorial.md as a reader would, and holds its output and the README's against what is printed."""

import re
import shlex
import shutil
from pathlib import Path

from cuvet_cli import output, run
from recordings import CUVET

ROOT = Path(__file__).resolve().parents[2]


def blocks(page: str) -> list[tuple[str, str]]:
    """The language and the text of each code block."""
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(block: str) -> list[tuple[str, str]]:
    """Each command after a prompt, and the output that is shown for it."""
    return re.findall(r"^\$ (.*)\n((?:[^$\n].*\n)*)", block, re.MULTILINE)


def shows(shown: str, printed: str) -> bool:
    """A line of `...` stands for any lines."""
    pattern = r"(?:.*\n)*".join(map(re.escape, shown.split("...\n")))
    return re.fullmatch(pattern, printed) is not None


def test_the_tutorial_and_the_readme_show_what_is_printed(tmp_path: Path) -> None:
    script = Path(shutil.copy(ROOT / "docs/examples/train.py", tmp_path))
    reports = []
    for language, block in blocks("docs/tutorial.md"):
        source = script.read_text()
        if language == "python":
            assert block in source
        elif language == "diff":
            old, new = (line[1:] for line in block.splitlines())
            assert source.count(old) == 1
            script.write_text(source.replace(old, new))
        else:
            for command, shown in commands(block):
                finished = run(["env", "-C", tmp_path, CUVET.path, *shlex.split(command.removeprefix("cuvet "))])
                printed = output(finished, statuses=[int("\nfailed: " in shown)]).replace(f"{tmp_path}/", "")
                if shown:
                    assert shows(shown, printed), printed
                    reports.append(printed)

    assert "loss.detach()\n" not in reports[-1] and "has changed since it was recorded" in reports[-1], reports[-1]
    output(run(["env", "-C", tmp_path, CUVET.path, "diff", "before.cuvet", "after.cuvet"]), statuses=[0])
    [example] = [block for language, block in blocks("README.md") if language == "console"]
    assert shows(commands(example)[-1][1], reports[0]), reports[0]
