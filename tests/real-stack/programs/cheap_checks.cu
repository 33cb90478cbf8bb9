// The two kernels whose cost under memcheck has a limit.

extern "C" __global__ void saxpy(float a, const float *x, float *y, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] += a * x[i];
}

constexpr int TILE = 16;

extern "C" __global__ void product(const float *a, const float *b, float *c, int side) {
    __shared__ float rows[TILE][TILE], columns[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    // So that the loop is one tile, with memcheck and without.
#pragma unroll 1
    for (int start = 0; start < side; start += TILE) {
        rows[y][x] = a[row * side + start + x];
        columns[y][x] = b[(start + y) * side + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += rows[y][k] * columns[k][x];
        __syncthreads();
    }
    c[row * side + column] = sum;
}
