"""`python -m cuvet.notebook install` adds a Jupyter kernel that is recorded, and shows findings under each cell."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
import tempfile
import time
from pathlib import Path

from cuvet import _command


def install(name: str, prefix: str | None, record_options: list[str]) -> None:
    try:
        import ipykernel  # noqa: F401
        from jupyter_client.kernelspec import KernelSpecManager
    except ImportError:
        sys.exit("error: this Python has no ipykernel; run `pip install ipykernel`")
    spec = {
        "argv": [
            sys.executable,
            "-m",
            "cuvet.notebook",
            "start",
            json.dumps(record_options),
            "-f",
            "{connection_file}",
        ],
        "display_name": f"Python ({name})",
        "language": "python",
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.json").write_text(json.dumps(spec, indent=1))
        Path(folder).chmod(0o755)
        place = KernelSpecManager().install_kernel_spec(folder, name, user=prefix is None, prefix=prefix)
    print(f'installed the kernel "{spec["display_name"]}" in {place}')


def start(record_options: list[str], kernel_options: list[str]) -> None:
    """Becomes `cuvet record`, with a new folder for the trace and the cells."""
    parent = Path("cuvet-notebooks").absolute() if os.access(".", os.W_OK) else None
    if parent:
        parent.mkdir(exist_ok=True)
    folder = tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent)
    Path(folder, ".gitignore").write_text("*\n")
    trace = str(Path(folder, "trace.cuvet")).replace("%", "%%")
    kernel = [sys.executable, "-m", "cuvet._kernel", folder, *kernel_options]
    command = [_command.find(), "record", "--output", trace, *record_options, "--", *kernel]
    os.execv(command[0], command)


def main() -> None:
    if sys.argv[1:2] == ["start"]:
        start(json.loads(sys.argv[2]), sys.argv[3:])
    parser = argparse.ArgumentParser(prog="python -m cuvet.notebook", description=__doc__)
    parser.add_argument("command", choices=["install"])
    parser.add_argument("--name", default="cuvet", help="the kernel's name (default: cuvet)")
    parser.add_argument("--prefix", help="install it in this environment, and not for the user")
    parser.add_argument("--record", metavar="OPTIONS", default="", help="options of `cuvet record`")
    options = parser.parse_args()
    install(options.name, options.prefix, shlex.split(options.record))


if __name__ == "__main__":
    main()
