"""Tensors as closed forms, and the words for results. NumPy only, and no I/O."""
