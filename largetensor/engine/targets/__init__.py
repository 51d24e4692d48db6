"""Where a kernel runs: on mocked or physical memory, on a GPU, or in Triton's interpreter."""
