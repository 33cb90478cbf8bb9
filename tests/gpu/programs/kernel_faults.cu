// Faults inside kernels, through the runtime. `SCENARIO` is correct, and `SCENARIO faulty` goes wrong at the line that
// is marked with its name. The scenarios with no mark are correct programs that a checker could easily break.
#include "runtime.cuh"
#include <cooperative_groups.h>

constexpr int COUNT = 250, THREADS = 256;

// 1 in a faulty run.
static int excess;

struct View {
    int count;
    int *values;
};

__global__ void store(int *values, int count) {
    if (threadIdx.x < count) values[threadIdx.x] = 7; // fault: overrun-store
}

__global__ void difference(int *out, const int *values, int count) {
    int i = threadIdx.x;
    if (i + 1 < count) out[i] = values[i + 1] - values[i]; // fault: overrun-load
}

__global__ void through_tile(int *values, int shift) {
    __shared__ int tile[THREADS];
    tile[threadIdx.x + shift] = threadIdx.x; // fault: shared-overrun
    __syncthreads();
    if (threadIdx.x < COUNT) values[threadIdx.x] = tile[THREADS - 1 - threadIdx.x];
}

__device__ __noinline__ void add_at(View view, int index) {
    view.values[index] += index; // fault: in-structure, freed-in-structure
}

__global__ void add_all(View view) {
    if (threadIdx.x < view.count) add_at(view, threadIdx.x);
}

__global__ void store_vector(int *values) {
    *reinterpret_cast<int4 *>(values) = make_int4(1, 2, 3, 4); // fault: misaligned-vector
}

__global__ void swap_across_blocks(int *values) {
    int mine = values[blockIdx.x];
    cooperative_groups::this_grid().sync();
    values[gridDim.x - 1 - blockIdx.x] = mine;
}

__global__ void through_heap(int *values) {
    volatile int *own = static_cast<int *>(malloc(4 * sizeof(int)));
    if (own == nullptr) __trap();
    own[threadIdx.x % 4] = 3 * threadIdx.x;
    values[threadIdx.x] = own[threadIdx.x % 4];
    free(const_cast<int *>(own));
}

__global__ void sum_blocks(int *values) {
    __shared__ int sums[THREADS];
    sums[threadIdx.x] = blockIdx.x % 7 + threadIdx.x;
    for (int half = THREADS / 2; half > 0; half /= 2) {
        if (half < 32) __syncwarp();
        else __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0) atomicAdd(values + blockIdx.x % COUNT, sums[0]);
}

struct Step {
    __device__ virtual void apply(int *value) const = 0;
};
struct Double : Step {
    __device__ __noinline__ void apply(int *value) const override { *value *= 2; }
};
struct Negate : Step {
    __device__ __noinline__ void apply(int *value) const override { *value = -*value; }
};

__global__ void dispatch(int *values) {
    Double twice;
    Negate negate;
    const Step *volatile step = threadIdx.x % 2 ? static_cast<const Step *>(&twice) : &negate;
    step->apply(values + threadIdx.x);
}

static int *counting() {
    return filled<int>(COUNT, [](size_t i) { return int(i * i); });
}

static void finish(const int *values) {
    OK(cudaGetLastError());
    cudaError_t waited = cudaDeviceSynchronize();
    printf("%s %u\n", cudaGetErrorName(waited), waited == cudaSuccess ? checksum(values, COUNT) : 0);
}

static void overrun_store() {
    int *values = counting();
    store<<<1, THREADS>>>(values, COUNT + excess);
    finish(values);
}

static void overrun_load() {
    int *out = counting();
    difference<<<1, THREADS>>>(out, counting(), COUNT + excess);
    finish(out);
}

static void shared_overrun() {
    int *values = counting();
    through_tile<<<1, THREADS>>>(values, excess);
    finish(values);
}

static void in_structure() {
    int *values = counting();
    add_all<<<1, THREADS>>>({COUNT + excess, values});
    finish(values);
}

static void freed_in_structure() {
    int *kept = counting(), *values = counting();
    if (excess) OK(cudaFree(values));
    add_all<<<1, THREADS>>>({COUNT, values});
    finish(kept);
}

static void misaligned_vector() {
    int *values = counting();
    store_vector<<<1, 1>>>(values + excess);
    finish(values);
}

static void grid_sync() {
    int *values = counting();
    void *arguments[] = {&values};
    OK(cudaLaunchCooperativeKernel(reinterpret_cast<void *>(swap_across_blocks), 8, 1, arguments));
    finish(values);
}

static void device_heap() {
    int *values = counting();
    through_heap<<<1, COUNT>>>(values);
    finish(values);
}

// The smallest heap that the driver gives, which must not share a page with allocations.
static void small_heap() {
    int *values = counting();
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 1 << 16));
    counting();
    through_heap<<<1, COUNT>>>(values);
    finish(counting());
}

static void virtual_calls() {
    int *values = counting();
    dispatch<<<1, COUNT>>>(values);
    finish(values);
}

// More blocks than a GPU runs at once, so that they take over each other's shadows.
static void many_blocks() {
    int *values = counting();
    sum_blocks<<<1 << 14, THREADS>>>(values);
    finish(values);
}

static const Scenario SCENARIOS[] = {
    {"overrun-store", overrun_store},
    {"overrun-load", overrun_load},
    {"shared-overrun", shared_overrun},
    {"in-structure", in_structure},
    {"freed-in-structure", freed_in_structure},
    {"misaligned-vector", misaligned_vector},
    {"grid-sync", grid_sync},
    {"device-heap", device_heap},
    {"small-heap", small_heap},
    {"virtual-calls", virtual_calls},
    {"many-blocks", many_blocks},
};

int main(int argc, char **argv) {
    excess = argc > 2;
    return run_scenario(SCENARIOS, argc, argv);
}
