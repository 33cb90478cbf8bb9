// Kernels as people write them, each on one line, for clang. A block of 128 threads gets `in` with 128 written numbers,
// `out` with 128 zeros, and 64 KiB of `raw` memory. With `bad`, each kernel whose name starts with a rule has that fault.
#include <__clang_cuda_builtin_vars.h>

#define KERNEL(name) extern "C" __attribute__((global)) void name(int *in, int *out, int *raw, int n, int bad)
#define SHARED __attribute__((shared))
#define T threadIdx.x
#define SYNC __syncthreads()
#define SYNC_UNLESS_BAD if (!bad) SYNC; asm volatile("" ::: "memory")
#define SYNCWARP __nvvm_bar_warp_sync
#define ADD(sum, more) __atomic_fetch_add(sum, more, __ATOMIC_RELAXED)

struct Narrow { char tag; int count; };
struct Wide { int count; double mean; };
struct Tailed { double x, y, z; int count; };
struct alignas(16) Vector { float x, y, z, w; };
struct Optional { long value; bool has; };
struct Large { float values[50]; char tag; };
struct Bits { unsigned low : 3, high : 5; };

// Sets some members of `s`, copies it twice, and uses those members of `r`.
#define THROUGH(Type, from, set, get) \
    { from; Type &s = a[T], *b = (Type *)raw + 128; set; SYNC; b[T] = a[T ^ 1]; SYNC; Type r = b[T ^ 2]; out[T] = get; }
#define COPIES(Type, set, get) \
    KERNEL(copies_global_##Type) THROUGH(Type, Type *a = (Type *)raw, set, get) \
    KERNEL(copies_shared_##Type) THROUGH(Type, SHARED Type a[128], set, get)

COPIES(Narrow, s.count = s.tag = T, r.tag + r.count)
COPIES(Wide, s.mean = s.count = T, r.mean + r.count)
COPIES(Tailed, s.x = s.y = s.z = s.count = T, r.x + r.count)
COPIES(Vector, s.x = s.y = s.z = T, r.x + r.z)
COPIES(Optional, if ((s.has = T & 1)) s.value = T, r.has ? r.value : 0)
COPIES(Large, for (float &value : s.values) value = s.tag = 1, r.tag + r.values[n & 31])
COPIES(Bits, s.low = T; s.high = n, r.low + r.high)

__attribute__((device, noinline)) int sum(Narrow both) { return both.tag + both.count; }

KERNEL(copies_by_words) { Tailed *a = (Tailed *)raw; SHARED Tailed s[16]; if (T < 16) a[T].x = a[T].y = a[T].z = a[T].count = T; SYNC; ((int *)s)[T] = raw[T]; SYNC; out[T] = s[T % 16].count; }
KERNEL(copies_by_bytes) { Wide *a = (Wide *)raw; a[T].mean = a[T].count = 1; SYNC; for (int k = 0; k < n / 8; k++) ((char *)&a[128 + T])[k] = ((char *)&a[T ^ 1])[k]; SYNC; out[T] = a[128 + T].count; }
KERNEL(copies_to_a_function) { Narrow *a = (Narrow *)raw; a[T].count = a[T].tag = 1; SYNC; out[T] = sum(a[T ^ 1]); }
KERNEL(copies_the_least) { SHARED Wide s[128]; s[T].mean = s[T].count = in[T] ^ 5; SYNC; for (int k = 64; k; k /= 2) { if (T < k) { Wide a = s[T], b = s[T + k]; s[T] = a.mean < b.mean ? a : b; } SYNC; } out[T] = s[0].count; }

KERNEL(copies_a_short_stack) { struct Stack { int length; float items[63]; } *a = (Stack *)raw; if (T < 8) a[T].items[0] = a[T].length = 1; SYNC; if (T < 8) a[8 + T] = a[T ^ 1]; SYNC; if (T < 8) out[T] = a[8 + T].length; }
KERNEL(guards_a_mean) { SHARED int count, sum; if (T == 0) count = 0; SYNC; if (in[T] == 1000) count = 1, sum = T; SYNC; ((float *)out)[T] = count ? (float)(sum ^ 5) : 0.f; }
KERNEL(guards_a_maximum) { SHARED float w[8]; if (T % 32 == 0) w[T / 32] = in[T]; SYNC; float best = -1; _Pragma("unroll") for (int k = 0; k < 8; k++) if (k < n / 32 && w[k] > best) best = w[k], out[T] = k; }

KERNEL(uninitialized_last_word) { if (T < n - bad) raw[T] = T; SYNC; out[T] = raw[T ^ 1]; }
KERNEL(uninitialized_last_shared_word) { SHARED int s[128]; if (T < n - bad) s[T] = T; SYNC; out[T] = s[127 - T]; }
KERNEL(uninitialized_odd_floats) { float *a = (float *)raw; if (!bad || T % 2 == 0) a[T] = T; SYNC; ((float *)out)[T] = a[T ^ 1]; }
KERNEL(uninitialized_structure) { Wide *a = (Wide *)raw; if (!bad || T != 9) a[T].mean = a[T].count = 1; SYNC; a[128 + T] = a[T ^ 1]; }
KERNEL(uninitialized_member) { Narrow *a = (Narrow *)raw; a[T].count = 1; if (!bad) a[T].tag = 2; SYNC; out[T] = a[T ^ 1].tag + a[T ^ 1].count; }
KERNEL(uninitialized_bin) { SHARED int bins[64]; if (T < 64 - bad) bins[T] = 0; SYNC; ADD(&bins[in[T] % 64], 1); SYNC; out[T] = bins[T % 32]; }

KERNEL(shared_race_reduction) { extern SHARED int d[]; d[T] = in[T]; SYNC; for (int k = n / 2; k; k /= 2) { if (T < k) d[T] += d[T + k]; SYNC_UNLESS_BAD; } if (T == 0) *out = *d; }
KERNEL(shared_race_scan) { SHARED int s[128]; s[T] = in[T]; SYNC; for (int k = 1; k < n; k *= 2) { int v = T >= k ? s[T - k] : 0; SYNC_UNLESS_BAD; s[T] += v; SYNC; } out[T] = s[T]; }
KERNEL(shared_race_one_buffer) { SHARED int s[2][128]; for (int k = 0; k < n / 16; k++) { int *now = s[bad ? 0 : k & 1]; now[T] = in[T] + k; SYNC; out[T] += now[127 - T]; } }
KERNEL(shared_race_half_a_warp) { SHARED int s[128]; s[T] = 0; SYNC; s[T] = in[T]; SYNCWARP(0xffff << (T & 16)); out[T] = s[T ^ (bad ? 16 : 8)]; }
KERNEL(shared_race_other_group) { SHARED int s[128]; s[T] = 0; SYNC; s[T] = in[T]; asm volatile("bar.sync %0, 64;" ::"r"(1 + T / 64) : "memory"); out[T] = s[T ^ (bad ? 64 : 32)]; }
KERNEL(shared_race_flag) { SHARED int any; if (T == 0) any = 0; SYNC; if (in[T] % 3 == 0) any = bad ? T : 1; SYNC; out[T] = any; }

KERNEL(illegal_address_grid_stride) { for (int i = T; i < n + bad; i += blockDim.x * gridDim.x) out[T] = 2 * in[i]; }
KERNEL(illegal_address_biased) { int *biased = in - 1000 * n; asm volatile("" : "+l"(biased)); out[T] = biased[1000 * n + (int)T + 4096 * 4096 * bad]; }
KERNEL(illegal_address_list) { struct Node { Node *next; long value; } *a = (Node *)raw; a[T] = {T < 127 ? a + T + 1 : bad ? a + 4096 : 0, T}; SYNC; if (T > 120) for (Node *it = a + T; it; it = it->next) out[T] += it->value; }
KERNEL(illegal_address_dynamic) { extern SHARED int d[]; d[T + bad] = 1; SYNC; out[T] = d[T | 1]; }

KERNEL(adds_a_distance) { long distance = out - in; asm volatile("" : "+l"(distance)); in[distance + T] = in[T] + 1; }
KERNEL(ends_early) { SHARED int s[128]; if (T >= 70) return; s[T] = in[T]; SYNC; out[T] = s[69 - T]; }
KERNEL(fills_a_queue) { SHARED int queue[128], length; if (T == 0) length = 0; SYNC; if (in[T] & 1) queue[ADD(&length, 1)] = 1; SYNC; if (T < length) out[T] = queue[T]; }
KERNEL(shuffles) { SHARED int sums[32]; int v = in[T]; for (int k = 16; k; k /= 2) v += __nvvm_shfl_sync_down_i32(~0u, v, k, 31); if (T % 32 == 0) sums[T / 32] = v; SYNC; out[T] = T < n / 32 ? sums[T % 32] : 0; }
