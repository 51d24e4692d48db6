"""Moved."""

from largetensor.engine.worker.client import retire_idle_workers

__all__ = ["retire_idle_workers"]
