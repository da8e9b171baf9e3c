#if defined(__HIP__) && !defined(KERNELLAB_WARPS_1)
#define KERNELLAB_WARPS_1
// A wavefront of 64 threads acts as two warps of 32. Its threads run in step, so masks only filter votes.
namespace kernellab {
__device__ inline unsigned ballot(unsigned mask, int vote) { return mask & (unsigned)(__ballot(vote) >> (__lane_id() & 32)); }
__device__ inline void syncwarp(unsigned = 0) { __threadfence_block(); __builtin_amdgcn_wave_barrier(); }
{% for kind in ("shfl", "shfl_up", "shfl_down", "shfl_xor") %}
template <class T> __device__ T {{ kind }}(unsigned, T value, int lane, int width = 32) { return __{{ kind }}(value, lane, width); }
{% endfor %}
}  // namespace kernellab
#endif
