// The errors that the doubles return. The driver and the runtime give them the same numbers.
#pragma once
#include <initializer_list>

struct ErrorText {
    int code;
    const char *driver_name;
    const char *runtime_name;
    const char *description;
};

inline const ErrorText &error_text(int code) {
    static const std::initializer_list<ErrorText> known = {
        {0, "CUDA_SUCCESS", "cudaSuccess", "no error"},
        {1, "CUDA_ERROR_INVALID_VALUE", "cudaErrorInvalidValue", "invalid argument"},
        {2, "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation", "out of memory"},
        {3, "CUDA_ERROR_NOT_INITIALIZED", "cudaErrorInitializationError", "initialization error"},
        {101, "CUDA_ERROR_INVALID_DEVICE", "cudaErrorInvalidDevice", "invalid device ordinal"},
        {200, "CUDA_ERROR_INVALID_IMAGE", "cudaErrorInvalidKernelImage", "invalid kernel image"},
        {201, "CUDA_ERROR_INVALID_CONTEXT", "cudaErrorDeviceUninitialized", "invalid device context"},
        {209, "CUDA_ERROR_NO_BINARY_FOR_GPU", "cudaErrorNoKernelImageForDevice", "no kernel image for the device"},
        {301, "CUDA_ERROR_FILE_NOT_FOUND", "cudaErrorFileNotFound", "file not found"},
        {400, "CUDA_ERROR_INVALID_HANDLE", "cudaErrorInvalidResourceHandle", "invalid resource handle"},
        {401, "CUDA_ERROR_ILLEGAL_STATE", "cudaErrorIllegalState", "illegal state"},
        {500, "CUDA_ERROR_NOT_FOUND", "cudaErrorSymbolNotFound", "named symbol not found"},
        {600, "CUDA_ERROR_NOT_READY", "cudaErrorNotReady", "device not ready"},
        {801, "CUDA_ERROR_NOT_SUPPORTED", "cudaErrorNotSupported", "operation not supported"},
        {900, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "cudaErrorStreamCaptureUnsupported",
         "operation not permitted when stream is capturing"},
    };
    static const ErrorText unknown = {999, "CUDA_ERROR_UNKNOWN", "cudaErrorUnknown", "unknown error"};
    for (const ErrorText &text : known) {
        if (text.code == code) {
            return text;
        }
    }
    return unknown;
}
