"""cuvet finds the PTX in the fatbins and cubins that NVIDIA's tools and Triton write."""

import re
from pathlib import Path

import pytest

from corpus import ARCHITECTURES, EXTRACT, SOURCES, architecture
from cuvet_cli import output, run
from stack import STACK, TOOLKIT, line_with

# The toolkit's fatbinary has no --concat.
NEWEST_FATBINARY = STACK / "compiler-13.5/nvidia/cu13/bin/fatbinary"
TARGETS = ("80", "90a", "100f")
MODULE = ".version 8.8\n.target sm_{target}\n.address_size 64\n.visible .entry {name}()\n{{\nret;\n}}\n"


def tool(name: str, *arguments: str | Path) -> None:
    output(run([TOOLKIT / "bin" / name, *arguments]))


def extract(image: Path, sm: int) -> str:
    """The PTX, or else the reason."""
    finished = run([EXTRACT, image, str(sm)])
    return output(finished, statuses=(0, 1)) or finished.stderr.strip()


def assemble(folder: Path, target: str, *options: str, name: str = "kernel") -> tuple[Path, Path]:
    ptx, cubin = folder / f"{name}{target}.ptx", folder / f"{name}{target}.cubin"
    ptx.write_text(MODULE.format(target=target, name=name))
    tool("ptxas", f"-arch=sm_{target}", *options, "-o", cubin, ptx)
    return ptx, cubin


def code_sections(cubin: Path) -> list[str]:
    names = re.findall(r" (\.text\.\S+)", output(run(["readelf", "--wide", "--sections", cubin])))
    assert ".text.saxpy" in names
    return names


def machine_code(cubin: Path) -> list[str]:
    dump = output(run(["readelf", *(f"--hex-dump={name}" for name in code_sections(cubin)), cubin]))
    return [line for line in dump.splitlines() if line.startswith("  0x")]


@pytest.fixture(scope="module")
def entries(tmp_path_factory: pytest.TempPathFactory) -> list[str]:
    folder = tmp_path_factory.mktemp("entries")
    return [
        f"--image3=kind={kind},sm={target},file={file}"
        for target in TARGETS
        for kind, file in zip(("ptx", "elf"), assemble(folder, target), strict=True)
    ]


@pytest.mark.parametrize(
    "options",
    [
        *(f"--compress-mode={mode}" for mode in ("none", "default", "speed", "balance", "size")),
        "--compress-all",
        "--concat",
        "--concat --compress-mode=speed",
        "--concat --ident=kernels8 --cmdline=-O3",
    ],
)
def test_each_device_gets_its_own_ptx(tmp_path: Path, entries: list[str], options: str) -> None:
    fatbin = tmp_path / "all.fatbin"
    fatbinary = NEWEST_FATBINARY if "--concat" in options else TOOLKIT / "bin/fatbinary"
    output(run([fatbinary, "-64", f"--create={fatbin}", *options.split(), *entries]))
    for sm, target in [(80, "80"), (89, "80"), (90, "90a"), (103, "100f"), (120, "80")]:
        assert extract(fatbin, sm).split() == MODULE.format(target=target, name="kernel").split()
    assert extract(fatbin, 75) == "its PTX is for other GPUs"


def test_machine_code_that_the_ptx_may_not_match_is_left_alone(tmp_path: Path) -> None:
    fatbin = tmp_path / "mixed.fatbin"
    codes = ["-gencode=arch=compute_80,code=compute_80", "-gencode=arch=compute_90,code=sm_90"]
    tool("nvcc", "-fatbin", *codes, "-o", fatbin, SOURCES / "language.cu")
    assert ".entry saxpy" in extract(fatbin, 86)
    assert extract(fatbin, 90) == "its machine code is for a newer GPU than its PTX, and may be different code"
    assert extract(assemble(tmp_path, "80")[1], 80) == "it holds machine code and no PTX"


def test_a_linked_cubin_is_left_alone_as_its_text_may_be_only_a_part(tmp_path: Path) -> None:
    _, with_text = assemble(tmp_path, "80", "-c", "-lineinfo", name="first")
    _, without = assemble(tmp_path, "80", "-c", name="second")
    tool("nvlink", "-arch=sm_80", "-o", tmp_path / "linked.cubin", with_text, without)
    assert extract(tmp_path / "linked.cubin", 80) == "it is made of separately compiled objects"


def compile_and_reassemble(folder: Path, nvcc_option: str, ptxas_option: str) -> tuple[Path, Path]:
    cubin, ptx, again = folder / "first.cubin", folder / "found.ptx", folder / "again.cubin"
    tool("nvcc", "-cubin", "-arch=sm_90", nvcc_option, "-o", cubin, SOURCES / "language.cu")
    ptx.write_text(extract(cubin, 90))
    tool("ptxas", "-arch=sm_90", ptxas_option, "-o", again, ptx)
    return cubin, again


def test_the_text_in_a_cubin_assembles_to_the_same_code(tmp_path: Path) -> None:
    cubin, again = compile_and_reassemble(tmp_path, "-lineinfo", "-lineinfo")
    assert machine_code(again) == machine_code(cubin)


def test_the_text_in_a_debug_cubin_assembles_to_the_same_functions(tmp_path: Path) -> None:
    """Its debug sections are blanked, and without them stack frames are laid out differently."""
    cubin, again = compile_and_reassemble(tmp_path, "-G", "-g")
    assert code_sections(again) == code_sections(cubin)


def test_the_text_in_tritons_cubins_assembles(tmp_path: Path, corpus: list[Path]) -> None:
    found = [ptx for ptx in corpus if ptx.name.startswith("triton-")]
    assert len(found) == 6
    for ptx in found:
        tool("ptxas", f"-arch={architecture(ptx)}", "-o", tmp_path / "again.cubin", ptx)


def lines_of_accesses(ptx: str) -> list[tuple[str, int]]:
    """The file's name and the line of each access of global memory."""
    files = dict(re.findall(r'\.file\s+(\d+)\s+"(?:.*/)?([^/"]*)"', ptx))
    found, place = [], ("", 0)
    for file, line in re.findall(r"\.loc\s+(\d+) (\d+)|\b(?:ld|st|atom|red)\.global", ptx):
        if file:
            place = (files[file], int(line))
        else:
            found.append(place)
    return found


@pytest.mark.parametrize("sm", ARCHITECTURES)
def test_tritons_accesses_get_their_source_lines_back(corpus: list[Path], sm: str) -> None:
    source = SOURCES / "with_triton.py"
    for kernel, texts in [("softmax", ["tl.load(rows", "tl.store(out"]), ("scatter", ["tl.atomic_add"])]:
        (ptx,) = [ptx for ptx in corpus if ptx.name == f"triton-{kernel}.sm_{sm}.ptx"]
        assert set(lines_of_accesses(ptx.read_text())) == {(source.name, line_with(source, it)) for it in texts}


def test_a_cubin_with_many_kernels_gives_the_lines_that_its_ptx_had(tmp_path: Path) -> None:
    cubin, ptx = tmp_path / "all.cubin", tmp_path / "all.ptx"
    tool("nvcc", "-ptx", "-arch=sm_90", "-lineinfo", "-o", ptx, SOURCES / "language.cu")
    tool("ptxas", "-arch=sm_90", "-lineinfo", "-o", cubin, ptx)
    pairs = list(zip(lines_of_accesses(extract(cubin, 90)), lines_of_accesses(ptx.read_text()), strict=True))
    assert [(found, true) for found, true in pairs if found != true and found[1] != 0] == []
    assert sum(found == true for found, true in pairs) > 0.9 * len(pairs)


def test_the_corpus_has_what_it_is_meant_to(corpus: list[Path]) -> None:
    assert {ptx.name.split("-")[0] for ptx in corpus} == {"nvcc", "nvrtc", "triton", "tinygrad", "halide"}
    text = "".join(ptx.read_text() for ptx in corpus)
    features = ".callprototype vprintf malloc cp.async wmma.load wgmma ldmatrix tex.2d .managed cvta.param .loc thrust"
    assert [feature for feature in features.split() if feature not in text] == []
