/* Uses NVTX and, from CUDA 13 on, one of its extensions, as C or as C++. */
#include <nvtx3/nvToolsExt.h>
#if __has_include(<nvtx3/nvToolsExtMem.h>)
#include <nvtx3/nvToolsExtMem.h>
#endif

int main(void) {
    nvtxRangePushA("step");
#ifdef NVTX_EXT_COMPATID_MEM
    nvtxMemPermissionsUnbind(NULL, 0);
#endif
    nvtxRangePop();
}
