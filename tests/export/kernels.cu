#include <cuda_fp16.h>
#include <stdint.h>

#define N 4
__constant__ float weights[N];
__device__ unsigned launches;

namespace shapes {
struct Span { char tag; double scale; short ends[2][2]; };
enum class Mode : char { add, negate };

__global__ void apply(Span span, Mode mode, half bias, float2 pair, float* y, size_t stream) {
    float value = span.tag + span.scale * span.ends[1][0] + __half2float(bias) + pair.y;
    if (threadIdx.x < stream) y[threadIdx.x] = mode == Mode::negate ? -value : value;
}
}  // namespace shapes

// Reverses x through shared memory, of which it has some static too.
extern "C" __global__ void reverse(const float* x, float* y, int n) {
    extern __shared__ float copy[];
    __shared__ float weight;
    if (!threadIdx.x) weight = weights[N - 1], atomicAdd(&launches, 1);
    for (int i = threadIdx.x; i < n; i += blockDim.x) copy[i] = x[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = weight * copy[n - 1 - i];
}

__device__ float max(float2 pair) { return max(pair.x, pair.y); }

template <class T, int STEP>
__global__ void warp_sums(const T* x, T* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    T sum = i < n ? x[i] * STEP : max(make_float2(0, -1));
    for (int distance = warpSize / 2; distance; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
    __syncwarp();
    if (__any_sync(~0u, i < n) && i % warpSize == 0) y[i / warpSize] = sum;
}

__global__ void which(float* y) { *y = 1; }
__global__ void which(int32_t* y) { *y = 2; }

int main() { reverse<<<1, 1>>>(0, 0, 0); }
