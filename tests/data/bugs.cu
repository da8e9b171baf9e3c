// Planted bugs, one in each kernel. A comment names its kind on the line that should be reported.
// Each runs as 2 blocks of 64 threads, with 128 ints in x and in y, which are neighbours in memory, and n = 128.
#include <mma.h>
#define BUG(name) extern "C" __global__ void name(const int* x, int* y, int n)
#define T threadIdx.x
#define G (blockIdx.x * blockDim.x + threadIdx.x)
__constant__ int table[8];
__device__ int counters[8];
__device__ __noinline__ void put(int* p, int value) {
    *p = value;  // out_of_bounds in in_a_function
}

BUG(write_past_the_end) {
    y[G + 1] = 1;  // out_of_bounds
}
BUG(read_past_the_end) {
    int value = x[G + n / 128];  // out_of_bounds
    y[G] = value;
}
BUG(read_before_the_start) {
    int left = x[(int)G - 1];  // out_of_bounds
    y[G] = left;
}
BUG(into_the_next_argument) {
    y[G] = x[G + n];  // out_of_bounds
}
BUG(last_of_several) {
    const int* p = x + G / 2;
    int sum = p[0];
    sum += p[64];
    sum += p[65];  // out_of_bounds
    y[G] = sum;
}
BUG(loop_goes_one_too_far) {
    int sum = 0;
    for (int i = 0; i <= n; ++i)
        sum += x[i];  // out_of_bounds
    y[G] = sum;
}
BUG(wide_access_over_the_end) {
    if (!G) ((int4*)y)[n / 4] = {1, 2, 3, 4};  // out_of_bounds
}
BUG(atomic_past_the_end) {
    atomicAdd(y + G + 1, 1);  // out_of_bounds
}
BUG(index_from_data) {
    y[x[G] + 100000000] = 1;  // out_of_bounds
}
BUG(null_pointer) {
    *(int*)(size_t)x[0] = 1;  // out_of_bounds
}
BUG(in_a_function) {
    put(y + G + 2 * n, 1);
}
BUG(shared_into_the_next_array) {
    __shared__ volatile int a[64], b[64];
    b[T] = 0;
    a[T + 1] = 1;  // out_of_bounds
}
BUG(dynamic_shared_too_small) {
    extern __shared__ volatile int s[];
    s[2 * T] = 1;  // out_of_bounds
}
BUG(local_array) {
    int a[8];
    for (int i = 0; i < 8; ++i) a[i] = x[i];
    y[G] = a[n / 4];  // out_of_bounds
}
BUG(constant_array) {
    y[G] = table[T];  // out_of_bounds
}
BUG(device_array) {
    atomicAdd(counters + T, 1);  // out_of_bounds
}
BUG(matrix_over_the_end) {
    nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, int> c;
    nvcuda::wmma::fill_fragment(c, 0);
    nvcuda::wmma::store_matrix_sync(y, c, 16, nvcuda::wmma::mem_row_major);  // out_of_bounds
}
BUG(misaligned_vector) {
    int4 v = *(const int4*)(x + n / 128);  // misaligned
    y[G] = v.x + v.y + v.z + v.w;
}
BUG(misaligned_shared) {
    __shared__ __align__(8) char s[64];
    *(volatile int*)(s + n / 64) = 1;  // misaligned
}
BUG(failed_assertion) {
    assert(G != 70);  // assert
}
BUG(trap) {
    if (G == n - 1) __trap();  // assert
}
BUG(endless_loop) {
    for (long long start = clock64(); clock64() - start < 20000000000LL;) {}  // timeout
}
BUG(missing_barrier) {
    __shared__ int s[64];
    s[T] = x[G];
    y[G] = s[63 - T];  // race
}
BUG(missing_second_barrier) {
    __shared__ int s[64];
    int sum = 0;
    for (int i = 0; i < n; i += 64) {
        s[T] = x[i + T];
        __syncthreads();
        sum += s[63 - T];  // race
    }
    y[G] = sum;
}
BUG(missing_warp_barrier) {
    __shared__ volatile int s[64];
    s[T] = x[G];
    y[G] = s[T ^ 1];  // race
}
BUG(warp_barrier_between_warps) {
    __shared__ int s[64];
    s[T] = x[G];
    __syncwarp();
    y[G] = s[T ^ 32];  // race
}
BUG(warp_barrier_of_half_a_warp) {
    __shared__ int s[64];
    s[T] = x[G];
    __syncwarp(T & 16 ? 0xffff0000 : 0xffff);
    y[G] = s[T ^ 16];  // race
}
BUG(one_byte_of_a_word) {
    __shared__ volatile int s[64];
    s[T] = 0;
    if (T == 5) ((volatile char*)s)[27] = 1;  // race
}
BUG(plain_read_among_atomics) {
    __shared__ int total;
    if (!T) total = 0;
    __syncthreads();
    atomicAdd(&total, 1);
    y[G] = *(volatile int*)&total;  // race
}
BUG(sum_without_atomics) {
    if (!blockIdx.x) y[0] += x[G];  // race
}
BUG(two_blocks_write_one_place) {
    y[T] = G;  // race
}
BUG(half_filled_tile) {
    __shared__ int s[64];
    if (T < 32) s[T] = x[G];
    __syncthreads();
    y[G] = s[T];  // uninitialized
}
BUG(bins_never_cleared) {
    __shared__ int bins[4];
    y[G] = atomicAdd(bins + T % 4, 1);  // uninitialized
}
BUG(barrier_in_a_branch) {
    if (T < 16)
        __syncthreads();  // barrier
    y[G] = 1;
}
BUG(barrier_in_an_uneven_loop) {
    for (int i = T; i < n - 40; i += 64) {
        y[G] += x[i];
        __syncthreads();  // barrier
    }
}
