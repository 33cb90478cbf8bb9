"""The recorded libraries: the table against their headers, and the real ones with no device."""

import re
import sys
from pathlib import Path

import pytest

import library_headers as headers
from cuvet_cli import Json, output, run
from library_headers import SONAMES, STATUS_TYPES, Prototype, library_of, prototypes
from stack import DRIVER, PROGRAMS, REAL_DRIVER_ENV, cc, line_with, record

OBJECT = r"\w+(Handle_t|Plan_t|Comm_t|(Mat|Vec)Descr_t)|nvrtcProgram"
# What each of the table's types may stand for.
MEANINGS = {
    "Object": OBJECT,
    "Out": rf"({OBJECT})\*",
    "SizeOut": r"size_t\*|void\*",
    "Stream": "cudaStream_t",
    "Address": r"(void|float|double|__half|cuComplex|cuDoubleComplex)\*",
    "Size": "size_t|uint64_t",
    "Count": "int|int64_t",
    "i64": "long long( int)?|int64_t",
    "Any": r".*\*|cublasLt(MatmulDesc|MatrixLayout)_t|cusparseSpS[VM]Descr_t|cudnn\w*(Handle|Descriptor)_t",
    "i32": r"int|cudaDataType|\w+(Operation|Alg|DataType|RedOp|Attribute)_t|cudnn\w+(Algo|Mode|Ops|Name|Type)_t",
}
# Where types cannot tell two parameters apart, the header's name must.
NAMES = {
    "workspace": "workspace",
    "send": "sendbuff",
    "receive": "recvbuff|buff",
    "root": "root",
    "rank": "rank|myrank",
    "ranks": "nranks|ndev",
    "name": "name",
    "plan": "plan",
    "last": "externalBuffer|bufferSize",
    **{name: name for name in ["lda", "ldb", "ldc", "incx", "incy", "k"]},
    **{f"stride_{it.lower()}": f"stride{it}" for it in "ABC"},
    **{f"type_{it.lower()}": f"{it}type" for it in "ABC"},
    "batch": "batchCount",
    **{name: f"{name}(Data)?" for name in ["dx", "dy"]},
    **{name: name for name in ["hx", "hy", "cx", "cy", "dhx", "dhy", "dcx", "dcy"]},
    "weights": "weightSpace",
    "d_weights": "dweightSpace",
    "d_scale": "dBnScaleData",
    "d_bias": "dBnBiasData",
    "mean": "(estimated|resultRunning)Mean",
    "saved_mean": "(saved|resultSave)Mean",
}
# Only cudarc declares these, of older and newer releases.
NOT_IN_THESE_HEADERS = {"cusparseCreateCooAoS", "ncclCommGrow"}
BY_VALUE = {"float", "double", "cuComplex", "cuDoubleComplex", "size_t", "int64_t", "uint64_t", "char", "void"}


def test_each_decoded_signature_is_the_headers() -> None:
    signatures = headers.decoded_signatures()
    checked = signatures.keys() & prototypes().keys()
    assert len(checked) > 900
    assert {name for name in signatures.keys() - checked if signatures[name] != [("Object", "handle")]} == (
        NOT_IN_THESE_HEADERS
    )
    for function in checked:
        # These two are not passed as integers are.
        declared = [it for it in prototypes()[function].parameters if it[0] not in ("ncclUniqueId", "double")]
        assert len(signatures[function]) <= len(declared), function
        for (kind, name), (its_kind, its_name) in zip(signatures[function], declared, strict=False):
            assert re.fullmatch(MEANINGS[kind], its_kind), (function, name, its_kind)
            assert re.fullmatch(NAMES.get(name, ".*"), its_name), (function, name, its_name)
            assert kind != "Count" or (its_kind == "int64_t") == function.endswith("_64"), (function, name)


def passed_as(kind: str) -> str:
    """A type that is passed alike, and needs no header. An enumeration gets the room of a pointer."""
    return kind if kind in BY_VALUE else {"ncclUniqueId": "UniqueId", "int": "int"}.get(kind, "uint64_t")


def has_status(function: str) -> bool:
    # `cublasGetError` returns an earlier call's.
    return prototypes()[function].result == STATUS_TYPES[library_of(function)] and function != "cublasGetError"


def echo_pair(function: str, prototype: Prototype) -> tuple[str, str]:
    """The mock's definition, and a block that calls it."""
    result, kinds = passed_as(prototype.result), [passed_as(kind) for kind, _ in prototype.parameters]
    head = f"{result} {function}({', '.join(f'{kind} a{place}' for place, kind in enumerate(kinds)) or 'void'})"
    checks = "".join(f"CHECK(a{place}, {place}); " for place in range(len(kinds)))
    if function == "nvrtcGetProgramLogSize":
        # The shim asks this itself after a failed compilation, and is refused.
        checks = f"uint64_t given; FILL(given, 1); if (a1 != given) return 1; {checks}"
    values = "".join(f"{kind} a{place}; FILL(a{place}, {place}); " for place, kind in enumerate(kinds))
    call = f"{function}({', '.join(f'a{place}' for place in range(len(kinds)))})"
    if result == "void":
        return f"{head} {{ {checks}}}\n", f"{{ {head}; {values}{call}; }}\n"
    mock = f"{head} {{ {checks}{result} r; FILL(r, 30); return r; }}\n"
    return mock, f"{{ {head}; {values}{result} r = {call}; CHECK(r, 30); }}\n"


def build_with_mocks(folder: Path, mocks: dict[str, str], main: str) -> Path:
    include, flags = '#include "library_echo.h"\n', [*headers.INCLUDE, "-w"]
    libraries = []
    for library, code in mocks.items():
        (source := folder / f"{library}.c").write_text(include + code)
        soname = SONAMES[library][0]
        libraries.append(cc(folder / soname, *flags, "-shared", "-fPIC", f"-Wl,-soname,{soname}", source))
    (folder / "main.c").write_text(f"{include}int main(void) {{\n{main}}}\n")
    return cc(folder / "main", *flags, folder / "main.c", *libraries, "-Wl,-rpath,$ORIGIN")


def test_every_function_gets_its_arguments_and_result_unchanged_and_is_recorded(tmp_path: Path) -> None:
    assert len(prototypes()) > 1300
    pairs = {function: echo_pair(function, prototype) for function, prototype in prototypes().items()}
    mocks = {it: "".join(mock for name, (mock, _) in pairs.items() if library_of(name) == it) for it in SONAMES}
    recording = record(tmp_path, [build_with_mocks(tmp_path, mocks, "".join(call for _, call in pairs.values()))])
    assert output(recording.program) == ""

    status = int.from_bytes(bytes(range(241, 245)), "little")
    expected = [(name, library_of(name), status if has_status(name) else 0) for name in pairs]
    assert [(call["function"], call["library"], call["code"]) for call in recording.calls()] == expected
    assert recording.report()["summary"]["calls"] == len(expected)


def test_each_status_has_the_headers_name(tmp_path: Path) -> None:
    echoes = {"nvrtc": "nvrtcVersion", "cutensor": "cutensorLoggerSetLevel", "nccl": "ncclGetVersion"}
    echoes |= {"cublas": "cublasGetProperty", "cusparse": "cusparseGetProperty", "cudnn": "cudnnGetProperty"}
    statuses = [(it, *status) for it, kind in STATUS_TYPES.items() for status in headers.enumerators(kind).items()]
    mocks = {library: f"int {function}(int status) {{ return status; }}" for library, function in echoes.items()}
    main = "".join(f"int {echoes[library]}(int); {echoes[library]}({code});\n" for library, _, code in statuses)
    calls = record(tmp_path, [build_with_mocks(tmp_path, mocks, main)]).calls()
    assert [(call["library"], call["status"], call["code"]) for call in calls] == statuses


def test_a_collectives_elements_have_the_size_that_their_type_names(tmp_path: Path) -> None:
    bits = {
        code: re.search(r"\d+", name)
        for name, code in headers.enumerators("ncclDataType_t").items()
        if re.search(r"\d", name)
    }
    main = "int ncclSend(void *, size_t, int, int, void *, void *);\n"
    main += "".join(f"ncclSend(0, 8, {code}, 0, 0, 0);\n" for code in bits)
    calls = record(tmp_path, [build_with_mocks(tmp_path, {"nccl": "int ncclSend() { return 0; }"}, main)]).calls()
    assert [call["args"]["send"]["bytes"] for call in calls] == [int(match[0]) for match in bits.values() if match]


def test_a_products_buffers_come_from_cublaslts_own_descriptors(tmp_path: Path) -> None:
    source, real = PROGRAMS / "lt_product.c", headers.real_file("libcublasLt.so.13")
    as_mock = ["-DMOCK", f'-DREAL_LIBRARY="{real}"', "-shared", "-fPIC", "-Wl,-soname,libcublasLt-0123abcd.so.13"]
    mock = cc(tmp_path / "libcublasLt-0123abcd.so.13", *headers.INCLUDE, *as_mock, source)
    program = cc(tmp_path / "main", *headers.INCLUDE, source, mock, real, f"-Wl,-rpath,{tmp_path}:{real.parent}")
    products = [call["args"]["matrices"] for call in record(tmp_path, [program]).calls() if "matrices" in call["args"]]

    a, b = [0x10000, [6, 5, 1], [16, 0]], [0x20000, [7, 5, 1], [16, 0]]
    batched = [[12, 7, 2], [12, 128]]
    assert [[[it["address"], it["size"], it["pitches"]] for it in each] for each in products] == [
        [a, b, [0x40000, [12, 7, 1], [12, 0]]],
        [a, b, [0x30000, *batched], [0x50000, None, [0, 0]], [0x60000, None, [0, 0]], [0x40000, *batched]],
        [],
    ]


def test_a_variant_packs_tensors_are_taken_as_the_real_cudnn_accepts_them(tmp_path: Path) -> None:
    (source := tmp_path / "pack.c").write_text("""#include <cudnn.h>
        int main(void) {
            cudnnBackendDescriptor_t pack;
            void *all[] = {(void *)256, 0, (void *)768};
            return cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack) ||
                cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3, all) ||
                cudnnBackendSetAttribute(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, all);
        }""")
    real = headers.real_file("libcudnn.so.9")
    recording = record(tmp_path, [cc(tmp_path / "pack", *headers.INCLUDE, source, real, f"-Wl,-rpath,{real.parent}")])
    assert output(recording.program) == ""
    calls = [call for call in recording.calls() if call["function"] == "cudnnBackendSetAttribute"]
    assert [(call["args"] or {}).get("addresses") for call in calls] == [[256, 768], None]


@pytest.mark.parametrize("has_driver", [True, False])
def test_the_real_libraries_statuses_come_through_and_are_recorded(tmp_path: Path, has_driver: bool) -> None:
    source, files = PROGRAMS / "library_calls.c", [headers.real_file(it) for each in SONAMES.values() for it in each]
    folders = ":".join(map(str, headers.FOLDERS))
    program = cc(tmp_path / "calls", "-g", *headers.INCLUDE, source, *files, f"-Wl,-rpath-link,{folders}")
    env = REAL_DRIVER_ENV | {"LD_LIBRARY_PATH": f"{DRIVER.parent}:{folders}" if has_driver else folders}
    plain, recording = run([program], env), record(tmp_path, [program], env)
    assert output(recording.program) == output(plain)
    assert plain.stderr.splitlines()[-1] in recording.program.stderr

    printed = [(name, int(code)) for name, code in re.findall(r"^(\w+)\(.* (\d+)$", plain.stdout, re.MULTILINE)]
    calls = recording.calls()
    assert [(call["function"], call["code"]) for call in calls if call.get("status")] == printed
    failed = {name for name, code in printed if code}
    assert failed >= {"cublasCreate_v2", "cusparseCreate", "cutensorCreate", "ncclCommInitAll", "nvrtcCompileProgram"}

    report = recording.report()
    findings: list[Json] = report["findings"]
    assert report["complete"]
    assert {finding["rule"] for finding in findings} == {"failed-call"}
    lines = [finding["location"]["line"] for finding in findings]
    assert len(lines) == len(set(lines)), "a library's failure and the driver's inside it are one finding"
    assert {lines[0], lines[-1]} == {line_with(source, "cublasCreate_v2"), line_with(source, "nvrtcCompileProgram")}
    assert line_with(source, "cublasSgemm_v2") not in lines
    assert "scale.cu" in findings[-1]["message"]
    assert 'identifier "factor" is undefined' in findings[-1]["details"]["log"]
    if has_driver:
        assert next(call for call in calls if call["function"] == "cuInit")["inside"] == "cublasCreate_v2"
        assert "NoDevice (100), so `cublasCreate_v2` failed with CUBLAS_STATUS_NOT_INIT" in findings[0]["message"]


@pytest.mark.parametrize("arguments", [[], ["faulty"]])
def test_a_failed_compilation_from_python_shows_its_log(tmp_path: Path, arguments: list[str]) -> None:
    source = PROGRAMS / "bindings_compile.py"
    command = [sys.executable, str(source), *arguments]
    recording = record(tmp_path, command)
    assert output(recording.program) == output(run(command))
    assert [call["code"] for call in recording.calls() if call["function"] == "nvrtcCompileProgram"] == [
        6,
        6 if arguments else 0,
    ]
    findings = recording.report()["findings"]
    assert [finding["count"] for finding in findings] == [1] * len(arguments)
    assert {finding["location"]["line"] for finding in findings} <= {line_with(source, "nvrtcCompileProgram")}
    assert any('"typo" is undefined' in note for finding in findings for note in finding["notes"]) == bool(arguments)
