"""Kernels that kernellab writes: the ring, and map-reduce."""
