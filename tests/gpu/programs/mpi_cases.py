"""Two ranks of MPI on one GPU, through the driver API. Only the first prints."""

import ctypes
import functools
import subprocess
from ctypes import c_size_t, c_uint64
from pathlib import Path
from typing import Any

import driver_cases
import raw_driver as cu
import scenario


@functools.cache
def mpi() -> Any:
    """Importing it is `MPI_Init`, which programs call before they have a context."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        scenario.missing(f"mpi4py finds no MPI library: {error}")
    return MPI


def count(read_each_step: bool = False) -> None:
    world = mpi().COMM_WORLD
    cu.enter_primary_context()
    counter = driver_cases.allocate(4)
    cu.call("cuMemsetD32_v2", c_uint64(counter), 0, c_size_t(1))
    for _ in range(scenario.STEPS):
        cu.launch("increment", counter)
        if read_each_step:
            world.allreduce(driver_cases.read(counter))
    total = world.allreduce(driver_cases.read(counter))
    assert total == 2 * scenario.STEPS, total
    if world.rank == 0:
        print(total)


def case_device_buffers() -> None:
    """UCX probes the driver as it starts, patches its functions, and copies from and to the device itself."""
    # Open MPI crashes at its start if it is asked for CUDA support that it lacks.
    if "mpi_built_with_cuda_support:value:false" in subprocess.getoutput("env -i $(which ompi_info) --parsable --all"):
        scenario.missing("this MPI was built without CUDA")
    world = mpi().COMM_WORLD
    if "libuct_cuda" not in Path("/proc/self/maps").read_text():
        scenario.missing("this MPI has no UCX with CUDA")
    cu.enter_primary_context()
    sent, received = driver_cases.allocate(driver_cases.BYTES), driver_cases.allocate(driver_cases.BYTES)
    cu.call("cuMemsetD32_v2", c_uint64(sent), 10 * world.rank, c_size_t(1))
    cu.launch("increment", sent)
    cu.synchronize()
    # A few bytes go in one piece. A large message would be a loop of staged copies, and rightly a finding.
    source, target = ((ctypes.c_char * 4).from_address(address) for address in (sent, received))
    world.Sendrecv([source, mpi().BYTE], 1 - world.rank, recvbuf=[target, mpi().BYTE])
    values = world.gather(driver_cases.read(received))
    for address in (sent, received):
        cu.call("cuMemFree_v2", c_uint64(address))
    if world.rank == 0:
        assert values == [11, 1], values
        print(values)


if __name__ == "__main__":
    scenario.main(globals())
