"""Triton's digest of its own files is computed once, and again whenever one of them may have changed."""

import os
import time
from importlib.util import find_spec

import pytest

from pytest_gpuequiv.frameworks.triton import own_key
from pytest_gpuequiv.hardware.platforms import CUDA
from pytest_gpuequiv.instruments.registry import instrumented_environment
from pytest_gpuequiv.model.devices import Device
from pytest_gpuequiv.model.targets import Target


@pytest.fixture
def library(tmp_path):
    (tmp_path / "package/_C").mkdir(parents=True)
    (tmp_path / "package/_C/library.so").write_text("one")
    return tmp_path / "package/_C/library.so"


def test_an_edit_is_seen_even_if_it_keeps_the_size_and_the_date(library, tmp_path, monkeypatch):
    monkeypatch.setattr(own_key, "_TICK", 0)
    places, before = (tmp_path / "package", tmp_path / "keys"), library.stat()
    time.sleep(0.05)
    assert own_key.kept(library.read_text, *places) == "one"
    assert own_key.kept(pytest.fail, *places) == "one"
    library.write_text("two")
    os.utime(library, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert own_key.kept(library.read_text, *places) == "two"


def test_nothing_is_kept_of_files_that_have_just_changed(library, tmp_path, monkeypatch):
    monkeypatch.setattr(own_key, "_TICK", 600)
    assert own_key.kept(library.read_text, tmp_path / "package", tmp_path / "keys") == "one"
    assert not (tmp_path / "keys").exists()


def test_it_needs_no_cache(library, tmp_path, monkeypatch):
    monkeypatch.setattr(own_key, "_TICK", 0)
    assert own_key.kept(library.read_text, tmp_path / "package", library / "keys") == "one"


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_a_target_has_the_key_of_a_plain_run(project):
    pytest.importorskip("triton", "3.5")
    target = Target((Device("sm90", "Mock GPU", platform=CUDA),), "native")
    cache = {"XDG_CACHE_HOME": str(project.temp / "cache")}
    env = dict(instrumented_environment(target, {}, {}, project.temp)) | cache
    program = "from pytest_gpuequiv.probe import inside; inside.install(); import triton\n"
    program += "print(triton.runtime.cache.triton_key())"
    plain, first, second = (project.python("-c", program, env=each).out for each in (cache, env, env))
    (file,) = (project.temp / "cache/gpuequiv/triton-keys").iterdir()
    assert plain.strip() == first.strip() == second.strip() == file.read_text()
