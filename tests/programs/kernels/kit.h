/* What the programs that test instrumentation share: more of the driver, and a kernel with a body of their choice. */
#pragma once
#include "../faults/setup.h"

int cuModuleLoad(Handle *module, const char *path);
int cuModuleGetGlobal_v2(Address *address, size_t *bytes, Handle module, const char *name);
int cuModuleGetFunctionCount(unsigned *count, Handle module);
int cuModuleEnumerateFunctions(Handle *functions, unsigned room, Handle module);
int cuLibraryLoadData(Handle *library, const void *image, void *keys, void *values, unsigned count, void *own_keys,
                      void *own_values, unsigned own_count);
int cuLibraryGetKernel(Handle *kernel, Handle library, const char *name);
int cuLibraryGetModule(Handle *module, Handle library);
int cuKernelGetFunction(Handle *function, Handle kernel);
int cuLinkCreate_v2(unsigned count, void *keys, void *values, Handle *link);
int cuLinkAddData_v2(Handle link, int type, const void *data, size_t bytes, const char *name, unsigned count,
                     void *keys, void *values);
int cuLinkComplete(Handle link, void **image, size_t *bytes);
int cuLinkDestroy(Handle link);
int cuFuncSetAttribute(Handle function, int attribute, int value);
int cuLaunchKernelEx(const void *config, Handle function, void **parameters, void **extra);
int cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags);
int cuMemHostGetDevicePointer_v2(Address *address, void *pointer, unsigned flags);
int cuStreamWaitValue32_v2(Handle stream, Address address, unsigned value, unsigned flags);
int cuDevicePrimaryCtxReset_v2(int device);
int cuGraphCreate(Handle *graph, unsigned flags);
int cuGraphAddKernelNode_v2(Handle *node, Handle graph, const Handle *after, size_t count, const void *parameters);
int cuGraphKernelNodeGetParams_v2(Handle node, void *parameters);
int cuGraphExecKernelNodeSetParams_v2(Handle exec, Handle node, const void *parameters);

typedef struct {
    Handle function;
    unsigned grid[3], block[3], shared;
    void **parameters, **extra;
    Handle kernel, context;
} KernelNode;

/* The kernel `probe` has its parameters in %p, %q and %n, their sum p + n in %a, and the thread's number in the grid
   in %i. Its body is line 7 of kernel.cu. */
static inline char *module_with(const char *declarations, const char *body) {
    char *text;
    const char *form = ".version 7.5\n.target sm_%d\n.address_size 64\n%s\n"
                       ".visible .entry probe(.param .u64 p, .param .u64 q, .param .u64 n, .param .align 8 .b8 s[16]) {\n"
                       "  .reg .b64 %%p, %%q, %%n, %%a, %%x, %%y; .reg .b32 %%i, %%r<4>; .reg .b16 %%h; .reg .pred %%c;\n"
                       "  .loc 1 3 0\n"
                       "  ld.param.u64 %%p, [p]; ld.param.u64 %%q, [q]; ld.param.u64 %%n, [n]; add.s64 %%a, %%p, %%n;\n"
                       "  mov.u32 %%i, %%tid.x; mov.u32 %%r0, %%ctaid.x; mov.u32 %%r1, %%ntid.x;\n"
                       "  mad.lo.u32 %%i, %%r0, %%r1, %%i; mov.b16 %%h, 1;\n"
                       "  .loc 1 7 0\n  %s\n  ret;\n}\n.file 1 \"kernel.cu\"\n";
    CHECK(asprintf(&text, form, strstr(body, "cp.async") ? 80 : 70, declarations, body) < 0);
    return text;
}

static inline Handle probe_in(const char *text) {
    Handle module, function;
    CHECK(cuModuleLoadData(&module, text));
    CHECK(cuModuleGetFunction(&function, module, "probe"));
    return function;
}

typedef struct {
    Address p, q;
    int64_t n;
    /* The second word is read as a pointer inside a structure. */
    Address s[2];
} Arguments;

#define PARAMETERS(arguments) ((void *[]){&(arguments).p, &(arguments).q, &(arguments).n, (arguments).s})

static inline int run_on(Handle on, Handle function, Arguments arguments) {
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, on, PARAMETERS(arguments), NULL);
}

static inline unsigned word_at(Address address) {
    unsigned word;
    CHECK(cuMemcpyDtoH_v2(&word, address, sizeof word));
    return word;
}
