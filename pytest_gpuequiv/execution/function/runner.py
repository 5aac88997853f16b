"""Calls the user's functions inside a worker."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from ...compare.result import Comparison, EquivalenceError
from ...formats.tree import leaves
from ...frameworks import compilers
from ...hardware import driver
from ..worker import forks
from ..worker.child import Server, confirm_devices, reply_for, synchronize
from ..worker.messages import Reply, Request, Step
from ..worker.modules import ImportLog
from ..worker.wire import Packed
from . import patches
from .pickling import pack, unpack
from .state import GlobalState, States


@dataclass(frozen=True)
class FunctionTask:
    """The state of the test that a function is to run under. The function itself is in the request's pickle."""

    seed: int
    cwd: str
    states: States
    patches: bytes  # pickled, since they name the user's modules


def serve_functions(server: Server) -> None:
    """The runner that `FunctionJob` names."""
    caller = _FunctionCaller(server)
    server.serve(caller.run, caller.set_up())


class _FunctionCaller:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._imports = ImportLog()
        self._state = GlobalState(on_gpu=server.start.target.device.platform is not None)

    def set_up(self) -> Reply:
        try:
            self._server.set_up()
        except BaseException as error:
            return reply_for(error, "the worker could not start: ")
        self._state.keep_current()
        compilers.install()
        return Reply()

    def run(self, request: Request, body: Packed) -> tuple[Reply, Packed]:
        reply, result = self._call(request, body)
        reply.imported = self._imports.new_sources()
        return reply, result

    def _call(self, request: Request, body: Packed) -> tuple[Reply, Packed]:
        server, target = self._server, request.target
        stage = "the function or its arguments could not be loaded in the worker: "
        try:
            with ExitStack() as stack:
                try:
                    function, args, kwargs = self._load(request, body, stack)
                finally:
                    server.tell(Step.LOADED)
                stack.enter_context(compilers.each_inside(self._off_gpu))
                if server.start.starts_cuda:
                    stack.enter_context(forks.announced_to(lambda: server.tell(Step.FORKING)))
                stage = ""
                output = _output_of(function, args, kwargs)
            if target.device.is_cuda and not server.start.starts_cuda and driver.is_started():
                confirm_devices(target)
            stage = "the GPU faulted: "
            synchronize(target)  # before the output is copied, which would fail with a less helpful error
            stage = "the result could not be sent back: "
            return Reply(), _packed(output)
        except BaseException as error:
            return reply_for(error, stage), Packed()

    def _load(self, request: Request, body: Packed, stack: ExitStack) -> Any:
        """Take on the test's state until `stack` closes. Returns the function and its arguments."""
        task: FunctionTask = request.task
        os.chdir(task.cwd)
        # The user's code may have added entries of its own.
        sys.path[:] = dict.fromkeys([*request.path, *sys.path])
        self._state.set(task.seed, task.states)
        call = unpack(body)
        stack.enter_context(patches.applied(unpack(Packed(task.patches))))
        self._state.set(task.seed, task.states)  # loading may have imported code that changed it
        stack.enter_context(self._state.around_call())
        return call

    @contextmanager
    def _off_gpu(self) -> Iterator[None]:
        self._server.tell(Step.COMPILING)
        try:
            yield
        finally:
            self._server.tell(Step.COMPILED)


def _output_of(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except EquivalenceError as error:
        return error.comparison  # one of our checks failed in the worker: that is a verdict, not an error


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
