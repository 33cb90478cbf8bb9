// How often each PTX opcode runs, counted once a warp and once a thread.
#include "cuvet.cuh"

// With `by_opcode` in an array's name, reports name its elements.
__device__ unsigned long long warps_by_opcode[cuvet_opcodes], threads_by_opcode[cuvet_opcodes];

// One copy for all instructions keeps a large kernel quick to compile.
extern "C" __device__ __noinline__ void cuvet_at_instruction(void *, unsigned, unsigned opcode, unsigned lanes,
                                                             unsigned) {
    if (!cuvet_leads(lanes)) return;
    atomicAdd(&warps_by_opcode[opcode], 1);
    atomicAdd(&threads_by_opcode[opcode], __popc(lanes));
}
