"""What a backend raises when its library cannot take a call."""

from largetensor.model.errors import UsageError


class Unsupported(UsageError):
    """The backend lacks an operator, a dtype or a layout."""


class UnsupportedAnywhere(Unsupported):
    """No release or machine would have it, so the call itself must change."""


class Refused(UsageError):
    """The library raised an error of its own when it was handed an array."""
