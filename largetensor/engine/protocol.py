"""Moved."""

from largetensor.engine.worker.protocol import Failure

__all__ = ["Failure"]
