#pragma once
// NVRTC declares size_t and ptrdiff_t by itself.
#ifndef NULL
#define NULL 0
#endif
#ifndef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#endif
