"""Moved to `targets.cuda`."""
