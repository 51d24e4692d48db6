"""Keeps from xdist what it cannot send, such as a lone surrogate: that would end the whole run."""

import warnings
from collections.abc import Generator
from typing import Any

import pytest


def _serializable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_serializable(key): _serializable(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_serializable, value))
    if isinstance(value, tuple):
        return tuple(map(_serializable, value))
    if value is None or type(value) in (bool, int, float, bytes):
        return value
    return str(value).encode(errors="backslashreplace").decode()


class SafeSerializing:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_report_to_serializable(self) -> Generator[None, Any, Any]:
        return _serializable((yield))

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        if (text := _serializable(warning_message.message)) != str(warning_message.message):
            warning_message.message = text
