"""Moved."""

from largetensor.engine.targets.cuda.devices import census, descriptions

__all__ = ["census", "descriptions"]
