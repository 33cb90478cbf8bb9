// What a tool for `cuvet record --instrument` can define and call. Copy this file beside your own.
#pragma once

extern "C" {
// Puts three values in the trace, with the launch, block, thread and source line.
__device__ void cuvet_record(void *context, unsigned site, size_t a, size_t b, size_t c);

// Define any of these. Every thread calls them.
__device__ void cuvet_at_entry(void *context, unsigned site);
__device__ void cuvet_at_exit(void *context, unsigned site);
__device__ void cuvet_at_block(void *context, unsigned site, unsigned instructions);
__device__ void cuvet_at_access(void *context, unsigned site, size_t address, unsigned bytes, unsigned flags);
// `lanes` has a bit for each lane of the warp that is here, and `enabled` for each of those whose guard holds.
// With a longer name, as in cuvet_at_instruction_ld_global, it is called only for that opcode and those modifiers.
__device__ void cuvet_at_instruction(void *context, unsigned site, unsigned opcode, unsigned lanes, unsigned enabled);
}

// The `flags` of an access. An atomic both reads and writes.
enum { cuvet_reads = 1, cuvet_writes = 2, cuvet_shared = 4, cuvet_generic = 8 };

// Every `opcode` is below this.
enum { cuvet_opcodes = 256 };

enum {
    cuvet_op_other, cuvet_op_abs, cuvet_op_activemask, cuvet_op_add, cuvet_op_addc, cuvet_op_alloca, cuvet_op_and,
    cuvet_op_applypriority, cuvet_op_atom, cuvet_op_bar, cuvet_op_barrier, cuvet_op_bfe, cuvet_op_bfi, cuvet_op_bfind,
    cuvet_op_bmsk, cuvet_op_bra, cuvet_op_brev, cuvet_op_brkpt, cuvet_op_brx, cuvet_op_call,
    cuvet_op_clusterlaunchcontrol, cuvet_op_clz, cuvet_op_cnot, cuvet_op_copysign, cuvet_op_cos, cuvet_op_cp,
    cuvet_op_createpolicy, cuvet_op_cvt, cuvet_op_cvta, cuvet_op_discard, cuvet_op_div, cuvet_op_dp2a, cuvet_op_dp4a,
    cuvet_op_elect, cuvet_op_ex2, cuvet_op_exit, cuvet_op_fence, cuvet_op_fma, cuvet_op_fns, cuvet_op_getctarank,
    cuvet_op_griddepcontrol, cuvet_op_isspacep, cuvet_op_istypep, cuvet_op_ld, cuvet_op_ldmatrix, cuvet_op_ldu,
    cuvet_op_lg2, cuvet_op_lop3, cuvet_op_mad, cuvet_op_mad24, cuvet_op_madc, cuvet_op_mapa, cuvet_op_match,
    cuvet_op_max, cuvet_op_mbarrier, cuvet_op_membar, cuvet_op_min, cuvet_op_mma, cuvet_op_mov, cuvet_op_movmatrix,
    cuvet_op_mul, cuvet_op_mul24, cuvet_op_multimem, cuvet_op_nanosleep, cuvet_op_neg, cuvet_op_not, cuvet_op_or,
    cuvet_op_pmevent, cuvet_op_popc, cuvet_op_prefetch, cuvet_op_prefetchu, cuvet_op_prmt, cuvet_op_rcp, cuvet_op_red,
    cuvet_op_redux, cuvet_op_rem, cuvet_op_ret, cuvet_op_rsqrt, cuvet_op_sad, cuvet_op_selp, cuvet_op_set,
    cuvet_op_setmaxnreg, cuvet_op_setp, cuvet_op_shf, cuvet_op_shfl, cuvet_op_shl, cuvet_op_shr, cuvet_op_sin,
    cuvet_op_slct, cuvet_op_sqrt, cuvet_op_st, cuvet_op_stackrestore, cuvet_op_stacksave, cuvet_op_stmatrix,
    cuvet_op_sub, cuvet_op_subc, cuvet_op_suld, cuvet_op_suq, cuvet_op_sured, cuvet_op_sust, cuvet_op_szext,
    cuvet_op_tanh, cuvet_op_tcgen05, cuvet_op_tensormap, cuvet_op_testp, cuvet_op_tex, cuvet_op_tld4, cuvet_op_trap,
    cuvet_op_txq, cuvet_op_vabsdiff, cuvet_op_vabsdiff2, cuvet_op_vabsdiff4, cuvet_op_vadd, cuvet_op_vadd2,
    cuvet_op_vadd4, cuvet_op_vavrg2, cuvet_op_vavrg4, cuvet_op_vmad, cuvet_op_vmax, cuvet_op_vmax2, cuvet_op_vmax4,
    cuvet_op_vmin, cuvet_op_vmin2, cuvet_op_vmin4, cuvet_op_vote, cuvet_op_vset, cuvet_op_vset2, cuvet_op_vset4,
    cuvet_op_vshl, cuvet_op_vshr, cuvet_op_vsub, cuvet_op_vsub2, cuvet_op_vsub4, cuvet_op_wgmma, cuvet_op_wmma,
    cuvet_op_xor,
};

// Whether this thread is the lowest of `lanes`, and so the one to act for its warp.
static __device__ inline bool cuvet_leads(unsigned lanes) {
    unsigned below;
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(below));
    return (lanes & below) == 0;
}
