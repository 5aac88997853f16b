"""Turns a platform's build settings into the commands that build one sample for one arch."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ..cache import cache_key
from ..execution.command.builder import Recipe
from ..execution.environment import changed, fill, fill_changes, placeholders
from ..hardware.archs import Arch, cuda_arch
from ..hardware.platforms import compiler_of
from ..model.devices import Device, Platform
from ..model.targets import Target
from .discovery import Sample
from .options import SampleOptions

_FORCE_ARCH = Path(__file__).with_name("force_arch.cmake")
_HOST = Platform("host", cmake=("cmake",), make=("make",))
# An outer make's flags (-n, -t, its job server) are not meant for these builds.
_OUTER_MAKE = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "GNUMAKEFLAGS")
# A kept build is stale once a variable of the first kind changes, unless it is also of the second.
_READ_BY_TOOLS = re.compile(r"CC|CXX|.*(PATH|FLAGS|_HOME|_ROOT|_DIR)|(CMAKE|CUDA|NVCC|CUCC|HIP)\w*")
_NOT_FOR_BUILDS = re.compile(r"_|PWD|OLDPWD|SHLVL|XDG_\w+|\w*VISIBLE_DEVICES")


class Toolchain:
    """The compiler and build commands of one platform, set to one arch. No platform means the host.

    A pass over a tree makes one for each arch before it builds anything, so a missing compiler is reported
    once. A CUDA build holds a cubin and PTX, so it serves every mode.
    """

    def __init__(self, platform: Platform | None, arch: str) -> None:
        self.platform, self.arch = platform or _HOST, arch
        name = self.platform.name
        if not self.platform.configured:
            raise ValueError(
                f"the platform {name} is not configured for builds: "
                f"give it a cmake or make command under [platforms.{name}] in gpuequiv.toml"
            )
        device = Device(arch, "", platform=platform)
        self.cuda_arch: Arch | None = cuda_arch(arch) if device.is_cuda else None
        self.compiler = compiler_of(self.platform)
        self._values = placeholders(Target((device,), "default"))
        if self.compiler:
            self._values |= {"compiler": self.compiler, "toolkit": str(Path(self.compiler).parent.parent)}
        elif re.search(r"\$\{(compiler|toolkit)\}", repr(self.platform)):
            tried = ", ".join(self.platform.compilers) or "nothing"
            raise ValueError(
                f"no compiler for {name} was found (tried {tried}): "
                f"install it, or name it in platforms.{name}.compilers"
            )

    def system_for(self, sample: Sample) -> str | None:
        return next((system for system in sample.systems if getattr(self.platform, system)), None)

    def recipe(self, system: str, options: SampleOptions, source: Path, out: Path, name: str) -> Recipe:
        """The last step takes `-j`. Raises ValueError if the build tool is not installed."""
        values = self._values | {"build": str(out)}
        env = changed(os.environ, dict.fromkeys(_OUTER_MAKE) | fill_changes(self.platform.build_env, values))
        folders = [fill(folder, values) for folder in self.platform.build_path]
        env["PATH"] = os.pathsep.join([*folders, env.get("PATH", os.defpath)])
        program, *given = (fill(text, values) for text in getattr(self.platform, system))
        found = shutil.which(program, path=env["PATH"])
        if found is None:
            setting = f"platforms.{self.platform.name}.{system}"
            raise ValueError(f"{program} was not found: install it, or name it in {setting}")
        tool = os.path.abspath(found)
        extra = [fill(text, values) for text in getattr(options, f"{system}_args")]
        if system == "make":  # -B, since objects that came with the tree may be for another arch
            steps = [[tool, *given, *extra, "-B"]]
        else:
            arch = fill(self.platform.cmake_arch, values)
            if arch:
                given += [f"-DGPUEQUIV_ARCH={arch}", f"-DCMAKE_PROJECT_INCLUDE_BEFORE={_FORCE_ARCH}"]
            steps = [[tool, *given, *extra, "-S", str(source), "-B", str(out)], [tool, "--build", str(out)]]
        return Recipe(steps, env, source, out, options.build_timeout, f"the build of {name} for {self.arch}")

    def fingerprint(self, recipe: Recipe, script_words: Collection[str]) -> str:
        """A digest of the commands, of the tools, and of the variables that they or the scripts read."""
        variables = {
            name: value
            for name, value in sorted(recipe.env.items())
            if (name in script_words or name in self.platform.build_env or _READ_BY_TOOLS.fullmatch(name))
            and not _NOT_FOR_BUILDS.fullmatch(name)
        }
        hosts = (recipe.env.get("CC", "cc"), recipe.env.get("CXX", "c++"), "gcc", "g++")
        found = [shutil.which(name, path=recipe.env["PATH"]) for name in hosts]
        tools = [_file_identity(path) for path in (*found, recipe.steps[0][0], self.compiler) if path]
        return cache_key(recipe.steps, variables, tools, self._version, _FORCE_ARCH.read_text())

    @cached_property
    def _version(self) -> bytes:
        """A compiler is often a wrapper script, which stays the same when the toolkit changes."""
        if self.compiler:
            with suppress(OSError, subprocess.SubprocessError):
                argv = [self.compiler, "--version"]
                return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=60).stdout
        return b""


def _file_identity(path: str) -> tuple[str, int, int]:
    status = os.stat(path)
    return os.path.realpath(path), status.st_size, status.st_mtime_ns
