"""Python imports this as it starts. Any version must be able to read it."""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _hand_over() -> None:
    """Leaves sys.path as it would be, and runs the sitecustomize that this one hides."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)


def _start_recorder() -> None:
    """The command's Python need not have largetensor installed."""
    import importlib.machinery
    import importlib.util

    parent = os.path.normpath(os.path.join(_HERE, *[os.pardir] * 4))
    spec = importlib.machinery.PathFinder.find_spec("largetensor", [parent])
    assert spec
    assert spec.loader
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    # Or pytest would warn that a plugin's package has been imported already.
    package.__doc__ = (package.__doc__ or "") + " PYTEST_DONT_REWRITE"
    importlib.import_module("largetensor.scan.recorder.start").start()


try:
    if sys.version_info[:2] > (3, 9):  # noqa: UP036
        _start_recorder()
finally:
    _hand_over()
