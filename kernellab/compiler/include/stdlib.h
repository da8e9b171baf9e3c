#pragma once
// NVRTC declares malloc, free and abs by itself.
#include <stddef.h>
