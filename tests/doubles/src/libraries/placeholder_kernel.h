// How a library's double does its work: one launch of a made-up kernel, whose parameter holds the operands' addresses.
#pragma once
#include "../common/driver_client.h"
#include "../common/placeholder.h"

class PlaceholderKernel {
public:
    explicit PlaceholderKernel(const char *name) { DRIVER(cuLibraryGetKernel)(&kernel, library(), name); }

    // Gives a library's status: 0, or `failure` if the driver refuses.
    [[nodiscard]] int launch(CUstream stream, placeholder::Parameter operands, int failure) const {
        void *argument = &operands;
        auto *function = reinterpret_cast<CUfunction>(kernel);
        const CUresult result = DRIVER(cuLaunchKernel)(function, 1, 1, 1, 128, 1, 1, 0, stream, &argument, nullptr);
        return result == CUDA_SUCCESS ? 0 : failure;
    }

private:
    static CUlibrary library() {
        static CUlibrary loaded = [] {
            CUlibrary library = nullptr;
            DRIVER(cuLibraryLoadData)(&library, placeholder::IMAGE, nullptr, nullptr, 0, nullptr, nullptr, 0);
            return library;
        }();
        return loaded;
    }

    CUkernel kernel = nullptr;
};
