"""Moved."""

from largetensor.engine.run_defaults import RUN

__all__ = ["RUN"]
