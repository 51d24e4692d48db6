"""Released Triton libraries in the interpreter. Run `python -m benchmarks.triton_libraries`."""
