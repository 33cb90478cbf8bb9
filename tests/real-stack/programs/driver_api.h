// Every header of the driver API.
#pragma once
#include <cuda.h>

// cudaVDPAU.h expects these from a header that its user includes.
typedef uint32_t VdpDevice, VdpVideoSurface, VdpOutputSurface;
typedef int VdpGetProcAddress(VdpDevice, uint32_t, void **);

#include <cudaEGL.h>
#include <cudaGL.h>
#include <cudaProfiler.h>
#include <cudaVDPAU.h>
