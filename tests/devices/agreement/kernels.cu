// Whole kernels, to compare the CPU device with a GPU. Each runs as 4 blocks of 96 threads, on 4096 inputs of each
// kind, and writes up to 4 results for each thread. EXACT ones agree bit for bit, and CLOSE ones to a relative error.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/cub.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>
#include <stdint.h>

namespace cg = cooperative_groups;
namespace wmma = nvcuda::wmma;

// `u` and `edge` start with edge values, and `f` is in [-4, 4).
#define INPUTS const unsigned* __restrict__ u, const float* __restrict__ f, const float* __restrict__ edge
#define EXACT(name) extern "C" __global__ void name(INPUTS, unsigned* out)
#define CLOSE(name, tolerance) extern "C" __global__ void name(INPUTS, double* out)
#define T threadIdx.x
#define G (blockIdx.x * blockDim.x + threadIdx.x)
#define OUT(i) out[G * 4 + (i)]
constexpr int BLOCK = 96, THREADS = 4 * BLOCK;
constexpr unsigned ALL = 0xffffffff;

// Integers.

EXACT(carry_chain) {
    asm("add.cc.u32 %0, %4, %5; addc.cc.u32 %1, %6, %7; addc.u32 %2, 0, 0; sub.cc.u32 %3, %4, %5; subc.u32 %3, %6, %7;"
        : "=&r"(OUT(0)), "=&r"(OUT(1)), "=&r"(OUT(2)), "=&r"(OUT(3))
        : "r"(u[G]), "r"(u[G / 7]), "r"(u[G % 13]), "r"(u[G % 17]));
}
EXACT(multiply_chain) {
    asm("mad.lo.cc.u32 %0, %3, %4, %5; madc.hi.cc.u32 %1, %3, %4, %5; madc.lo.u32 %2, %3, %5, 1;"
        : "=&r"(OUT(0)), "=&r"(OUT(1)), "=&r"(OUT(2)) : "r"(u[G]), "r"(u[G / 7]), "r"(u[G % 13]));
}
EXACT(borrow_as_carry) {
    asm("sub.cc.u32 %0, %3, %4; addc.u32 %1, 0, 0; add.cc.u32 %0, %3, %4; subc.u32 %2, 0, 0;"
        : "=&r"(OUT(0)), "=&r"(OUT(1)), "=&r"(OUT(2)) : "r"(u[G]), "r"(u[G / 7]));
}
EXACT(wide_integers) {
    __int128 a = ((__int128)(int)u[G] << 70) + u[G + 1], b = (long long)(int)u[G + 2] * u[G + 3] | 1;
    __int128 r = a / b + a * b - (a >> G % 128);
    for (int i = 0; i < 4; ++i) OUT(i) = r >> 32 * i;
}
EXACT(simd_intrinsics) {
    unsigned a = u[G], b = u[G + 500];
    OUT(0) = __vaddus4(a, b) ^ __vabsdiffs2(a, b), OUT(1) = __vcmpgts4(a, b) + __vsadu4(a, b);
    OUT(2) = __vimax3_s16x2_relu(a, b, u[G + 9]) + __vhaddu2(a, b), OUT(3) = __byte_perm(a, b, G) + __rhadd(a, b);
}
EXACT(division_by_zero) { OUT(0) = u[G] / u[G % 3], OUT(1) = (int)u[G] / (int)u[G % 9]; }

// The maths library.

CLOSE(trigonometry, 5e-7) { OUT(0) = sinf(edge[G]), OUT(1) = cosf(f[G] * 1e6f), OUT(2) = tanf(f[G]), OUT(3) = atan2f(edge[G], f[G]); }
CLOSE(exponentials, 5e-7) { OUT(0) = expf(edge[G]), OUT(1) = logf(edge[G]), OUT(2) = powf(edge[G], f[G]), OUT(3) = tanhf(f[G]); }
CLOSE(special_functions, 1e-6) { OUT(0) = erff(f[G]), OUT(1) = tgammaf(f[G]), OUT(2) = cbrtf(edge[G]), OUT(3) = hypotf(edge[G], f[G]); }
CLOSE(double_maths, 1e-15) { double x = edge[G]; OUT(0) = sin(x), OUT(1) = exp(x), OUT(2) = log(x), OUT(3) = pow(x, (double)f[G]); }
CLOSE(double_special, 2e-15) { double x = f[G]; OUT(0) = erfc(x), OUT(1) = rsqrt(x), OUT(2) = asinh(x), OUT(3) = cbrt(x); }
CLOSE(remainders, 0) { float x = edge[G]; OUT(0) = fmodf(x, f[G]), OUT(1) = remainderf(x, 3), OUT(2) = roundf(x), OUT(3) = ldexpf(x, G % 60 - 30); }
CLOSE(one_rounding, 0) { float a = 1 + 0x1p-12f + u[0]; OUT(0) = fmaf(a, a, 0x1p-60f), OUT(1) = __fmaf_rd(f[G], f[G + 1], edge[G]); }
CLOSE(halves, 1e-3) {
    half2 a = __floats2half2_rn(f[G], edge[G]), b = __hfma2(a, a, __lowhigh2highlow(a));
    OUT(0) = __low2float(b), OUT(1) = __high2float(b), OUT(2) = (float)hexp(a.x), OUT(3) = (float)(a.x / half(3));
}
CLOSE(brain_floats, 8e-3) {
    __nv_bfloat162 a = __floats2bfloat162_rn(f[G], edge[G]), b = __hadd2_rn(__hmul2_rn(a, a), a);
    OUT(0) = __low2float(b), OUT(1) = __high2float(b), OUT(2) = (float)hsqrt(a.x), OUT(3) = (float)__hmax(a.x, a.y);
}

// Memory.

__constant__ short squares[5][2] = {{1, -1}, {4}, {9, -9}};
__device__ unsigned primes[] = {2, 3, 5, 7, 11};
__device__ unsigned* inside = primes + 2;
__device__ const char* words[] = {"alpha", "beta"};
EXACT(initialised_variables) { OUT(0) = squares[G % 5][G % 2], OUT(1) = primes[G % 5], OUT(2) = inside[G % 3], OUT(3) = words[G % 2][G % 5]; }
EXACT(vectors) {
    uint4 v = ((const uint4*)u)[G];
    char4 c = ((const char4*)u)[G];
    ushort2 s = __ldg((const ushort2*)u + G);
    ((uint4*)out)[G] = make_uint4(v.w + c.x, v.z + c.w, v.y + s.y, v.x + ((const ulonglong2*)u)[G].y);
}
EXACT(bytes) { for (int i = 0; i < 16; ++i) ((signed char*)out)[G * 16 + i] = ((const short*)u)[G + i] / 7; }
EXACT(local_array) {
    unsigned a[17];
    for (int i = 0; i < 17; ++i) a[i] = u[G + i];
    for (int i = 1; i < 17; ++i)
        for (int j = i; j && a[j - 1] > a[j]; --j) { unsigned t = a[j]; a[j] = a[j - 1], a[j - 1] = t; }
    OUT(0) = a[G % 17];
}
__device__ __noinline__ unsigned through(const unsigned* p) { return *p + 2 * __isShared(p) + 4 * __isLocal(p) + 8 * __isGlobal(p); }
EXACT(generic_pointers) {
    __shared__ unsigned s[BLOCK];
    unsigned own = G;
    s[T] = u[G];
    __syncthreads();
    const unsigned* places[] = {&own, s + (T + 1) % BLOCK, u + G, primes + 1};
    OUT(0) = through(places[u[G + 100] % 4]);
}
EXACT(heap) {
    unsigned* p = (unsigned*)malloc(4 * (G % 9 + 1));
    memcpy(p, u + G, 4 * (G % 9 + 1));
    OUT(0) = p[G % 9];
    free(p);
}
EXACT(stack_allocation) {
    unsigned* p;
    asm volatile("alloca.u64 %0, %1, 16; cvta.local.u64 %0, %0;" : "=l"(p) : "l"(4ull * (G % 5 + 1)));
    for (int i = 0; i <= G % 5; ++i) p[i] = u[G + i];
    OUT(0) = through(p + u[G + 100] % (G % 5 + 1));
}
EXACT(async_copies) {
    __shared__ uint4 s[BLOCK];
    __pipeline_memcpy_async(s + T, (const uint4*)u + G, 16, T % 3 ? 0 : 8);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    ((uint4*)out)[G] = s[BLOCK - 1 - T];
}
EXACT(group_copies) {
    __shared__ unsigned s[300];
    cg::memcpy_async(cg::this_thread_block(), s, u + blockIdx.x, sizeof s);
    cg::wait(cg::this_thread_block());
    OUT(0) = s[3 * T];
}

// Atomics. Each result is the same in any order.

EXACT(global_atomics) {
    unsigned x = u[G], *at = out + G % 5 * 16;
    atomicAdd(at, x), atomicMax(at + 1, x), atomicMin((int*)at + 2, x), atomicOr(at + 3, x & x >> 9 & x << 3 & 0x10101);
    atomicXor(at + 4, x), atomicInc(at + 5, 13), atomicDec(at + 6, 11), atomicSub(at + 7, x);
    atomicAdd((unsigned long long*)at + 4, x * 77ull), atomicAdd((float*)at + 10, x % 9), atomicAdd((double*)at + 6, x);
    atomicAdd((half*)(at + 11), half(1)), atomicAdd((__nv_bfloat162*)at + 14, __floats2bfloat162_rn(1, -2));
}
EXACT(subnormal_atomics) {
    __shared__ float s;
    if (!T) s = 0;
    __syncthreads();
    atomicAdd(&s, 1e-42f), atomicAdd((float*)out + 1, 1e-42f);
    __syncthreads();
    if (!G) out[0] = __float_as_uint(s);
}
EXACT(histogram) {
    __shared__ unsigned bins[16];
    if (T < 16) bins[T] = 0;
    __syncthreads();
    for (int i = G; i < 4096; i += THREADS) atomicAdd(bins + u[i] % 16, 1);
    __syncthreads();
    if (T < 16) atomicAdd(out + T, bins[T]);
}
EXACT(spin_lock) {
    int tries = 0;  // each waiting loop has a deadline
    while (atomicCAS(out, 0, 1) && ++tries < 10000000) {}
    __threadfence();
    ((volatile unsigned*)out)[1] += u[G];
    __threadfence();
    atomicExch(out, 0);
}
EXACT(wait_for_a_later_block) {
    cuda::atomic_ref<unsigned, cuda::thread_scope_device> turn(out[0]);
    if (T) return;
    for (int tries = 0; turn.load(cuda::memory_order_acquire) != 3 - blockIdx.x && tries < 10000000; ++tries) {}
    out[1] = out[1] * 31 + blockIdx.x + 1;
    turn.fetch_add(1, cuda::memory_order_release);
}
EXACT(wait_for_another_warp) {
    __shared__ volatile unsigned ready;
    if (!T) ready = 0;
    __syncthreads();
    if (T == BLOCK - 1) ready = u[G] | 1;
    for (int tries = 0; !ready && tries < 10000000; ++tries) {}
    OUT(0) = ready;
}

// Barriers.

EXACT(tree_reduction) {
    __shared__ unsigned s[128];
    s[T] = u[G];
    if (T < 32) s[BLOCK + T] = 0;
    for (int step = 64; step; step /= 2) {
        __syncthreads();
        if (T < step) s[T] += s[T + step];
    }
    OUT(0) = T ? 0 : s[0];
}
EXACT(counting_barriers) { OUT(0) = __syncthreads_count(u[G] & 1), OUT(1) = __syncthreads_and(G != 100), OUT(2) = __syncthreads_or(G == 200); }
EXACT(early_exit) {
    __shared__ unsigned s[40];
    if (T >= 40) return;
    s[T] = u[G];
    __syncthreads();
    OUT(0) = s[39 - T];
}
EXACT(named_barriers) {
    __shared__ unsigned s[32];
    for (int round = 0; round < 4 && T < 64; ++round) {
        if (T < 32) {
            s[T] = u[G + round];
            asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            OUT(round) = s[63 - T];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
}
EXACT(barrier_object) {
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ unsigned s[BLOCK];
    if (!T) init(&barrier, BLOCK);
    __syncthreads();
    for (int round = 0; round < 3; ++round) {
        s[T] = u[G + round];
        barrier.wait(barrier.arrive());
        OUT(round) = s[(T + 40) % BLOCK];
        barrier.arrive_and_wait();
    }
}

// Warps.

EXACT(shuffles) {
    unsigned x = u[G];
    OUT(0) = __shfl_sync(ALL, x, u[G + 99], 8), OUT(1) = __shfl_up_sync(ALL, x, 3, 16);
    OUT(2) = __shfl_down_sync(ALL, x, T % 7, 16), OUT(3) = __shfl_xor_sync(ALL, x, 21, 8) + __shfl_xor_sync(ALL, x * 99ull, 5) / 99;
}
EXACT(shuffles_in_both_arms) {
    unsigned x = u[G];
    for (int i = 0; i < 3; ++i) {
        if (u[G + 200 + i] & 1) asm volatile("shfl.sync.bfly.b32 %0, %0, 3, 31, -1; add.u32 %0, %0, 1;" : "+r"(x));
        else asm volatile("mul.lo.u32 %0, %0, 3; shfl.sync.bfly.b32 %0, %0, 1, 31, -1;" : "+r"(x));
    }
    OUT(0) = x;
}
EXACT(votes) {
    bool odd = u[G] & 1;
    unsigned mask = __ballot_sync(ALL, odd), own = odd ? mask : ~mask;
    OUT(0) = mask;
    if (odd) OUT(1) = __ballot_sync(own, u[G] & 2), OUT(2) = __all_sync(own, u[G] & 3);
    else OUT(1) = __any_sync(own, u[G] % 64 == 2), OUT(2) = __uni_sync(own, T < 40);
}
EXACT(matches) {
    int same;
    OUT(0) = __match_any_sync(ALL, u[G] % 5), OUT(1) = __match_any_sync(ALL, (u[G] % 3ull) << 40);
    OUT(2) = __match_all_sync(ALL, T / 48, &same), OUT(3) = same;
}
EXACT(reductions) {
    unsigned group = __match_any_sync(ALL, u[G] % 3), x = u[G + 50];
    OUT(0) = __reduce_add_sync(group, x), OUT(1) = __reduce_min_sync(group, (int)x);
    OUT(2) = __reduce_max_sync(ALL, x), OUT(3) = __reduce_xor_sync(ALL, x) + __reduce_or_sync(group, x);
}
EXACT(exited_lanes) {
    if (T % 32 >= 20) return;
    OUT(0) = __ballot_sync(ALL, u[G] & 1), OUT(1) = __shfl_sync(ALL, u[G], T % 5);
}
EXACT(warp_barrier) {
    __shared__ unsigned s[BLOCK];
    unsigned x = u[G];
    for (int i = u[G + 7] % 40; i; --i) x = x * 5 + 1;
    s[T] = x;
    __syncwarp();
    OUT(0) = s[T ^ 31];
}
EXACT(special_registers) {
    asm("mov.u32 %0, %%laneid; mov.u32 %1, %%lanemask_lt; mov.u32 %2, %%lanemask_ge;" : "=r"(OUT(0)), "=r"(OUT(1)), "=r"(OUT(2)));
    OUT(3) = gridDim.x * 1000 + blockDim.y + warpSize;
}

// Control.

__device__ __noinline__ unsigned fibonacci(unsigned n) { return n < 2 ? n : fibonacci(n - 1) * 3 + fibonacci(n - 2); }
EXACT(recursion) { OUT(0) = fibonacci(u[G] % 11); }
__device__ __noinline__ void pong(unsigned* total, int n);
__device__ __noinline__ void ping(unsigned* total, int n) { unsigned own[2] = {3u * n, 1}; if (n) pong(own + n % 2, n - 1); *total += own[0] * own[1]; }
__device__ __noinline__ void pong(unsigned* total, int n) { if (n) ping(total, n - 1); *total ^= n; }
EXACT(mutual_recursion) { ping(&OUT(0), u[G] % 8); }
struct Mixed { double d; char c; unsigned a[3]; };
__device__ __noinline__ Mixed turned(Mixed m, short by) { return {m.d + by, char(m.c + 1), {m.a[by % 3], m.a[0], m.a[1]}}; }
EXACT(structs_by_value) {
    Mixed m = turned({2, (char)G, {u[G], u[G + 1], u[G + 2]}}, G);
    OUT(0) = m.d, OUT(1) = m.c, OUT(2) = m.a[0], OUT(3) = m.a[2];
}
__device__ unsigned twice(unsigned x) { return 2 * x; }
__device__ unsigned swapped(unsigned x) { return __brev(x); }
__device__ unsigned (*functions[])(unsigned) = {twice, swapped, fibonacci};
EXACT(function_pointers) { OUT(0) = functions[u[G] % 3](G % 9); }
struct Shape { __device__ virtual unsigned area(unsigned) const = 0; };
struct Square : Shape { __device__ unsigned area(unsigned x) const override { return x * x; } };
struct Strip : Shape { unsigned width = 7; __device__ unsigned area(unsigned x) const override { return x * width; } };
__device__ __noinline__ unsigned measure(const Shape& shape, unsigned x) { return shape.area(x); }
EXACT(virtual_calls) { OUT(0) = u[G] & 1 ? measure(Square(), G) : measure(Strip(), G); }
EXACT(tangled_branches) {
    unsigned x = u[G] % 1000 + 1, steps = 0;
    if (x & 4) goto odd;
    while (x != 1 && steps < 200) {
        switch (x % 8) {
            case 0: x /= 8, steps += 3; continue;
            case 2: case 6: x /= 2; break;
            case 4: x /= 4; break;
            default: odd: x = 3 * x + 1;
        }
        ++steps;
    }
    OUT(0) = steps, OUT(1) = x;
}

// Libraries.

EXACT(cub_reduce_and_scan) {
    __shared__ cub::BlockReduce<unsigned, BLOCK>::TempStorage reduce;
    __shared__ cub::BlockScan<unsigned, BLOCK>::TempStorage scan;
    unsigned total = cub::BlockReduce<unsigned, BLOCK>(reduce).Sum(u[G]), items[2] = {u[G], u[G + 1]};
    cub::BlockScan<unsigned, BLOCK>(scan).ExclusiveSum(items, items);
    OUT(0) = T ? 0 : total, OUT(1) = items[0], OUT(2) = items[1];
}
EXACT(cub_radix_sort) {
    __shared__ cub::BlockRadixSort<int, BLOCK, 4>::TempStorage storage;
    int keys[4];
    cub::LoadDirectStriped<BLOCK>(T, (const int*)u + 4 * BLOCK * blockIdx.x, keys);
    cub::BlockRadixSort<int, BLOCK, 4>(storage).Sort(keys);
    for (int i = 0; i < 4; ++i) OUT(i) = keys[i];
}
EXACT(cub_histogram) {
    __shared__ cub::BlockHistogram<unsigned char, BLOCK, 2, 64>::TempStorage storage;
    __shared__ unsigned bins[64];
    unsigned char samples[2] = {(unsigned char)(u[G] % 64), (unsigned char)(u[G] >> 26)};
    cub::BlockHistogram<unsigned char, BLOCK, 2, 64>(storage).Histogram(samples, bins);
    __syncthreads();
    OUT(0) = bins[T % 64];
}
EXACT(tiles) {
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    auto labelled = cg::labeled_partition(cg::tiled_partition<32>(cg::this_thread_block()), u[G] % 3);
    OUT(0) = cg::reduce(tile, u[G], cg::plus<unsigned>()), OUT(1) = cg::inclusive_scan(tile, u[G]);
    OUT(2) = labelled.shfl(G, labelled.size() - 1), OUT(3) = cg::exclusive_scan(labelled, u[G]);
}
EXACT(grid_barrier) {
    unsigned x = u[G];
    for (int round = 0; round < 3; ++round) {
        OUT(round) = x;
        cg::this_grid().sync();
        x += out[(G + 150) % THREADS * 4 + round];
    }
    OUT(3) = x;
}

// Tensor cores. Small whole numbers make every sum exact.

template <class In, class Sum, int M, int N, int K, class LayoutA, class LayoutB, class Stored = In>
__device__ void tile_product(const unsigned* u, unsigned* out) {
    __shared__ __align__(32) Stored a[1024], b[1024];
    __shared__ __align__(32) Sum c[1024];
    for (int i = T; i < 1024; i += BLOCK)
        a[i] = Stored(int(u[i + blockIdx.x] % 7) - 3), b[i] = Stored(int(u[i + 1024] % 5) - 2), c[i] = Sum(int(u[i] % 3));
    __syncthreads();
    if (T < 32) {
        wmma::fragment<wmma::matrix_a, M, N, K, In, LayoutA> fa;
        wmma::fragment<wmma::matrix_b, M, N, K, In, LayoutB> fb;
        wmma::fragment<wmma::accumulator, M, N, K, Sum> fc;
        wmma::load_matrix_sync(fa, a, 32), wmma::load_matrix_sync(fb, b, 32);
        wmma::load_matrix_sync(fc, c, 32, wmma::mem_col_major);
        wmma::mma_sync(fc, fa, fb, fc);
        for (int i = 0; i < fc.num_elements; ++i) fc.x[i] += fc.x[i];
        __syncwarp();
        wmma::store_matrix_sync(c, fc, N, wmma::mem_row_major);
    }
    __syncthreads();
    for (int i = T; i < M * N; i += BLOCK) out[blockIdx.x * 256 + i] = int(c[i]);
}
using Rows = wmma::row_major;
using Columns = wmma::col_major;
EXACT(wmma_half) { tile_product<half, float, 16, 16, 16, Rows, Columns>(u, out); }
EXACT(wmma_half_sums) { tile_product<half, half, 32, 8, 16, Columns, Rows>(u, out); }
EXACT(wmma_wide) { tile_product<half, float, 8, 32, 16, Rows, Rows>(u, out); }
EXACT(wmma_bfloat16) { tile_product<__nv_bfloat16, float, 32, 8, 16, Columns, Columns>(u, out); }
EXACT(wmma_tf32) { tile_product<wmma::precision::tf32, float, 16, 16, 8, Rows, Columns, float>(u, out); }
EXACT(wmma_bytes) { tile_product<signed char, int, 16, 16, 16, Rows, Columns>(u, out); }
EXACT(wmma_double) { tile_product<double, double, 8, 8, 4, Rows, Columns>(u, out); }

#define MMA(name, Element, type)                                                                                      \
    EXACT(name) {                                                                                                     \
        __shared__ __align__(16) Element s[3][512];                                                                   \
        Element* own = s[T / 32];                                                                                     \
        for (int i = T % 32; i < 512; i += 32) own[i] = Element(int(u[G + i] % 7) - 3);                               \
        __syncwarp();                                                                                                 \
        unsigned a[4], b[2], at = __cvta_generic_to_shared(own + T % 32 * 8);                                         \
        float c[4] = {1, 2, 3, float(T)};                                                                             \
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"                               \
                     : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(at) : "memory");                          \
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2 + 512];"                           \
                     : "=r"(b[0]), "=r"(b[1]) : "r"(at) : "memory");                                                  \
        asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
            "mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%5,%6}, {%8}, {%0,%1,%2,%3};"  \
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                          \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                                      \
        for (int i = 0; i < 4; ++i) OUT(i) = int(c[i]);                                                               \
    }
MMA(mma_half, half, "f16")
MMA(mma_bfloat16, __nv_bfloat16, "bf16")
EXACT(mma_bytes) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%4,%4,%5,%5};"
        : "=r"(OUT(0)), "=r"(OUT(1)), "=r"(OUT(2)), "=r"(OUT(3))
        : "r"(u[G]), "r"(u[G + 1]), "r"(u[G + 2]), "r"(u[G + 3]), "r"(u[G + 4]), "r"(u[G + 5]));
}
EXACT(moving_matrices) {
    __shared__ __align__(16) unsigned s[2 * BLOCK];
    unsigned at = __cvta_generic_to_shared(s + T / 32 * 64 + T % 16 * 4);
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(OUT(0)) : "r"(u[G]));
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(at), "r"(u[G]), "r"(G) : "memory");
    __syncthreads();
    OUT(1) = s[T], OUT(2) = s[T + BLOCK];
}
