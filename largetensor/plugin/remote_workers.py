"""The controller's hooks for workers on other machines."""

from collections.abc import Generator
from typing import Any

import pytest


class RemoteWorkers:
    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, config: Any) -> None:
        """xdist would copy pytest into each worker's checkout, over the one installed there."""
        manager = config.pluginmanager.getplugin("dsession").nodemanager
        if not (config.option.rsyncdir or config.getini("rsyncdirs")):
            manager.roots = []

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Generator[None, None, None]:
        import execnet

        try:
            return (yield)
        except (OSError, EOFError, ValueError, AttributeError, execnet.HostNotFound) as error:
            specs = ", ".join(session.config.option.tx)
            raise pytest.UsageError(f"cannot start the workers {specs}: {error!r}") from error
