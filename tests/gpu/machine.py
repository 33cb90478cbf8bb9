"""The system's driver, compiler and GPU, as the suite's own process finds them."""

import ctypes
import importlib.metadata
import platform
import shutil
from pathlib import Path

from checks import MissingError

DRIVER = "libcuda.so.1"
PACKAGES = ["torch", "triton", "cupy-cuda13x", "cupy-cuda12x", "jax", "transformers", "lightning", "mpi4py"]
# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
CAPABILITY = (75, 76)
# Where the toolkit's installer puts nvcc, which it does not add to PATH.
TOOLKIT = "/usr/local/cuda/bin"


def _load() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(DRIVER)
    except OSError:
        return None


def nvcc() -> str:
    found = shutil.which("nvcc") or shutil.which("nvcc", path=TOOLKIT)
    if found is None:
        raise MissingError("nvcc is not on PATH")
    return found


def driver_file() -> Path | None:
    """The one that the loader takes, which may be in a folder that the linker does not search."""
    if _load() is None:
        return None
    mapped = (Path(line.split(maxsplit=5)[-1]) for line in Path("/proc/self/maps").read_text().splitlines())
    return next((path for path in mapped if path.name.startswith("libcuda.so")), None)


def open_device() -> str:
    """Describes the GPU. This process keeps it open, or with persistence mode off each program would start it anew."""
    driver = _load()
    if driver is None:
        return f"no {DRIVER}"
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    if code := driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        return f"no usable GPU (error {code})"
    driver.cuDriverGetVersion(ctypes.byref(version))
    return f"{name.value.decode()} with {driver_file()} (CUDA {version.value // 1000}.{version.value % 1000 // 10})"


def architecture() -> int | None:
    """As 90 for sm_90, once the device is open."""
    driver, major, minor = _load(), ctypes.c_int(), ctypes.c_int()
    for value, attribute in zip((major, minor), CAPABILITY, strict=True):
        if driver is None or driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0):
            return None
    return 10 * major.value + minor.value


def software() -> str:
    found = (f"{it.name} {it.version}" for name in PACKAGES for it in importlib.metadata.distributions(name=name))
    return ", ".join([f"Linux {platform.release()}", f"Python {platform.python_version()}", *found])
