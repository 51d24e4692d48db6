"""Runs kernels on a GPU."""
