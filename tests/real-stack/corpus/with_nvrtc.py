"""Usage: FOLDER SM... Compiles language.cu with NVRTC."""

import sys
from pathlib import Path

from cuda.bindings import nvrtc

folder, *architectures = sys.argv[1:]
source = Path(__file__).with_name("language.cu")
for sm in architectures:
    _, program = nvrtc.nvrtcCreateProgram(source.read_bytes(), source.name.encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 1, [f"--gpu-architecture=compute_{sm}".encode()])
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        sys.exit(log.decode())
    ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    Path(folder, f"nvrtc-language.sm_{sm}.ptx").write_bytes(ptx.rstrip(b"\0"))
