// Counts the branches that warps reach, and records each that splits one.
#include "cuvet.cuh"

__device__ unsigned long long branches, divergent;

extern "C" __device__ void cuvet_at_instruction_bra(void *context, unsigned site, unsigned, unsigned lanes,
                                                    unsigned taken) {
    if (!cuvet_leads(lanes)) return;
    atomicAdd(&branches, 1);
    if (taken == 0 || taken == lanes) return;
    atomicAdd(&divergent, 1);
    cuvet_record(context, site, lanes, taken, 0);
}
