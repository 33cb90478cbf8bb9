// Runs one kernel, and prints a checksum of its result and the milliseconds that the device took for LAUNCHES launches.
// All values are small whole numbers, so the result does not depend on the order of additions.
#include "runtime.cuh"

constexpr int WARM_UP = 2, LAUNCHES = 10;
constexpr int COUNT = 1 << 24, THREADS = 256, BLOCKS = COUNT / THREADS;
constexpr int SIDE = 1 << 12, MATRIX_SIDE = 1 << 10, TILE = 16, BINS = 1 << 12;

__global__ void saxpy_kernel(float a, const float *x, float *y, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] += a * x[i];
}

__global__ void reduction_kernel(const unsigned *values, unsigned *total) {
    __shared__ unsigned sums[THREADS];
    sums[threadIdx.x] = values[blockIdx.x * THREADS + threadIdx.x];
    for (int half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0) atomicAdd(total, sums[0]);
}

__global__ void stencil_kernel(const float *in, float *out, int side) {
    int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y, i = y * side + x;
    if (x > 0 && y > 0 && x < side - 1 && y < side - 1)
        out[i] = in[i - 1] + in[i + 1] + in[i - side] + in[i + side] - 4 * in[i];
}

__global__ void matmul_kernel(const float *a, const float *b, float *c, int side) {
    __shared__ float rows[TILE][TILE], columns[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < side; start += TILE) {
        rows[y][x] = a[row * side + start + x];
        columns[y][x] = b[(start + y) * side + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += rows[y][k] * columns[k][x];
        __syncthreads();
    }
    c[row * side + column] = sum;
}

__global__ void gather_kernel(const float *values, const unsigned *indices, float *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = values[indices[i]];
}

__global__ void histogram_kernel(const unsigned *keys, unsigned *bins) {
    atomicAdd(&bins[keys[blockIdx.x * blockDim.x + threadIdx.x] % BINS], 1);
}

template <typename T> static T *small(size_t count) {
    return filled<T>(count, [](size_t i) { return T(i % 7); });
}

static unsigned *scattered() {
    return filled<unsigned>(COUNT, [](size_t i) { return unsigned(i * 2654435761u) % COUNT; });
}

template <typename F> static void measure(const void *result, size_t count, F launch) {
    cudaEvent_t start, end;
    float milliseconds = 0;
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&end));
    for (int i = 0; i < WARM_UP; i++) launch();
    OK(cudaDeviceSynchronize());
    OK(cudaEventRecord(start));
    for (int i = 0; i < LAUNCHES; i++) launch();
    OK(cudaEventRecord(end));
    OK(cudaGetLastError());
    OK(cudaEventSynchronize(end));
    OK(cudaEventElapsedTime(&milliseconds, start, end));
    printf("checksum %u launches %d milliseconds %f\n", checksum(result, count), LAUNCHES, milliseconds);
}

static void saxpy() {
    float *x = small<float>(COUNT), *y = small<float>(COUNT);
    measure(y, COUNT, [=] { saxpy_kernel<<<BLOCKS, THREADS>>>(2, x, y, COUNT); });
}

static void reduction() {
    unsigned *values = small<unsigned>(COUNT), *total = small<unsigned>(1);
    measure(total, 1, [=] { reduction_kernel<<<BLOCKS, THREADS>>>(values, total); });
}

static void stencil() {
    float *in = small<float>(COUNT), *out = small<float>(COUNT);
    measure(out, COUNT, [=] { stencil_kernel<<<dim3(SIDE / TILE, SIDE / TILE), dim3(TILE, TILE)>>>(in, out, SIDE); });
}

static void matmul() {
    constexpr int ELEMENTS = MATRIX_SIDE * MATRIX_SIDE, TILES = MATRIX_SIDE / TILE;
    float *a = small<float>(ELEMENTS), *b = small<float>(ELEMENTS), *c = small<float>(ELEMENTS);
    measure(c, ELEMENTS, [=] { matmul_kernel<<<dim3(TILES, TILES), dim3(TILE, TILE)>>>(a, b, c, MATRIX_SIDE); });
}

static void gather() {
    float *values = small<float>(COUNT), *out = small<float>(COUNT);
    unsigned *indices = scattered();
    measure(out, COUNT, [=] { gather_kernel<<<BLOCKS, THREADS>>>(values, indices, out); });
}

static void histogram() {
    unsigned *keys = scattered(), *bins = small<unsigned>(BINS);
    measure(bins, BINS, [=] { histogram_kernel<<<BLOCKS, THREADS>>>(keys, bins); });
}

static const Scenario SCENARIOS[] = {
    {"saxpy", saxpy},   {"reduction", reduction}, {"stencil", stencil},
    {"matmul", matmul}, {"gather", gather},       {"histogram", histogram},
};

int main(int argc, char **argv) { return run_scenario(SCENARIOS, argc, argv); }
