// What the language offers to device code. It includes no header, so NVRTC compiles it too.

struct Span {
    float *data;
    int length;
};

struct Batch {
    Span spans[4];
    char tag;
    double scale;
};

struct Node {
    Node *left, *right;
    int value;
};

struct Shape {
    __device__ virtual float area() const = 0;
};

struct Square : Shape {
    const float *side;
    __device__ Square(const float *side) : side(side) {}
    __device__ float area() const override { return *side * *side; }
};

struct Disc : Shape {
    const float *radius;
    __device__ Disc(const float *radius) : radius(radius) {}
    __device__ float area() const override { return 3.14159f * *radius * *radius; }
};

__constant__ float weights[4] = {0.1f, 0.2f, 0.3f, 0.4f};
__device__ __managed__ int visits;
__device__ int histogram[64];
__device__ int *first_bin = histogram;

__device__ __noinline__ float twice(const float *value) { return 2 * *value; }
__device__ __noinline__ float negated(const float *value) { return -*value; }
__device__ float (*operations[2])(const float *) = {twice, negated};

__device__ __noinline__ Span tail(Span span, int skipped) { return {span.data + skipped, span.length - skipped}; }
__device__ int sum_of(const Node *node) { return node ? node->value + sum_of(node->left) + sum_of(node->right) : 0; }
__device__ __noinline__ float area_of(const Shape *shape) { return shape->area(); }

extern "C" __global__ void saxpy(int n, float a, const float *__restrict__ x, float *__restrict__ y) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] += a * x[i];
}

extern "C" __global__ void calls(Span span, const Node *tree, int which) {
    Square square(span.data);
    Disc disc(span.data + 1);
    float area = area_of(which ? static_cast<Shape *>(&square) : &disc);
    tail(span, 2).data[threadIdx.x] = operations[which](&area) + sum_of(tree);
}

extern "C" __global__ void by_value(Batch batch) {
    Span span = batch.spans[blockIdx.x];
    if (threadIdx.x < span.length) span.data[threadIdx.x] *= batch.scale;
}

extern "C" __global__ void by_grid_constant(const __grid_constant__ Batch batch, float **rows) {
    rows[blockIdx.x][threadIdx.x] = twice(batch.spans[blockIdx.x].data);
}

extern "C" __global__ void heap_and_printf(int count) {
    int *numbers = static_cast<int *>(malloc(count * sizeof(int)));
    for (int i = 0; i < count; i++) numbers[i] = i;
    printf("thread %d has %d\n", threadIdx.x, numbers[threadIdx.x]);
    free(numbers);
}

extern "C" __global__ void atomics(const unsigned char *bytes, double *total, unsigned long long *lock) {
    __shared__ int bins[64];
    bins[threadIdx.x] = 0;
    __syncthreads();
    atomicAdd(&bins[bytes[threadIdx.x] % 64], 1);
    __syncthreads();
    atomicMax(first_bin + threadIdx.x, bins[threadIdx.x]);
    atomicAdd(total, weights[threadIdx.x % 4]);
    if (atomicCAS(lock, 0, 1) == 0) atomicAdd_system(&visits, 1);
    __threadfence();
}

extern "C" __global__ void vectors(const float4 *in, double2 *out, uchar4 *pixels, volatile short *flag) {
    float4 value = __ldg(in + threadIdx.x);
    __stcs(out + threadIdx.x, make_double2(value.x + value.y, value.z / value.w));
    pixels[threadIdx.x] = make_uchar4(value.x, value.y, value.z, *flag);
}

extern "C" __global__ void textures(cudaTextureObject_t texture, cudaSurfaceObject_t surface, float *out) {
    out[threadIdx.x] = tex2D<float>(texture, threadIdx.x, blockIdx.x);
    surf2Dwrite(out[0], surface, threadIdx.x * 4, blockIdx.x);
}

extern "C" __global__ void __launch_bounds__(256, 4) reduce(const float *in, float *out) {
    extern __shared__ float partial[];
    float value = in[blockIdx.x * blockDim.x + threadIdx.x];
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_down_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x < blockDim.x / 32) atomicAdd(out, twice(partial + threadIdx.x));
}

extern "C" __global__ void local_array_and_switch(const int *choices, int *out) {
    int recent[32];
    for (int i = 0; i < 32; i++) recent[i] = choices[i];
    switch (choices[threadIdx.x]) {
    case 0: out[0] = recent[out[1]]; break;
    case 1: out[2] += 3; break;
    case 2: out[out[3]] = 5; break;
    case 3: return;
    case 4: __trap();
    default: out[4] = recent[threadIdx.x];
    }
}
