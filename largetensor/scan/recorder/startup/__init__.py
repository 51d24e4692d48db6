"""On the PYTHONPATH of a recorded command, for its `sitecustomize`."""
