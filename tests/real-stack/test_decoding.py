"""Each number in a decoded call comes from the parameter or field that has the matching name in NVIDIA's headers.

A generated program calls every function on a driver that accepts everything and writes nothing. Each name stands for
a number of its own, which the program passes, or has stored beforehand where the driver would write a result.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import headers
from cuvet_cli import Json, output
from stack import cc, record
from test_hook_table import build_driver, signature, variable

# C initializers, in which `$name` is that name's number.
SIDE = ".{0}XInBytes = ${0}X, .{0}Y = ${0}Y, .{0}Pitch = ${0}Pitch, "
COPY_2D = (
    SIDE.format("src") + SIDE.format("dst") + ".WidthInBytes = $WidthInBytes, .Height = $Height, "
    ".srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = $srcHost, "
    ".dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = $dstDevice"
)
COPY_3D = COPY_2D + ", .srcZ = $srcZ, .dstZ = $dstZ, .srcHeight = $srcHeight, .dstHeight = $dstHeight, .Depth = $Depth"
GEOMETRY = (
    "".join(f".{name}Dim{axis} = ${name}Dim{axis}, " for name in ("grid", "block") for axis in "XYZ")
    + ".sharedMemBytes = $sharedMemBytes"
)
KERNEL = GEOMETRY + ", .kernelParams = &(void *){&(int){$kernelParams}}"
LOCATION = ".type = CU_MEM_LOCATION_TYPE_DEVICE, .id = $device"
FILL = ".dst = $dstDevice, .pitch = $dstPitch, .value = $value, .elementSize = 4, .width = $Width, .height = $Height"
ALLOC = f".poolProps.location = {{{LOCATION}}}, .bytesize = $bytesize, .dptr = $dptr"
ARRAY = ".Width = $Width, .Height = $Height, .Format = CU_AD_FORMAT_HALF, .NumChannels = 4"
STRUCTURES = {
    r"CUDA_MEMCPY2D.*": [COPY_2D],
    r"CUDA_MEMCPY3D(_v1|_PEER)?": [COPY_3D],
    r"CUDA_MEMCPY3D_BATCH_OP": [
        ".src = {CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr = {$src, $srcPitch, $srcHeight}}, "
        ".dst = {CU_MEMCPY_OPERAND_TYPE_ARRAY, .op.array = {$dstArray, {$dstOffset}}}, "
        ".extent = {$Width, $Height, $Depth}"
    ],
    r"CUDA_ARRAY(3D)?_DESCRIPTOR.*": [ARRAY],
    r"CUmemLocation": [LOCATION],
    r"CUmemPoolProps|CUmemAllocationProp": [f".location = {{{LOCATION}}}"],
    r"CUDA_EXTERNAL_MEMORY_BUFFER_DESC": [".offset = $offset, .size = $size"],
    r"CUDA_GRAPH_INSTANTIATE_PARAMS": [".flags = $flags"],
    r"CUlaunchConfig": [
        GEOMETRY + ", .hStream = $hStream, .numAttrs = 2, .attrs = (CUlaunchAttribute[]){"
        "{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT, .value.programmaticEvent.event = $programmaticEvent}, "
        "{CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT, .value.launchCompletionEvent.event = $completionEvent}}"
    ],
    r"CUDA_LAUNCH_PARAMS": [KERNEL + ", .function = $f, .hStream = $hStream"],
    r"CUDA_KERNEL_NODE_PARAMS_v1": [KERNEL + ", .func = $f"],
    r"CUDA_KERNEL_NODE_PARAMS": [KERNEL + ", .func = $f", KERNEL + ", .kern = $f"],
    r"CUDA_MEMSET_NODE_PARAMS": [FILL],
    r"CUDA_MEM_ALLOC_NODE_PARAMS": [ALLOC],
    r"CUgraphNodeParams": [
        f"CU_GRAPH_NODE_TYPE_KERNEL, .kernel = {{{KERNEL}, .kern = $f}}",
        f"CU_GRAPH_NODE_TYPE_MEMCPY, .memcpy.copyParams = {{{COPY_3D}}}",
        f"CU_GRAPH_NODE_TYPE_MEMSET, .memset = {{{FILL}}}",
        f"CU_GRAPH_NODE_TYPE_MEM_ALLOC, .alloc = {{{ALLOC}}}",
        "CU_GRAPH_NODE_TYPE_MEM_FREE, .free.dptr = $dptr",
        "CU_GRAPH_NODE_TYPE_GRAPH, .graph.graph = $childGraph",
        "CU_GRAPH_NODE_TYPE_WAIT_EVENT, .eventWait.event = $waited",
        "CU_GRAPH_NODE_TYPE_EVENT_RECORD, .eventRecord.event = $recorded",
        "CU_GRAPH_NODE_TYPE_CONDITIONAL, .conditional = {.size = 1, .phGraph_out = &(CUgraph){$body}}",
    ],
    r"CUstreamCaptureStatus": ["CU_STREAM_CAPTURE_STATUS_ACTIVE"],
}
LIST_LENGTH = re.compile(r"count|num(?!MipmapLevels).*")

# The names from which each key of the dump may take its number.
# The first pattern that fits the end of the key's path counts.
SOURCES = {
    r"dst\.address": "dst dsts dstDevice dstHost dstArray",
    r"src\.address": "src srcs srcDevice srcHost srcArray",
    r"dst\.offset": "dstOffset dstStart",
    r"src\.offset": "srcOffset srcStart",
    r"copies\.0\.dst\.(slice_)?pitch": "",
    r"dst\.slice_pitch": "dstSlice",
    r"src\.slice_pitch": "srcSlice",
    r"src\.pitch": "srcPitch",
    r"pitch": "dstPitch pPitch",
    r"address": "addr devPtr dptr dstDevice p pDevPtr pdptr pp ptr ptr_out",
    r"shared_bytes": "sharedMemBytes",
    r"array_create\.bytes": "arrayBytes",
    r"\.bytes": "bytes bytesize pSize pitchedBytes size",
    r"width": "ByteCount N Width WidthInBytes size sizes",
    r"height": "Height",
    r"depth": "Depth",
    r"offset": "offset",
    r"value": "uc us ui value",
    r"flags": "Flags flags",
    r"stream": "hStream phStream stream",
    r"green_context_convert\.context": "pContext",
    r"context": "ctx hCtx pCtx pctx peerContext",
    r"green": "greenCtx hCtx phCtx",
    r"host_alias\.device": "pdptr",
    r"host": "p",
    r"device|ordinal": "dev device ordinal",
    r"pool": "pool pool_out",
    r"handle": "handle mcHandle",
    r"array": "hArray hMipmappedArray pHandle",
    r"event_wait\.event": "event waited",
    r"event_record\.event": "event hEvent recorded",
    r"event": "event hEvent phEvent",
    r"events\.0": "programmaticEvent",
    r"events\.1": "completionEvent",
    r"start": "hStart",
    r"end": "hEnd",
    r"library_module\.module": "pMod",
    r"module_load\.module": "library module",
    r"module|library": "hmod lib library mod",
    r"function|functions\.0": "f functions hfunc kernels pFunc pKernel",
    r"kernel": "kernel",
    r"grid\.0": "gridDimX grid_width",
    r"grid\.1": "gridDimY grid_height",
    r"grid\.2": "gridDimZ",
    r"block\.0": "blockDimX",
    r"block\.1": "blockDimY",
    r"block\.2": "blockDimZ",
    r"child\.graph": "childGraph",
    r"graph": "graph_out hClonedGraph hGraph phGraph phGraphClone",
    r"graph_launch\.exec": "hGraph hGraphExec",
    r"exec": "hGraphExec phGraphExec",
    r"original": "hOriginalNode originalGraph",
    r"node": "hNode phGraphNode phNode",
    r"dependencies\.0": "dependencies dependencies_out",
    r"bodies\.0": "body",
    r"from\.0": "from",
    r"to\.0": "to",
    r"mode": "mode",
    r"priority": "priority",
    r"count|element_bytes|status": "",
}

# What a key holds if the function has none of its names.
DEFAULTS = [0, 1, 2, 4]


def derived(n: dict[str, int]) -> dict[str, int]:
    """The numbers that the shim works out from several others."""
    made = {"arrayBytes": n.get("Width", 0) * n.get("Height", 0) * 8}
    made["pitchedBytes"] = max(n.get("pPitch", 0), n.get("WidthInBytes", 0)) * n.get("Height", 0)
    for side in ("src", "dst"):
        x, y, z, pitch, height = (n.get(side + name, 0) for name in ("X", "Y", "Z", "Pitch", "Height"))
        made |= {f"{side}Slice": pitch * height, f"{side}Start": x + y * pitch + z * pitch * height}
    return {name: value for name, value in made.items() if value}


def arguments(parameter: str) -> list[str]:
    """The C expressions to try for a parameter."""
    name, depth = variable(parameter), parameter.count("*")
    kind = re.sub(r"const |\*|\w+$", "", parameter).strip()
    if depth == 0:
        by_value = kind in ("CUmemLocation", "CUipcMemHandle", "CUipcEventHandle", "CUeglFrame")
        return [f"({kind}){{0}}" if by_value else "1" if LIST_LENGTH.fullmatch(name) else f"({kind})${name}"]
    if kind == "char":
        return [f'"{name}"' if depth == 1 else "0"]
    if name in ("kernelParams", "dependencies_out"):
        return [f"(void *)&(void *){{&(long){{${name}}}}}"]
    if kind == "void" and depth == 1:
        return [f"${name}"]
    for pattern, variants in STRUCTURES.items():
        if re.fullmatch(pattern, kind):
            return [f"&({kind}){{{fields}}}" for fields in variants]
    return [f"(void *)(long[64]){{{1 if LIST_LENGTH.fullmatch(name) else '$' + name}}}"]


def calls() -> Iterator[tuple[str, str]]:
    """Each function with its arguments, once for each form of its structure."""
    for name, parameters in headers.prototypes().items():
        choices = [arguments(parameter) for parameter in parameters]
        for form in range(max(map(len, choices), default=1)):
            yield name, ", ".join(choice[form % len(choice)] for choice in choices)


def recorded_calls(folder: Path, zero: str) -> list[tuple[Json, dict[str, int]]]:
    """The decoded calls, each with the numbers of its names. The name `zero` has the number 0."""
    table = {name: parameters for name, parameters in headers.prototypes().items() if "GetProcAddress" not in name}
    flags = [*headers.INCLUDE, headers.EVERY_VERSION, "-w", "-Wno-int-conversion", "-Wno-incompatible-pointer-types"]
    include = '#include "driver_api.h"\n'
    one_parameter = "*paramOffset = 0; *paramSize = 4; return paramIndex > 0;"
    bodies = {"cuFuncGetParamInfo": one_parameter, "cuModuleGetFunctionCount": "*count = 1; return 0;"}
    bodies |= {"cuLibraryGetKernelCount": bodies["cuModuleGetFunctionCount"]}
    bodies |= dict.fromkeys(["cuFuncGetParamCount", "cuPointerGetAttributes"], "return CUDA_ERROR_NOT_SUPPORTED;")
    driver = "".join(f"{signature(*entry)} {{ {bodies.get(entry[0], 'return 0;')} }}\n" for entry in table.items())
    (folder / "driver.c").write_text(include + driver)

    made = [(name, text) for name, text in calls() if name in table]
    source = "".join(f"{signature(*entry)};\n" for entry in table.items())
    source += "int main(void) {\n" + "".join(f"{{ {name}({text}); }}\n" for name, text in made) + "}\n"
    numbers = {name: 1000 + index for index, name in enumerate(sorted(set(re.findall(r"\$(\w+)", source))))}
    numbers |= {"uc": 200, zero: 0}
    (folder / "caller.c").write_text(include + re.sub(r"\$(\w+)", lambda name: str(numbers[name[1]]), source))
    library = build_driver(folder, *flags, folder / "driver.c")
    recording = record(folder, [cc(folder / "caller", *flags, folder / "caller.c", library)], driver=library)
    output(recording.program)

    decoded = recording.calls()
    known = {call["function"] for call in decoded}
    pairs = zip(decoded, [text for name, text in made if name in known], strict=True)
    return [(call, {name: numbers[name] for name in re.findall(r"\$(\w+)", text)}) for call, text in pairs]


def leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from leaves(inner, f"{path}.{index}")
    else:
        yield path, value


def test_each_number_comes_from_the_parameter_of_that_name(tmp_path: Path) -> None:
    wrong, operations = [], set()
    for call, numbers in recorded_calls(tmp_path, zero=""):
        numbers |= derived(numbers)
        operations.add(call["op"])
        for path, value in leaves(call["args"], call["op"]):
            if path.endswith("parameters") and "kernelParams" in numbers:
                allowed: list[Any] = [numbers["kernelParams"].to_bytes(4, "little").hex()]
            elif type(value) is int:
                names = next(names for end, names in SOURCES.items() if re.search(f"({end})$", path))
                allowed = [numbers[name] for name in names.split() if name in numbers] or DEFAULTS
            else:
                continue
            if value not in allowed:
                wrong.append(f"{call['function']}: {path} is {value}, and not one of {allowed}")
    assert wrong == []
    assert {"alloc", "copy", "copy_batch", "fill", "launch", "launch_batch", "node_add", "node_set"} < operations


def test_stream_0_is_the_per_thread_stream_in_the_per_thread_functions_alone(tmp_path: Path) -> None:
    streams = {
        (call["function"].endswith(("_ptsz", "_ptds")), value)
        for call, numbers in recorded_calls(tmp_path, zero="hStream")
        for path, value in leaves(call["args"], call["op"])
        if path.endswith("stream") and value is not None and not {"stream", "phStream"} & set(numbers)
    }
    assert streams == {(True, 2), (False, 0)}
