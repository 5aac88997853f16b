from importlib.metadata import version


def test_the_command_prints_its_version(project):
    result = project.gpuequiv("--version")
    assert (result.code, result.out) == (0, f"gpuequiv {version('pytest-gpuequiv')}\n")
