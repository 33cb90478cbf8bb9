// What the example tools use of CUDA's own headers, for clang without them.
#define __device__ __attribute__((device))
#define __noinline__ __attribute__((noinline))

typedef __SIZE_TYPE__ size_t;

static __device__ inline void atomicAdd(unsigned long long *sum, unsigned long long more) {
    __atomic_fetch_add(sum, more, __ATOMIC_RELAXED);
}

static __device__ inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

static __device__ inline bool __isGlobal(const void *address) { return __nvvm_isspacep_global(address); }
