"""How readers tell a damaged file from a machine that cannot read it."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


class UnreadableFile(ValueError):
    """A file is damaged, or is not what its name says."""


class PastLimit(ValueError):
    """A file is too large in some way, though it may be sound. That is no verdict on the program that wrote it."""

    path: Path | None = None

    def __str__(self) -> str:
        return f"{self.path}: {self.args[0]}" if self.path else str(self.args[0])


@contextmanager
def reading(path: Path, damage: tuple[type[Exception], ...], what: str = "") -> Iterator[None]:
    """Turn the `damage` that a parser raises into an `UnreadableFile` that names the file.

    What the system refuses, such as one more open file or more memory, says nothing about the file and
    stays an OSError. `what` follows the path in the message.
    """
    try:
        yield
    except MemoryError:
        raise OSError(errno.ENOMEM, "Not enough memory to read it", str(path)) from None
    except PastLimit as error:
        error.path = path
        raise
    except damage as error:
        # Decompressors raise OSError with no number and NetCDF with its own. A damaged offset makes a seek invalid.
        from_system = isinstance(error, OSError) and error.errno in errno.errorcode.keys() - {errno.EINVAL}
        if from_system or isinstance(error, UnreadableFile | CannotOpen):
            raise
        raise UnreadableFile(f"{path}{what}: {error}") from None


class CannotOpen(ValueError):
    """A file may be sound, but its reader's library is not installed, or opening it would run its code."""


def require_extra(module: str, path: Path, kind: str, extra: str) -> None:
    if find_spec(module) is None:
        raise CannotOpen(f"{path} is {kind}, which needs an extra: pip install 'pytest-gpuequiv[{extra}]'")
