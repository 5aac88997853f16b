import json
from importlib import metadata
from pathlib import Path

import pytest

from pytest_gpuequiv.cli.main import main


@pytest.fixture
def write(tmp_path):
    def write(data, name="lib.so"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    return write


@pytest.fixture
def inspect(capsys):
    """Run the verb. Gives its exit code and all it printed."""

    def inspect(*arguments):
        code = main(["inspect", *map(str, arguments)])
        return code, "".join(capsys.readouterr())

    return inspect


@pytest.fixture
def listing(inspect):
    """The JSON entry of one file."""
    return lambda *arguments: json.loads(inspect(*arguments, "--json")[1])["files"][0]


@pytest.fixture
def statuses(listing):
    return lambda *arguments: {gpu: row["status"] for gpu, row in listing(*arguments)["archs"].items()}


def _installed(distribution, name):
    try:
        files = metadata.files(distribution)
    except metadata.PackageNotFoundError:
        pytest.skip(f"needs {distribution}")
    return next(Path(file.locate()) for file in files if file.name.startswith(name))


@pytest.fixture(scope="session")
def cuobjdump():
    return _installed("nvidia-cuda-cuobjdump", "cuobjdump")


@pytest.fixture(scope="session")
def nvjpeg():
    return _installed("nvidia-nvjpeg", "libnvjpeg.so")
