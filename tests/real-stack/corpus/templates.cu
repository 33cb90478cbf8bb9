// Kernels that CUB and Thrust write.

#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <thrust/device_ptr.h>
#include <thrust/reduce.h>

extern "C" __global__ void sort_then_scan(int *keys) {
    using Sort = cub::BlockRadixSort<int, 128, 2>;
    using Scan = cub::BlockScan<int, 128>;
    __shared__ union {
        Sort::TempStorage sort;
        Scan::TempStorage scan;
    } room;
    int own[2] = {keys[2 * threadIdx.x], keys[2 * threadIdx.x + 1]};
    Sort(room.sort).Sort(own);
    __syncthreads();
    Scan(room.scan).InclusiveSum(own, own);
    keys[2 * threadIdx.x] = own[0];
    keys[2 * threadIdx.x + 1] = own[1];
}

float total(thrust::device_ptr<float> values, int count) { return thrust::reduce(values, values + count); }
