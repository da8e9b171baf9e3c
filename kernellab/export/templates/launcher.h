{{ heading | comment }}
// with {{ settings | comment }}.
// Compile {{ name }}.c with cuda.h from CUDA 12 or later, and link with -lcuda -pthread.
#ifndef KERNELLAB_{{ name }}_H
#define KERNELLAB_{{ name }}_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

{% for definition in definitions %}
{{ definition }}

{% endfor %}
// Queues the kernel on a stream of the current context, loading it there first if need be. Pointers are to device
// memory. Arguments that give no valid launch return CUDA_ERROR_INVALID_VALUE, and an empty grid does nothing.
{% for size, meaning in launcher.sizes %}
//   {{ size }} is {{ meaning | comment }}, in elements.
{% endfor %}
{% include "signature.h" %};

// Loads it into the current context now, rather than at its first launch.
CUresult {{ name }}_load(void);

// Frees it in the current context, where none of its launches may be running.
CUresult {{ name }}_unload(void);

{% if launcher.variables %}
// Finds a variable in the current context: {{ launcher.variables | map(attribute="name") | join(", ") | comment }}.
CUresult {{ name }}_global(const char* name, CUdeviceptr* address, size_t* bytes);

{% endif %}
#ifdef __cplusplus
}
#endif
#endif
