"""Moved."""

from largetensor.api.check import check

__all__ = ["check"]
