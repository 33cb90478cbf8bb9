// Reading cubins and fatbins, for the names and parameter tables of their kernels. The code is never looked at.
#pragma once
#include <cuda.h>
#include <map>
#include <string>
#include <vector>

namespace images {

struct Parameter {
    size_t offset;
    size_t bytes;
};

using Parameters = std::vector<Parameter>;
// By mangled name.
using Kernels = std::map<std::string, Parameters>;

CUresult read(const char *image, Kernels &kernels);

} // namespace images
