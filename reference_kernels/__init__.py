"""Worked examples: CUDA kernels, their NumPy twins, and the tests that compare them."""
