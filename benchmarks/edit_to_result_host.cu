// What nvcc needs around the kernel of edit_to_result.py.
#include <cstdio>
#include <kernel.cu>

int main() {
    const int n = 1 << 20;
    float *y, first = -1;
    cudaMalloc(&y, n * sizeof(float));
    cudaMemset(y, 0, n * sizeof(float));
    scale<<<n / 256, 256>>>(y, n);
    if (cudaMemcpy(&first, y, sizeof first, cudaMemcpyDeviceToHost) != cudaSuccess) return 1;
    printf("%.1f\n", first);
}
