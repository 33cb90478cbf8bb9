/* What an allocator tells NVTX. The programs choose the addresses themselves. */
#pragma once
#include "../faults/setup.h"
#include "api.h"

#define VERSIONED(type, ...) (&(type){.extCompatID = NVTX_EXT_COMPATID_MEM, .structSize = sizeof(type), __VA_ARGS__})
#define EXTENT(address, bytes) (&(nvtxMemVirtualRangeDesc_t){.size = bytes, .ptr = (void *)address})

typedef nvtxMemHeapHandle_t Heap;

static inline Heap declare_as(uint32_t usage, Address address, size_t bytes) {
    return nvtxMemHeapRegister(NULL, VERSIONED(nvtxMemHeapDesc_t, .usage = usage, .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                               .typeSpecificDescSize = sizeof(nvtxMemVirtualRangeDesc_t),
                                               .typeSpecificDesc = EXTENT(address, bytes),
                                               .messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = "arena"));
}

static inline Heap declare(Address address, size_t bytes) {
    return declare_as(NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR, address, bytes);
}

static inline Address take(Heap heap, Address address, size_t bytes) {
    nvtxMemRegionsRegister(NULL, VERSIONED(nvtxMemRegionsRegisterBatch_t, .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                           .heap = heap, .regionCount = 1,
                                           .regionDescElementSize = sizeof(nvtxMemVirtualRangeDesc_t),
                                           .regionDescElements = EXTENT(address, bytes)));
    return address;
}

static inline void resize(Address address, size_t bytes) {
    nvtxMemRegionsResize(NULL, VERSIONED(nvtxMemRegionsResizeBatch_t, .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                         .regionDescCount = 1,
                                         .regionDescElementSize = sizeof(nvtxMemVirtualRangeDesc_t),
                                         .regionDescElements = EXTENT(address, bytes)));
}

static inline void give_back(Address address) {
    nvtxMemRegionRef_t region = {.pointer = (void *)address};
    nvtxMemRegionsUnregister(NULL, VERSIONED(nvtxMemRegionsUnregisterBatch_t, .refCount = 1, .refElements = &region,
                                             .refType = NVTX_MEM_REGION_REF_TYPE_POINTER,
                                             .refElementSize = sizeof region));
}

static inline void name_region(Address address, const char *name) {
    nvtxMemRegionNameDesc_t naming = {.regionRefType = NVTX_MEM_REGION_REF_TYPE_POINTER, .name.ascii = name,
                                      .nameType = NVTX_MESSAGE_TYPE_ASCII, .region.pointer = (void *)address};
    nvtxMemRegionsName(NULL, VERSIONED(nvtxMemRegionsNameBatch_t, .regionCount = 1, .regionElements = &naming,
                                       .regionElementSize = sizeof naming));
}
