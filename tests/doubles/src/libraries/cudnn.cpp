// cuDNN does no work here, so programs turn it off. PyTorch asks for its version all the same.
#include <cstddef>
#include <cuda.h>

extern "C" {

size_t cudnnGetVersion() { return 92801; }

size_t cudnnGetCudartVersion() { return CUDA_VERSION; }
}
