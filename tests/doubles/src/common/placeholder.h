// The doubles of the libraries have no device code. They load this text as an image instead, and the driver then
// gives a kernel for any name. Its one parameter is a struct of pointers, as NVIDIA's kernels take.
#pragma once
#include <array>

namespace placeholder {

constexpr const char *IMAGE = "placeholder kernels of the doubles";
using Parameter = std::array<const void *, 8>;

} // namespace placeholder
