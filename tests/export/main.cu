// Prints the results of the exported kernels.
#include "apply.hpp"
#include "reverse.hpp"
#include "warp_sums.hpp"
#include "which.hpp"

static void print(const kernellab::Buffer<float>& buffer, int N) {  // the source's macro N has ended
    std::vector<float> values = buffer.download();
    for (int i = 0; i < N; ++i) printf("%.1f\n", values[i]);
}

int main() {
    std::vector<float> host(25000);
    for (size_t i = 0; i < host.size(); ++i) host[i] = i % 101;
    kernellab::Buffer<float> x(host), y(host.size());
    kernellab::Buffer<int> chosen(1);

    apply_launch(nullptr, {1, 0.5, {{0, 0}, {6, 0}}}, shapes::Mode::negate, __float2half(2), make_float2(0, 4), y, 1);
    print(y, 1);
    reverse_launch(nullptr, nullptr, nullptr, 0, 0);
    if (!(reverse_time(nullptr, x, y, 25000, x.size()) > 0)) return 1;
    print(y, 25000);
    warp_sums_launch(nullptr, x, y, 1000);
    print(y, 32);
    which_launch(nullptr, chosen);
    printf("%d\n", chosen.download()[0]);
    try {
        reverse_launch(nullptr, x, y, -1, 0);
    } catch (const kernellab::Error&) {
        return 0;
    }
    return 2;
}
