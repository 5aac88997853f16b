"""Pickles the user's functions, arguments and results.

A test module cannot be imported by name under every pytest import mode, and its globals may have changed since
it was. So its functions travel by value, with the globals they use. Its classes, and those of its objects that
cannot travel (a Triton kernel, a compiled function, a loaded library), are found again by running its file in
the worker. An extension that was built on the spot is loaded there from its file.
"""

import functools
import gc
import importlib.util
import io
import marshal
import os
import pickle
import sys
import types
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

import cloudpickle

from ...frameworks import adapters
from ..worker.wire import Packed

_test_modules: set[str] = set()


def mark_test_module(module: types.ModuleType) -> None:
    _test_modules.add(module.__name__)


def _needs_its_file(module: types.ModuleType | None) -> bool:
    """Whether a worker could not import this module by its name."""
    if module is None or not vars(module).get("__file__"):
        return False
    name, file = module.__name__, str(module.__file__)
    if name in _test_modules or os.path.basename(file) == "conftest.py":
        return True
    # Under --import-mode=importlib, helpers beside the tests can be as unimportable as they are.
    return not _importable(name, file, tuple(sys.path))


@functools.lru_cache(maxsize=4096)
def _importable(name: str, file: str, path: tuple[str, ...]) -> bool:
    top = name.partition(".")[0]
    if top == "__main__" or top in sys.stdlib_module_names or not file.endswith((".py", *EXTENSION_SUFFIXES)):
        return True
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return any(finder.find_spec(top, None) for finder in finders)


def _run_module(name: str, file: str) -> types.ModuleType:
    """The module in a file, which is run unless this process has run it."""
    module = sys.modules.get(name)
    if module is None or vars(module).get("__file__") != file:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    mark_test_module(module)
    return module


def _load_extension(name: str, file: str, linked: list[types.ModuleType]) -> types.ModuleType:
    """`linked` are frameworks whose libraries it needs. Unpickling them has loaded those."""
    return _run_module(name, file)


def _attribute(module: types.ModuleType, qualname: str) -> Any:
    return functools.reduce(getattr, qualname.split("."), module)


def _module_of(value: Any) -> types.ModuleType | None:
    """The module that defined a class or a function."""
    name = getattr(value, "__module__", None)
    if not isinstance(name, str):
        return None
    if name not in sys.modules and isinstance(value, type | types.BuiltinFunctionType):
        # `load_inline` hands out its extension, and lists it nowhere.
        for item in gc.get_objects():
            if type(item) is types.ModuleType and vars(item).get(value.__name__) is value:
                return item
    return sys.modules.get(name)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, buffers: list[pickle.PickleBuffer], is_argument: bool) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffers.append)
        self._is_argument = is_argument
        self._frameworks = adapters.loaded()
        self._globals: dict[int, tuple[types.ModuleType, str]] = {}  # of the modules met so far, by id
        self._met: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return self._reduce_module(value)
        if isinstance(value, types.CodeType):
            # cloudpickle may drop the file's name, which tracebacks and Triton need. Both ends are one Python.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, types.FunctionType) and not self._stays(value):
            return self._reduce_function(value)
        for framework in self._frameworks:
            recipe = framework.reduce(value, is_argument=self._is_argument)
            if recipe:
                return recipe
        home = self._home(value)
        if home:
            return _attribute, home
        return super().reducer_override(value)

    def _reduce_module(self, module: types.ModuleType) -> Any:
        if type(module) is not types.ModuleType and sys.modules.get(module.__name__) is module:
            return importlib.import_module, (module.__name__,)  # such as torch.ops, which cloudpickle refuses
        if not _needs_its_file(module):
            return super().reducer_override(module)
        if str(module.__file__).endswith(".py"):
            return _run_module, (module.__name__, module.__file__)
        linked = [sys.modules[name] for name in ("torch",) if name in sys.modules]
        return _load_extension, (module.__name__, module.__file__, linked)

    def _reduce_function(self, function: types.FunctionType) -> Any:
        module = _module_of(function)
        if module is None or not _needs_its_file(module):
            return super().reducer_override(function)
        self._meet(module)
        if module.__name__ in cloudpickle.list_registry_pickle_by_value():
            return super().reducer_override(function)
        cloudpickle.register_pickle_by_value(module)
        try:
            return super().reducer_override(function)
        finally:
            cloudpickle.unregister_pickle_by_value(module)

    def _meet(self, module: types.ModuleType) -> None:
        if module.__name__ not in self._met:
            self._met.add(module.__name__)
            self._globals |= {id(value): (module, name) for name, value in vars(module).items()}

    def _home(self, value: Any) -> tuple[types.ModuleType, str] | None:
        """The module and the name by which the worker can find an object that should not travel by value."""
        module = _module_of(value) if callable(value) else None
        if module and "__file__" in vars(module) and (self._stays(value) or _needs_its_file(module)):
            for name in (getattr(value, "__qualname__", None), getattr(value, "__name__", None)):
                if isinstance(name, str) and _holds(module, name, value):
                    return module, name
            self._meet(module)
        if self._stays(value):  # `fast = torch.compile(slow)` is in the test's module, under another name
            for name in _test_modules & sys.modules.keys():
                self._meet(sys.modules[name])
        if isinstance(value, type):
            return self._alias_of(value, module)
        if id(value) not in self._globals or self._can_travel(value):
            return None
        return self._globals[id(value)]

    def _alias_of(self, kind: type, module: types.ModuleType | None) -> tuple[types.ModuleType, str] | None:
        """Find a class that cannot be copied, and that is not where its own name says.

        A pybind11 class is often exported under another name, or from another module.
        """
        if (module and _holds(module, kind.__qualname__, kind)) or self._can_travel(kind):
            return None
        modules = [item for item in (module, *sys.modules.values()) if isinstance(item, types.ModuleType)]
        # A test module would have to be run in the worker, so it is the last choice.
        for holder in sorted(modules, key=lambda item: vars(item).get("__name__") in _test_modules):
            for name, value in list(vars(holder).items()):
                if value is kind:
                    return holder, name
        return None

    def _stays(self, value: Any) -> bool:
        if type(value).__module__ == "ctypes":
            return True
        return any(framework.stays_in_process(value) for framework in self._frameworks)

    def _can_travel(self, value: Any) -> bool:
        if self._stays(value):
            return False
        try:
            cloudpickle.dumps(value, protocol=5, buffer_callback=lambda buffer: None)
        except Exception:
            return False
        return True


def _holds(module: types.ModuleType, qualname: str, value: Any) -> bool:
    try:
        return _attribute(module, qualname) is value
    except AttributeError:
        return False


def pack(value: Any, *, is_argument: bool, copied: list[Any] | None = None) -> Packed:
    """Pickle a value. Every object that went into it is added to `copied`."""
    file = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    pickler = _Pickler(file, buffers, is_argument)
    pickler.dump(value)
    if copied is not None:
        copied += [item for _, item in pickler.memo.copy().values()]
    return Packed(file.getvalue(), [buffer.raw() for buffer in buffers])


def unpack(packed: Packed) -> Any:
    return pickle.loads(packed.data, buffers=packed.buffers)
