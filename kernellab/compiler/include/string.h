#pragma once
// NVRTC declares memcpy and memset by itself.
#include <stddef.h>
