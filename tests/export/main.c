// Prints the results of the exported kernels. Threads race to load them, in one context after another.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "apply.h"
#include "reverse.h"
#include "warp_sums.h"
#include "which.h"

#define EXPECT(call, status) do { int got = (call); if (got != (int)(status)) { fprintf(stderr, "line %d: %d\n", __LINE__, got); exit(1); } } while (0)
#define OK(call) EXPECT(call, CUDA_SUCCESS)
enum { COUNT = 25000, THREADS = 8 };

static CUcontext context;
static CUdeviceptr x, y;
static float host[COUNT];

static void* launch(void* unused) {
    OK(cuCtxSetCurrent(context));
    OK(reverse(NULL, (const float*)x, (float*)y, COUNT, COUNT));
    return unused;
}

static void print(int count, int wanted) {
    OK(cuMemcpyDtoH(host, y, sizeof host));
    for (int i = 0; wanted && i < count; ++i) printf("%.1f\n", host[i]);
}

static unsigned launches(void) {
    CUdeviceptr address;
    unsigned count;
    OK(reverse_global("launches", &address, NULL));
    OK(cuMemcpyDtoH(&count, address, sizeof count));
    return count;
}

static void run_all(int wanted) {
    for (int i = 0; i < COUNT; ++i) host[i] = i % 101;
    OK(cuMemAlloc(&x, sizeof host));
    OK(cuMemAlloc(&y, sizeof host));
    OK(cuMemcpyHtoD(x, host, sizeof host));

    apply_Span span = {.tag = 1, .scale = 0.5, .ends = {{0, 0}, {6, 0}}};
    OK(apply(NULL, span, 1, (apply_half){0x4000}, (apply_float2){0, 4}, (float*)y, 1));
    print(1, wanted);

    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; ++i) pthread_create(&threads[i], NULL, launch, NULL);
    for (int i = 0; i < THREADS; ++i) pthread_join(threads[i], NULL);
    OK(reverse(NULL, NULL, NULL, 0, 0));
    EXPECT(reverse(NULL, NULL, NULL, 1, 1 << 20), CUDA_ERROR_INVALID_VALUE);
    print(COUNT, wanted);
    EXPECT(launches(), THREADS);
    OK(reverse_unload());
    OK(reverse_unload());
    OK(reverse_load());
    EXPECT(launches(), 0);

    OK(warp_sums(NULL, (const float*)x, (float*)y, 1000));
    print(32, wanted);

    int chosen;
    OK(which(NULL, (int32_t*)y));
    OK(cuMemcpyDtoH(&chosen, y, sizeof chosen));
    if (wanted) printf("%d\n", chosen);
}

int main(void) {
    EXPECT(which_load(), CUDA_ERROR_NOT_INITIALIZED);
    OK(cuInit(0));
    EXPECT(which_load(), CUDA_ERROR_INVALID_CONTEXT);
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    run_all(0);

    // The same handle, for a context that has lost its modules.
    OK(cuDevicePrimaryCtxReset(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    run_all(0);

#if CUDA_VERSION >= 13000
    OK(cuCtxCreate(&context, NULL, 0, 0));
#else
    OK(cuCtxCreate(&context, 0, 0));
#endif
    run_all(1);
    return 0;
}
