"""Runs Triton kernels without a GPU, on a sample of their programs."""
