"""The worker's side: runs functions for one target until its parent goes."""

import ctypes
import enum
import faulthandler
import os
import pkgutil
import re
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from ...compare.result import Comparison, EquivalenceError
from ...formats.tree import leaves
from ...hardware import driver
from ...model.targets import Target, Variation
from .. import frameworks, instrument
from ..current import set_current_target
from ..frameworks.base import IDLE_BYTES
from ..instrument import compilers, process
from . import forks, patches
from .modules import ImportLog, Source
from .pickling import pack, unpack
from .state import GlobalState, States
from .wire import Channel, Packed

DUMP_STACK = signal.SIGUSR2
_LONGEST_HEADLINE, _LONGEST_TRACEBACK = 500, 20_000  # characters that a report keeps
_OUT_OF_MEMORY = re.compile(r"MemoryError|out of memory|OUT_OF_MEMORY|RESOURCE_EXHAUSTED|ALLOC_FAILED", re.I)


@dataclass(frozen=True)
class Request:
    """What comes with a function and its arguments: where to run it, and the state of the test."""

    target: Target
    seed: int
    cwd: str
    path: list[str]
    setup: str  # "module:function", for a new worker
    states: States
    patches: bytes  # pickled, since they name the user's modules
    variation: Variation
    may_fork: bool = False  # the worker serves this call alone, and leaves it to the function to start CUDA


@dataclass
class Reply:
    """What comes back with the output."""

    error: str = ""  # one line
    traceback: str = ""
    skipped: bool = False
    broken: bool = False  # this process must not be used again
    has_context: bool | None = None
    drew_gpu_random: bool = False
    seconds: float = 0.0
    libraries: dict[str, str] = field(default_factory=dict)
    imported: dict[str, Source] = field(default_factory=dict)  # the user's modules, since the last reply


class Step(enum.Enum):
    """What a worker says before its reply, so that its parent holds the GPU's lock only while that is needed."""

    LOADED = enum.auto()  # the function is ready to run: the worker waits for the lock
    COMPILING = enum.auto()
    COMPILED = enum.auto()  # it waits for the lock again
    FORKING = enum.auto()  # with CUDA started: the parent may end the worker, and call again with `may_fork`


def _wait_for_gpu(channel: Channel, step: Step) -> None:
    channel.send(step)
    channel.receive()


@contextmanager
def _off_gpu(channel: Channel) -> Iterator[None]:
    channel.send(Step.COMPILING)
    try:
        yield
    finally:
        _wait_for_gpu(channel, Step.COMPILED)


def serve(channel: Channel) -> None:
    """Answers requests until the parent goes. The first only starts the worker."""
    request, _ = channel.receive()
    imports, state = ImportLog(), GlobalState(on_gpu=request.target.device.platform is not None)
    reply = _start(request)
    state.keep_current()
    compilers.install()
    forks.install()
    channel.send(reply)
    if reply.error:
        return
    while True:
        request, body = channel.receive()
        reply, result = _call(request, body, channel, state)
        del body
        reply = _after_call(request, reply)
        reply.imported = imports.new_sources()
        channel.send(reply, result)
        del result


def _enter(request: Request) -> None:
    set_current_target(request.target)
    process.start_call(request.variation.config, request.variation.only_kernel)
    os.chdir(request.cwd)
    # The user's code may have added entries of its own.
    sys.path[:] = dict.fromkeys([*request.path, *sys.path])


def _start(request: Request) -> Reply:
    try:
        _enter(request)
        if request.target.device.is_cuda:
            process.probe()  # see `step_aside` in probe.c
            instrument.install()
        if request.setup:
            pkgutil.resolve_name(request.setup)()
        if request.target.device.is_cuda and not request.may_fork:
            _confirm_devices(request.target)
    except BaseException as error:
        return _failure(error, "the worker could not start: ")
    return Reply()


def _confirm_devices(target: Target) -> None:
    wanted = [f"{device.arch} {device.uuid}" for device in target.devices]
    seen = [f"sm{driver.capability(i)} {driver.device_uuid(i)}" for i in range(driver.device_count())]
    if seen != wanted:
        raise RuntimeError(f"it was pinned to {', '.join(wanted)}, but CUDA gave it {', '.join(seen)}")


def _call(request: Request, body: Packed, channel: Channel, state: GlobalState) -> tuple[Reply, Packed]:
    stage = "the function or its arguments could not be loaded in the worker: "
    try:
        with ExitStack() as stack:
            try:
                _enter(request)
                state.set(request.seed, request.states)
                function, args, kwargs = unpack(body)
                stack.enter_context(patches.applied(unpack(Packed(request.patches))))
                state.set(request.seed, request.states)  # loading may have imported code that changed it
                stack.enter_context(state.around_call())
            finally:
                _wait_for_gpu(channel, Step.LOADED)
            stack.enter_context(compilers.each_inside(lambda: _off_gpu(channel)))
            if request.target.device.is_cuda and not request.may_fork:
                stack.enter_context(forks.announced_to(lambda: _wait_for_gpu(channel, Step.FORKING)))
            stage, start = "", time.perf_counter()
            output = _output_of(function, args, kwargs)
        if request.may_fork and request.target.device.is_cuda and driver.is_started():
            _confirm_devices(request.target)
        stage = "the GPU faulted: "
        synchronize(request.target)
        stage, seconds = "the result could not be sent back: ", time.perf_counter() - start
        return Reply(seconds=seconds), _packed(output)
    except BaseException as error:
        return _failure(error, stage), Packed()


def _output_of(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except (
        EquivalenceError
    ) as error:  # one of our checks failed in the worker: that is a verdict, not an error
        return error.comparison


def _packed(output: Any) -> Packed:
    """A failed `Comparison` inside an object that no check can look into is sent in that object's place."""
    visible = {id(part) for _, leaf in leaves(output, Comparison) for part in _with_parts(leaf)}
    copied: list[Any] = []
    packed = pack(output, is_argument=False, copied=copied)
    for item in copied:
        if isinstance(item, Comparison) and not item.passed and id(item) not in visible:
            return pack(item, is_argument=False)
    return packed


def _with_parts(value: Any) -> list[Comparison]:
    if not isinstance(value, Comparison):
        return []
    return [value, *(found for part in value.parts for found in _with_parts(part))]


def _after_call(request: Request, reply: Reply) -> Reply:
    """Leave the GPU idle and free, and note what the call did there."""
    target, adapters = request.target, frameworks.loaded()
    try:
        reply.has_context = synchronize(target)
        if request.may_fork and forks.happened and not reply.has_context:
            reply.has_context = None  # a child may have had one
        reply.drew_gpu_random = any(adapter.drew_gpu_random() for adapter in adapters)
        if reply.has_context is not False and target.device.platform:
            for adapter in adapters:
                adapter.release_memory(IDLE_BYTES)
    except Exception as error:
        if not reply.error or reply.skipped:
            reply = _failure(error, "the GPU faulted: ")
        reply.broken = True
    for adapter in adapters:
        reply.libraries |= adapter.versions()
    _flush()
    return reply


def synchronize(target: Target) -> bool | None:
    """Wait for the target's GPUs, and say whether any is open."""
    if not target.device.is_cuda:
        for adapter in frameworks.loaded():
            adapter.synchronize()
        return None
    if not driver.is_started():
        return False
    opened = [device for device in range(len(target.devices)) if driver.has_context(device)]
    for device in opened:
        with driver.primary_context(device):
            driver.synchronize()
    current = ctypes.c_void_p()
    driver.call("cuCtxGetCurrent", ctypes.byref(current))
    if current and not opened:  # a context of the program's own making
        driver.synchronize()
    return bool(opened or current)


def _failure(error: BaseException, stage: str) -> Reply:
    pytest = sys.modules.get("pytest")
    if pytest and isinstance(error, pytest.skip.Exception):
        return Reply(error=f"skipped: {error}", skipped=True)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    headline = (
        f"{type(error).__name__}: {error}".strip().removesuffix(":").splitlines()[0][:_LONGEST_HEADLINE]
    )
    text = "".join(traceback.format_exception(type(error), error, frames))
    return Reply(stage + headline, text[-_LONGEST_TRACEBACK:], broken=bool(_OUT_OF_MEMORY.search(headline)))


def _flush() -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    _LIBC.fflush(None)  # printf in C, and from kernels


_LIBC = ctypes.CDLL(None)


def main() -> None:
    faulthandler.enable()
    faulthandler.register(DUMP_STACK)
    connection = socket.socket(fileno=int(sys.argv.pop()))
    connection.set_inheritable(False)
    with suppress(EOFError):
        serve(Channel(connection))
