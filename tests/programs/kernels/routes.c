/* `routes ROUTE` loads and launches one kernel in one of the ways that programs do, and prints what it wrote.
   With another argument the kernel writes one word too far. `routes` lists the routes. */
#include "kit.h"
#include <pthread.h>

enum { SIZE = 1000 };

static const char BODY[] = "ld.global.u32 %r0, [%p]; add.u32 %r0, %r0, 1; st.global.u32 [%p], %r0; st.global.u32 [%a], %r0;";
static const char *text;
static Arguments given;

static void run(Handle function) { CHECK(run_on(stream, function, given)); }

static Handle in_module(Handle module) {
    Handle function;
    CHECK(cuModuleGetFunction(&function, module, "probe"));
    return function;
}

static Handle library(void) {
    Handle made;
    CHECK(cuLibraryLoadData(&made, text, NULL, NULL, 0, NULL, NULL, 0));
    return made;
}

static Handle kernel_in(Handle of) {
    Handle kernel;
    CHECK(cuLibraryGetKernel(&kernel, of, "probe"));
    return kernel;
}

static void replay(Handle exec) {
    for (int time = 0; time < 3; time++) CHECK(cuGraphLaunch(exec, stream));
}

static void from_text(void) { run(probe_in(text)); }
static void library_kernel(void) { run(kernel_in(library())); }

static void from_file(void) {
    Handle module;
    FILE *file = fopen("probe.ptx", "w");
    CHECK(fputs(text, file) < 0 || fclose(file));
    CHECK(cuModuleLoad(&module, "probe.ptx"));
    run(in_module(module));
}

/* The entry's header ends with an empty list of the assembler's options, without which NVIDIA's tools refuse it. */
static void from_fatbin(void) {
    uint64_t length = (strlen(text) + 8) / 8 * 8, *image = calloc(1, 96 + length);
    image[0] = 0x00100001BA55ED50, image[1] = 80 + length;
    image[2] = 0x0000005001010001, image[3] = length, image[4] = 64ULL << 32, image[5] = 70ULL << 32 | 0x70005;
    image[7] = 0x11, image[10] = 72;
    strcpy((char *)(image + 12), text);
    run(probe_in((char *)image));
}

static void library_function(void) {
    Handle function;
    CHECK(cuKernelGetFunction(&function, kernel_in(library())));
    run(function);
}

static void library_module(void) {
    Handle module;
    CHECK(cuLibraryGetModule(&module, library()));
    run(in_module(module));
}

static void library_without_context(void) {
    Handle context, after;
    CHECK(cuCtxGetCurrent(&context));
    CHECK(cuCtxSetCurrent(NULL));
    Handle loaded = library();
    CHECK(cuCtxGetCurrent(&after) || after != NULL);
    CHECK(cuCtxSetCurrent(context));
    run(kernel_in(loaded));
}

static void linked(void) {
    Handle link;
    void *image;
    size_t bytes;
    CHECK(cuLinkCreate_v2(0, NULL, NULL, &link));
    CHECK(cuLinkAddData_v2(link, 1, text, strlen(text) + 1, "probe", 0, NULL, NULL));
    CHECK(cuLinkComplete(link, &image, &bytes));
    printf("%zu bytes\n", bytes);
    void *kept = memcpy(malloc(bytes), image, bytes);
    CHECK(cuLinkDestroy(link));
    run(probe_in(kept));
}

static void enumerated(void) {
    Handle module, functions[4] = {0};
    unsigned count;
    CHECK(cuModuleLoadData(&module, text));
    CHECK(cuModuleGetFunctionCount(&count, module));
    CHECK(cuModuleEnumerateFunctions(functions, count, module));
    printf("%u function\n", count);
    run(functions[0]);
}

static void reloaded(void) {
    Handle module;
    CHECK(cuModuleLoadData(&module, module_with("", "")));
    run(in_module(module));
    CHECK(cuCtxSynchronize());
    CHECK(cuModuleUnload(module));
    from_text();
}

static void after_reset(void) {
    run(probe_in(module_with("", "")));
    CHECK(cuCtxSynchronize());
    CHECK(cuDevicePrimaryCtxReset_v2(0));
    set_up();
    CHECK(cuMemsetD32_v2(given.p = allocate(SIZE), 0, SIZE / 4));
    from_text();
}

static void second_context_too(void) {
    Handle first, kernel = kernel_in(library());
    CHECK(run_on(stream, kernel, (Arguments){given.p, 0, 4, {0, 0}}));
    CHECK(cuCtxSynchronize());
    CHECK(cuCtxGetCurrent(&first));
    CHECK(cuCtxSetCurrent(second_context()));
    CHECK(cuMemsetD32_v2(given.p = allocate(SIZE), 0, SIZE / 4));
    CHECK(run_on(NULL, kernel, given));
}

static void packed(void) {
    size_t bytes = sizeof given;
    void *extra[] = {(void *)1, &given, (void *)2, &bytes, NULL};
    CHECK(cuLaunchKernel(probe_in(text), 1, 1, 1, 1, 1, 1, 0, stream, NULL, extra));
}

static void configured(void) {
    struct { unsigned sizes[7]; Handle stream; void *attributes; unsigned count; } config = {{1, 1, 1, 1, 1, 1, 0}, stream, NULL, 0};
    CHECK(cuLaunchKernelEx(&config, probe_in(text), PARAMETERS(given), NULL));
}

static void much_shared_memory(void) {
    Handle function = probe_in(text);
    printf("%d\n", cuFuncSetAttribute(function, 8, 60000));
    CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 60000, stream, PARAMETERS(given), NULL));
}

/* The first launch, for which the shim sets up its own memory, is inside the strictest kind of capture. */
static void captured(void) {
    Handle graph, exec, function = probe_in(text);
    Address scratch;
    CHECK(cuStreamBeginCapture_v2(stream, 0));
    CHECK(cuMemAllocAsync(&scratch, SIZE, stream));
    CHECK(run_on(stream, function, (Arguments){scratch, 0, 996, {0, 0}}));
    CHECK(cuMemFreeAsync(scratch, stream));
    run(function);
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    replay(exec);
}

static void node_of(KernelNode work) {
    Handle graph, node, exec;
    Arguments harmless = {given.p, 0, 4, {0, 0}};
    KernelNode read;
    work.parameters = PARAMETERS(harmless);
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphAddKernelNode_v2(&node, graph, NULL, 0, &work));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    CHECK(cuGraphKernelNodeGetParams_v2(node, &read));
    printf("%d %d\n", work.function ? read.function == work.function : read.kernel == work.kernel, *(int *)read.parameters[2]);
    read.parameters = PARAMETERS(given);
    CHECK(cuGraphExecKernelNodeSetParams_v2(exec, node, &read));
    replay(exec);
}

static void graph_node(void) { node_of((KernelNode){.function = probe_in(text), .grid = {1, 1, 1}, .block = {1, 1, 1}}); }
static void library_node(void) { node_of((KernelNode){.kernel = kernel_in(library()), .grid = {1, 1, 1}, .block = {1, 1, 1}}); }

static Handle shared_context, shared_function;

static void *work_alone(void *unused) {
    CHECK(cuCtxSetCurrent(shared_context));
    Handle own = non_blocking_stream();
    for (int time = 0; time < 25; time++) {
        Arguments arguments = given;
        CHECK(cuMemAllocAsync(&arguments.p, SIZE, own));
        CHECK(run_on(own, shared_function, arguments));
        CHECK(cuMemFreeAsync(arguments.p, own));
        CHECK(cuStreamSynchronize(own));
    }
    return unused;
}

static void threads(void) {
    pthread_t workers[4];
    shared_function = probe_in(text);
    CHECK(cuCtxGetCurrent(&shared_context));
    for (int index = 0; index < 4; index++) CHECK(pthread_create(&workers[index], NULL, work_alone, NULL));
    for (int index = 0; index < 4; index++) CHECK(pthread_join(workers[index], NULL));
}

#define ROUTE(name) {#name, name}
static const struct {
    const char *name;
    void (*take)(void);
} ROUTES[] = {
    ROUTE(from_text), ROUTE(from_file), ROUTE(from_fatbin), ROUTE(library_kernel), ROUTE(library_function),
    ROUTE(library_module), ROUTE(library_without_context), ROUTE(linked), ROUTE(enumerated), ROUTE(reloaded),
    ROUTE(after_reset), ROUTE(second_context_too), ROUTE(packed), ROUTE(configured), ROUTE(much_shared_memory),
    ROUTE(captured), ROUTE(graph_node), ROUTE(library_node), ROUTE(threads),
};

int main(int count, char **words) {
    for (size_t index = 0; index < sizeof ROUTES / sizeof *ROUTES; index++) {
        if (count == 1) puts(ROUTES[index].name);
        if (count == 1 || strcmp(ROUTES[index].name, words[1]) != 0) continue;
        set_up();
        text = module_with("", BODY);
        given = (Arguments){allocate(SIZE), 0, count > 2 ? SIZE : SIZE - 4, {0, 0}};
        CHECK(cuMemsetD32_v2(given.p, 0, SIZE / 4));
        ROUTES[index].take();
        CHECK(cuCtxSynchronize());
        printf("%u\n", word_at(given.p));
        return 0;
    }
    return count > 1;
}
