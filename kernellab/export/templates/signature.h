CUresult {{ name }}(CUstream {{ launcher.stream }}
{%- for parameter in launcher.parameters %}, {{ types[loop.index0] }} {{ parameter }}{% endfor %}
{%- for size, _ in launcher.sizes %}, size_t {{ size }}{% endfor %})