"""Text to a Build: PTX, cubin, signatures, resources and warnings. Needs no GPU and no CUDA toolkit."""
