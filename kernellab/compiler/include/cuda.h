#pragma once
// The driver API is for the host, and NVRTC refuses its header. This is the part that kernels use.
#define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
typedef unsigned long long CUdeviceptr, CUtexObject, CUsurfObject;
typedef struct CUtensorMap_st {
    alignas(64) unsigned long long opaque[16];
} CUtensorMap;
