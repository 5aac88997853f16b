"""The target that this process runs, if it is a worker."""

from .model.targets import Target

_current: Target | None = None


def current_target() -> Target:
    """The target that this process runs. Call it inside the function given to `gpuequiv.run`.

    Raises:
        RuntimeError: anywhere else, such as in the test itself.

    Example:
        >>> def body():
        ...     if current_target().arch == "sm80":
        ...         pytest.skip("needs float8")
    """
    if _current is None:
        raise RuntimeError("current_target() only works inside a function that gpuequiv.run() is running")
    return _current


def set_current_target(target: Target) -> None:
    global _current
    _current = target
