// Looking up functions, and the texts of errors.
#include "../common/errors.h"
#include "driver.h"
#include <cstring>

extern "C" {

struct EntryPoint {
    const char *name;
    void *address;
};
// The build script lists every function of cuda.h here, up to an entry with no name.
extern const EntryPoint entry_points[]; // NOLINT(modernize-avoid-c-arrays)

// Whatever the version, this gives the variant that the name has in cuda.h.
CUresult cuGetProcAddress(const char *name, void **function, int, cuuint64_t, CUdriverProcAddressQueryResult *status) {
    const EntryPoint *entry = entry_points;
    while (entry->name != nullptr && std::strcmp(entry->name, name) != 0) {
        entry++;
    }
    *function = entry->address;
    set_if_given(status, entry->name != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    return CUDA_SUCCESS;
}

// NVIDIA's private tables are undocumented, and so are refused on purpose.
CUresult cuGetExportTable(const void **table, const CUuuid *) {
    set_if_given(table, nullptr);
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error_text(error).driver_name;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **description) {
    *description = error_text(error).description;
    return CUDA_SUCCESS;
}

// The log stays empty, so no callback is ever due.
CUresult cuLogsRegisterCallback(CUlogsCallback, void *, CUlogsCallbackHandle *handle) {
    static char registration;
    set_if_given(handle, reinterpret_cast<CUlogsCallbackHandle>(&registration));
    return CUDA_SUCCESS;
}

CUresult cuLogsUnregisterCallback(CUlogsCallbackHandle) { return CUDA_SUCCESS; }
}
