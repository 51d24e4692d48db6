"""Checks of a kernel's backward pass."""
