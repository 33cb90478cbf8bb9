/* The part of NVTX that the test programs use. With REAL_NVTX it is NVIDIA's; otherwise this stand-in, which finds
   its tool in the same way, so that the programs build without a toolkit. */
#pragma once
#ifdef REAL_NVTX
#include <nvtx3/nvToolsExtMem.h>
#else
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <wchar.h>

typedef void *nvtxDomainHandle_t, *nvtxStringHandle_t, *nvtxMemHeapHandle_t, *nvtxMemRegionHandle_t;
typedef uint64_t nvtxRangeId_t;
typedef union { const char *ascii; const wchar_t *unicode; nvtxStringHandle_t registered; } nvtxMessageValue_t;
typedef union { const void *pointer; nvtxMemRegionHandle_t handle; } nvtxMemRegionRef_t;
typedef struct { size_t size; const void *ptr; } nvtxMemVirtualRangeDesc_t;
typedef struct {
    uint16_t version, size;
    uint32_t unused[7], messageType;
    nvtxMessageValue_t message;
} nvtxEventAttributes_t;

#define BATCH(name, ...) typedef struct { uint16_t extCompatID, structSize; __VA_ARGS__; } name
BATCH(nvtxMemHeapDesc_t, uint32_t unused, usage, type; size_t typeSpecificDescSize; const void *typeSpecificDesc;
      uint32_t category, messageType; nvtxMessageValue_t message);
BATCH(nvtxMemRegionsRegisterBatch_t, uint32_t regionType; nvtxMemHeapHandle_t heap;
      size_t regionCount, regionDescElementSize; const void *regionDescElements;
      nvtxMemRegionHandle_t *regionHandleElementsOut);
BATCH(nvtxMemRegionsResizeBatch_t, uint32_t regionType; size_t regionDescCount, regionDescElementSize;
      const void *regionDescElements);
BATCH(nvtxMemRegionsUnregisterBatch_t, uint32_t refType; size_t refCount, refElementSize; const void *refElements);
BATCH(nvtxMemRegionsNameBatch_t, uint32_t unused; size_t regionCount, regionElementSize; const void *regionElements);
typedef struct {
    uint32_t regionRefType, nameType;
    nvtxMemRegionRef_t region;
    nvtxMessageValue_t name;
    uint32_t unused[2];
} nvtxMemRegionNameDesc_t;

enum { NVTX_VERSION = 3, NVTX_EXT_COMPATID_MEM = 0x102, NVTX_MEM_TYPE_VIRTUAL_ADDRESS = 1 };
enum { NVTX_MESSAGE_TYPE_ASCII = 1, NVTX_MESSAGE_TYPE_UNICODE, NVTX_MESSAGE_TYPE_REGISTERED };
enum { NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR = 1, NVTX_MEM_HEAP_USAGE_TYPE_LAYOUT };
enum { NVTX_MEM_REGION_REF_TYPE_POINTER = 1, NVTX_MEM_REGION_REF_TYPE_HANDLE };
enum { CORE = 1, MEMORY = 2, DOMAINS = 5, MODULES, PLACES = 16 };
enum { FRESH, STARTED, COMPLETE, INITIALIZE = 15 };

static void initialize(const void *);
static void *slots[MODULES][PLACES] = {[DOMAINS][INITIALIZE] = (void *)initialize};

static int table_of(int module, void ****table, unsigned *last) {
    static void **places[MODULES][PLACES];
    if (module >= MODULES) return 0;
    for (int place = 1; place < PLACES; place++) places[module][place] = &slots[module][place];
    *table = places[module], *last = PLACES - 1;
    return 1;
}

static struct {
    volatile unsigned state;
    struct { size_t size; void *table_of; } callbacks, versions;
} globals = {FRESH, {sizeof globals.callbacks, table_of}, {0}};

static const void *export_table(uint32_t id) { return id == 1 ? &globals.callbacks : id == 3 ? &globals.versions : NULL; }

__attribute__((weak, visibility("hidden"))) int (*InitializeInjectionNvtx2_fnptr)(void *);

static void *entry_of_named_tool(const char *name) {
    const char *path = getenv("NVTX_INJECTION64_PATH");
    void *tool = path ? dlopen(path, RTLD_LAZY) : NULL;
    return tool ? dlsym(tool, name) : NULL;
}

/* A program makes its first call before it starts a thread. */
static __attribute__((noinline)) void initialize(const void *reserved) {
    (void)reserved;
    if (globals.state != FRESH) return;
    globals.state = STARTED;
    int (*entry)(void *) = (int (*)(void *))entry_of_named_tool("InitializeInjectionNvtx2");
    if (!entry && InitializeInjectionNvtx2_fnptr) entry = InitializeInjectionNvtx2_fnptr;
    if (entry) entry(export_table);
    slots[DOMAINS][INITIALIZE] = NULL;
    globals.state = COMPLETE;
}

static void *function_at(int module, int place) {
    if (globals.state == FRESH) {
        initialize(NULL);
        struct { size_t id, count; void **slots; } segment = {1, PLACES, slots[MEMORY]};
        struct { uint16_t version, size, id, compatibility; size_t count; void *segments, *unused[2]; } extension =
            {NVTX_VERSION, sizeof extension, 1, NVTX_EXT_COMPATID_MEM, 1, &segment, {0}};
        int (*entry)(void *) = (int (*)(void *))entry_of_named_tool("InitializeInjectionNvtxExtension");
        if (entry) entry(&extension);
    }
    return slots[module][place];
}

#define CALL(module, place, result, ...) \
    (function_at(module, place) ? ((result(*)())function_at(module, place))(__VA_ARGS__) : (result)0)
#define nvtxMarkEx(...) CALL(CORE, 1, void, __VA_ARGS__)
#define nvtxMarkA(...) CALL(CORE, 2, void, __VA_ARGS__)
#define nvtxMarkW(...) CALL(CORE, 3, void, __VA_ARGS__)
#define nvtxRangeStartEx(...) CALL(CORE, 4, nvtxRangeId_t, __VA_ARGS__)
#define nvtxRangeStartA(...) CALL(CORE, 5, nvtxRangeId_t, __VA_ARGS__)
#define nvtxRangeStartW(...) CALL(CORE, 6, nvtxRangeId_t, __VA_ARGS__)
#define nvtxRangeEnd(...) CALL(CORE, 7, void, __VA_ARGS__)
#define nvtxRangePushEx(...) CALL(CORE, 8, int, __VA_ARGS__)
#define nvtxRangePushA(...) CALL(CORE, 9, int, __VA_ARGS__)
#define nvtxRangePushW(...) CALL(CORE, 10, int, __VA_ARGS__)
#define nvtxRangePop(...) CALL(CORE, 11, int, __VA_ARGS__)
#define nvtxDomainMarkEx(...) CALL(DOMAINS, 1, void, __VA_ARGS__)
#define nvtxDomainRangeStartEx(...) CALL(DOMAINS, 2, nvtxRangeId_t, __VA_ARGS__)
#define nvtxDomainRangeEnd(...) CALL(DOMAINS, 3, void, __VA_ARGS__)
#define nvtxDomainRangePushEx(...) CALL(DOMAINS, 4, int, __VA_ARGS__)
#define nvtxDomainRangePop(...) CALL(DOMAINS, 5, int, __VA_ARGS__)
#define nvtxDomainRegisterStringA(...) CALL(DOMAINS, 10, void *, __VA_ARGS__)
#define nvtxDomainRegisterStringW(...) CALL(DOMAINS, 11, void *, __VA_ARGS__)
#define nvtxDomainCreateA(...) CALL(DOMAINS, 12, void *, __VA_ARGS__)
#define nvtxDomainCreateW(...) CALL(DOMAINS, 13, void *, __VA_ARGS__)
#define nvtxMemHeapRegister(...) CALL(MEMORY, 0, void *, __VA_ARGS__)
#define nvtxMemHeapUnregister(...) CALL(MEMORY, 1, void, __VA_ARGS__)
#define nvtxMemHeapReset(...) CALL(MEMORY, 2, void, __VA_ARGS__)
#define nvtxMemRegionsRegister(...) CALL(MEMORY, 3, void, __VA_ARGS__)
#define nvtxMemRegionsResize(...) CALL(MEMORY, 4, void, __VA_ARGS__)
#define nvtxMemRegionsUnregister(...) CALL(MEMORY, 5, void, __VA_ARGS__)
#define nvtxMemRegionsName(...) CALL(MEMORY, 6, void, __VA_ARGS__)
#endif
