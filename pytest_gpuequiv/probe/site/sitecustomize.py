"""Python runs this as it starts, in a command whose PYTHONPATH leads here. It may be any version of Python."""

import atexit
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _instrument() -> None:
    # The package is loaded by its path: its neighbours may be built for another interpreter.
    start = os.path.join(_HERE, "..", "..", "__init__.py")
    spec = importlib.util.spec_from_file_location("pytest_gpuequiv", os.path.normpath(start))
    assert spec and spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    inside = importlib.import_module("pytest_gpuequiv.probe.inside")
    inside.install()
    # Python keeps the exception that ended the program there.
    atexit.register(lambda: inside.report_failure(getattr(sys, "last_value", None)))


def _run_the_users_own() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    ours = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    else:
        sys.modules["sitecustomize"] = ours


if sys.version_info >= (3, 11):  # noqa: UP036
    _instrument()
_run_the_users_own()
