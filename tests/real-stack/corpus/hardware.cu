// Tensor cores, asynchronous copies and a grid-wide barrier.

#include <cooperative_groups.h>
#include <cuda_pipeline_primitives.h>
#include <mma.h>

extern "C" __global__ void tile_product(const half *a, const half *b, float *c, int stride) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, col_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0);
    for (int k = 0; k < stride; k += 16) {
        load_matrix_sync(left, a + k, stride);
        load_matrix_sync(right, b + k, stride);
        mma_sync(sum, left, right, sum);
    }
    store_matrix_sync(c, sum, stride, mem_row_major);
}

extern "C" __global__ void staged_copy(const float4 *wide, const float *narrow, float *out) {
    __shared__ float4 wide_stage[128];
    __shared__ float narrow_stage[256];
    __pipeline_memcpy_async(wide_stage + threadIdx.x, wide + threadIdx.x, 16);
    __pipeline_memcpy_async(narrow_stage + 2 * threadIdx.x, narrow + 2 * threadIdx.x, 8, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    out[threadIdx.x] = wide_stage[127 - threadIdx.x].w + narrow_stage[threadIdx.x];
}

extern "C" __global__ void rotate_grid(int *values) {
    auto grid = cooperative_groups::this_grid();
    int next = values[(grid.thread_rank() + 1) % grid.size()];
    grid.sync();
    values[grid.thread_rank()] = next;
}
