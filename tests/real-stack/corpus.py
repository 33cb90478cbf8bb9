"""Real PTX from nvcc, NVRTC, Triton, tinygrad and Halide, generated from the sources in corpus/ and then cached."""

import hashlib
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cuvet_cli import Command, output, run
from stack import STACK, TARGET, TOOLKIT

SOURCES = Path(__file__).parent / "corpus"
EXTRACT = TARGET / "debug/examples/extract"
ARCHITECTURES = ("80", "90")
NVCC_MODES = {"plain": [], "debug": ["-G"], "lineinfo": ["-lineinfo"]}
# CUB and Thrust take as long as all the rest, so they get each mode once.
NVCC_BUILDS = [
    *((source, mode, sm) for source in ("language", "hardware") for mode in NVCC_MODES for sm in ARCHITECTURES),
    ("templates", "plain", "80"),
    ("templates", "debug", "80"),
    ("templates", "lineinfo", "90"),
]


def architecture(ptx: Path) -> str:
    """What to give ptxas as `-arch`: the one in the file's name, or its `sm_90a` form if the text asks for that."""
    named = ptx.suffixes[0].removeprefix(".")
    return f"{named}a" if f".target {named}a" in ptx.read_text() else named


def _commands(folder: Path) -> list[Command]:
    commands: list[Command] = []
    for source, mode, sm in reversed(NVCC_BUILDS):
        ptx = folder / f"nvcc-{source}-{mode}.sm_{sm}.ptx"
        options = ["-ptx", f"-arch=sm_{sm}", *NVCC_MODES[mode]]
        commands.append([TOOLKIT / "bin/nvcc", *options, "-o", ptx, SOURCES / f"{source}.cu"])
    return commands + [[sys.executable, script, folder, *ARCHITECTURES] for script in SOURCES.glob("with_*.py")]


def _compiled() -> Path:
    """The folder of what the compilers wrote. It lies in the installed stack, which is replaced when a pin changes."""
    inputs = [Path(__file__), *sorted(SOURCES.glob("*.*"))]
    folder = STACK / f"corpus-{hashlib.sha256(b''.join(path.read_bytes() for path in inputs)).hexdigest()[:16]}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=STACK) as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
            partial = Path(scratch, "corpus")
            partial.mkdir()
            env = {"TRITON_HOME": scratch, "CACHELEVEL": "0", "DEV": "NULL"}
            # Triton writes the newest PTX that its assembler takes, and its own is newer than the toolkit's.
            env |= dict.fromkeys(["TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"], str(TOOLKIT / "bin/ptxas"))
            list(pool.map(lambda command: output(run(command, env)), _commands(partial)))
            # Another run may have finished first.
            if not folder.exists():
                partial.rename(folder)
    return folder


def generate(folder: Path) -> list[Path]:
    """The PTX files, named GENERATOR-WHAT.sm_NN.ptx. Triton's are taken from its cubins afresh, into `folder`."""
    compiled = _compiled()
    for cubin in compiled.glob("*.cubin"):
        sm = cubin.suffixes[0].removeprefix(".sm_")
        (folder / cubin.with_suffix(".ptx").name).write_text(output(run([EXTRACT, cubin, sm])))
    return sorted([*compiled.glob("*.ptx"), *folder.glob("*.ptx")], key=lambda path: path.name)
