"""Names a known fault, when it reproduces the damaged output at every sample."""
