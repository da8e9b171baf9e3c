"""The CUDA device. Importing anything in here needs a driver and CuPy."""
