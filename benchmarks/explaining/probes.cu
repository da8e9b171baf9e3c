// Microbenchmarks. Each loads one part of a GPU, so that its time gives one of the model's constants.

#include <cooperative_groups.h>
#include <cuda_fp16.h>

constexpr int CHAINS = 8;  // independent results in one thread, which keep a pipeline full

__device__ int own_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// No input makes the sum negative, so nothing is stored. The compiler cannot know that, and keeps the work.
__device__ void keep(float sum, float* out) {
    if (sum < 0) out[0] = sum;
}

__global__ void empty(float* out) {}

// ---- Streams. Each thread moves `each` items, a grid's width apart. ----

__device__ float total(float value) { return value; }
__device__ float total(float4 value) { return value.x + value.y + value.z + value.w; }

template <typename T>
__global__ void read(const float* x, float* out, int each) {
    float sum = 0;
    for (int k = 0; k < each; ++k) sum += total(((const T*)x)[own_index() + k * gridDim.x * blockDim.x]);
    keep(sum, out);
}

template <typename T>
__global__ void write(const float* x, float* out, int each) {
    for (int k = 0; k < each; ++k) ((T*)out)[own_index() + k * gridDim.x * blockDim.x] = T{1};
}

template <typename T>
__global__ void copy(const float* __restrict__ x, float* __restrict__ out, int each) {
    for (int k = 0; k < each; ++k) {
        const int i = own_index() + k * gridDim.x * blockDim.x;
        ((T*)out)[i] = ((const T*)x)[i];
    }
}

// ---- Neighbouring threads are `stride` floats apart, within the first `mask + 1` floats. ----

__device__ unsigned strided(int k, int stride, int mask) {
    return unsigned(own_index() + k * gridDim.x * blockDim.x) * stride & mask;
}

__global__ void strided_read(float* x, int each, int stride, int mask) {
    float sum = 0;
#pragma unroll 8
    for (int k = 0; k < each; ++k) sum += x[strided(k, stride, mask)];
    keep(sum, x);
}

// Each load is from a sector of its own, in no order. The array is only read, so timing does not restore it.
__global__ void gather(const float* x, float* out, int each, int mask) {
    float sum = 0;
#pragma unroll 8
    for (int k = 0; k < each; ++k) {
        unsigned hash = strided(k, 0x9E3779B1, -1);
        hash = (hash ^ hash >> 15) * 0x85EBCA6B;
        sum += x[(hash ^ hash >> 13) & mask];
    }
    keep(sum, out);
}

// Wide loads that pass L1 by.
__global__ void read_l2(const float* x, float* out, int each, int mask) {
    float sum = 0;
#pragma unroll 8
    for (int k = 0; k < each; ++k) sum += total(__ldcg((const float4*)&x[strided(k, 4, mask)]));
    keep(sum, out);
}

// Bulk copies of 16 KiB into shared memory. `mask` and `sharers` choose the tiles: so many neighbouring blocks read the same.
__global__ void read_in_bulk(const float* x, int each, int mask, int sharers) {
    __shared__ __align__(128) float tile[4096];
    __shared__ unsigned long long full;
    const unsigned to = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&full);
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier) : "memory");
    for (int k = 0; k < each; ++k) {
        const float* from = x + ((blockIdx.x / sharers * each + k) * 4096 & mask);
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 16384;" ::"r"(barrier) : "memory");
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 16384, [%2];"
                     ::"r"(to), "l"(from), "r"(barrier) : "memory");
        asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }"
                     ::"r"(barrier), "r"(k % 2) : "memory");
    }
}

__global__ void strided_write(float* x, int each, int stride, int mask) {
    for (int k = 0; k < each; ++k) x[strided(k, stride, mask)] = 1;
}

__global__ void strided_atomic(float* x, int each, int stride, int mask) {
    for (int k = 0; k < each; ++k) atomicAdd(&x[strided(k, stride, mask)], 1.0f);
}

__global__ void strided_ticket(float* x, int each, int stride, int mask) {
    float sum = 0;
    for (int k = 0; k < each; ++k) sum += atomicAdd((unsigned*)&x[strided(k, stride, mask)], threadIdx.x);
    keep(sum, x);
}

// ---- Each block reads its own `length` floats `turns` times. ----

__global__ void reread(float* x, int length, int turns) {
    float sum = 0;
    for (int turn = 0; turn < turns; ++turn) {
#pragma unroll 4
        for (int i = threadIdx.x; i < length; i += blockDim.x) sum += x[blockIdx.x * length + (i ^ turn % 2)];
    }
    keep(sum, x);
}

// Each thread walks along a row of its own, so it comes back to each sector eight times.
__global__ void walk_rows(float* x, int length, int turns) {
    float sum = 0;
    for (int turn = 0; turn < turns; ++turn) {
        for (int i = 0; i < length; ++i) sum += x[own_index() * length + (i ^ turn % 2)];
    }
    keep(sum, x);
}

// ---- Latency: each load needs the one before. ----

__global__ void chase(const int* next, float* out, int steps) {
    int at = blockIdx.x * 32;
    for (int step = 0; step < steps; ++step) at = next[at];
    keep(at, out);
}

// ---- Arithmetic ----

enum Operation { FMA, DOUBLE_FMA, HALF_FMA, LOGIC, MULTIPLY, SINE, CONVERT, SHUFFLE, FMA_AND_LOGIC };

template <Operation OPERATION, int COUNT>
__global__ void compute(float* out, float a, int turns) {
    float f[COUNT];
    double d[COUNT];
    half2 h[COUNT];
    unsigned u[COUNT];
    for (int k = 0; k < COUNT; ++k) d[k] = f[k] = u[k] = threadIdx.x + k, h[k] = __float2half2_rn(f[k]);
#pragma unroll 16
    for (int turn = 0; turn < turns; ++turn) {
        for (int k = 0; k < COUNT; ++k) {
            if (OPERATION == FMA || OPERATION == FMA_AND_LOGIC) f[k] = f[k] * a + a;
            if (OPERATION == DOUBLE_FMA) d[k] = d[k] * a + a;
            if (OPERATION == HALF_FMA) h[k] = __hfma2(h[k], __float2half2_rn(a), __float2half2_rn(a));
            if (OPERATION == LOGIC || OPERATION == FMA_AND_LOGIC) u[k] = __funnelshift_l(u[k], u[k], u[k]);
            if (OPERATION == MULTIPLY) u[k] = u[k] * u[k] + turns;
            if (OPERATION == SINE) f[k] = __cosf(f[k]);
            if (OPERATION == CONVERT) f[k] = __float2uint_rn(f[k]) * a;
            if (OPERATION == SHUFFLE) f[k] = __shfl_down_sync(~0u, f[k], 1);
        }
    }
    float sum = 0;
    for (int k = 0; k < COUNT; ++k) sum += f[k] + d[k] + __low2float(h[k]) + u[k];
    keep(sum, out);
}

__global__ void multiply_matrices(float* out, float a, int turns) {
    float c[4][4] = {};
    const unsigned bits = __float_as_uint(a) >> 17;
    for (int turn = 0; turn < turns; ++turn) {
        for (int k = 0; k < 4; ++k)
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4,%4,%4}, {%4,%4},"
                         " {%0,%1,%2,%3};"
                         : "+f"(c[k][0]), "+f"(c[k][1]), "+f"(c[k][2]), "+f"(c[k][3])
                         : "r"(bits));
    }
    keep(c[0][0] + c[1][1] + c[2][2] + c[3][3], out);
}

// ---- Shared memory. A turn is CHAINS accesses, each with FMAS multiply-adds. ----

constexpr int TILE = 4096;

__device__ void fill(float* tile) {
    for (int i = threadIdx.x; i < TILE; i += blockDim.x) tile[i] = i;
    __syncthreads();
}

template <typename T, int FMAS, bool BARRIER>
__global__ void read_shared(float* out, int stride, int turns) {
    __shared__ __align__(16) float tile[TILE];
    fill(tile);
    float sums[CHAINS] = {};
    for (int turn = 0; turn < turns; ++turn) {
        const T* start = (const T*)tile + (threadIdx.x % 32 * stride + turn) % (TILE / 8);
        for (int k = 0; k < CHAINS; ++k) {
            const float value = total(start[32 * k]);
            for (int m = 0; m < FMAS; ++m) sums[(k + m) % CHAINS] = sums[(k + m) % CHAINS] * 0.5f + value;
        }
        if (BARRIER) __syncthreads();
    }
    float sum = 0;
    for (int k = 0; k < CHAINS; ++k) sum += sums[k];
    keep(sum, out);
}

template <typename T>
__global__ void update_shared(float* out, int stride, int turns) {
    __shared__ float tile[TILE];
    fill(tile);
    for (int turn = 0; turn < turns; ++turn) atomicAdd((T*)&tile[(threadIdx.x * stride + turn) % TILE], T(turn));
    __syncthreads();
    keep(tile[threadIdx.x], out);
}

// The same accesses, to the shared memory of the other block of a cluster.
template <typename T, bool WRITES>
__global__ void __cluster_dims__(2, 1, 1) use_neighbour(float* out, int stride, int turns) {
    __shared__ __align__(16) float tile[TILE];
    fill(tile);
    const auto cluster = cooperative_groups::this_cluster();
    T* other = (T*)cluster.map_shared_rank(tile, cluster.block_rank() ^ 1);
    cluster.sync();
    float sum = 0;
#pragma unroll 8
    for (int turn = 0; turn < turns; ++turn) {
        T& item = other[(threadIdx.x * stride + 32 * turn) % (TILE / 4)];
        if (WRITES) item = T{1};
        if (!WRITES) sum += total(item);
    }
    cluster.sync();
    keep(sum, out);
}

__global__ void barriers(float* out, int stride, int turns) {
    for (int turn = 0; turn < turns; ++turn) __syncthreads();
}

// ---- A stream with FMAS multiply-adds for each float, to see how well memory and arithmetic overlap. ----

template <int FMAS>
__global__ void copy_and_compute(const float* __restrict__ x, float* __restrict__ out, int each) {
    for (int k = 0; k < each; ++k) {
        const int i = own_index() + k * gridDim.x * blockDim.x;
        float value = x[i];
        for (int m = 0; m < FMAS; ++m) value = value * value + 0.125f;
        out[i] = value;
    }
}
