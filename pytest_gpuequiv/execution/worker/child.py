"""The worker's side: sets the process up for its target, and answers requests until the parent goes.

What a request runs is up to the *runner* that `Start` names: function/runner.py, or pytest_hooks/target.py.
"""

import ctypes
import faulthandler
import os
import pkgutil
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ...current import set_current_target
from ...frameworks import adapters
from ...frameworks.base import IDLE_BYTES
from ...hardware import driver
from ...model.states import OUT_OF_MEMORY, Outcome
from ...model.targets import Target
from ...probe import inside
from ...redaction import learn_secrets, redact
from . import exiting, forks
from .messages import DUMP_STACK, Reply, Request, Start, Step
from .wire import Channel, Packed

LONGEST_TRACEBACK = 20_000  # characters that a report keeps
_LONGEST_HEADLINE = 500
_LIBC = ctypes.CDLL(None)

# Makes one run, from a request and the pickle that came with it. Gives the reply, and the pickled output.
RunTask = Callable[[Request, Packed], tuple[Reply, Packed]]


class Server:
    """A worker's connection to its parent. The runner calls `set_up`, and then `serve`."""

    def __init__(self, channel: Channel, start: Start) -> None:
        self.start = start
        self._channel = channel
        self._started_at = 0.0

    def final_settings(self) -> Any:
        """Wait for those of a worker that was started early. If the parent has no use for it, it ends here."""
        try:
            return self._channel.receive()[0]
        except EOFError:
            os._exit(0)

    def set_up(self) -> None:
        """Run the user's `worker_setup`, and confirm that CUDA gives this process the target's cards."""
        if self.start.setup:
            pkgutil.resolve_name(self.start.setup)()
        if self.start.starts_cuda:
            confirm_devices(self.start.target)

    def serve(self, run_task: RunTask, ready: Reply, idle_bytes: int = IDLE_BYTES) -> None:
        """Send `ready`, and unless it is a failure answer requests until the parent goes.

        Between runs, the frameworks may keep `idle_bytes` of cached GPU memory.
        """
        with suppress(EOFError):
            self._channel.send(ready)
            while not ready.failed:
                request, body = self._channel.receive()
                self._started_at = time.perf_counter()
                set_current_target(request.target)
                reply, result = run_task(request, body)
                del body
                self._finish(request.target, reply, idle_bytes)
                self._channel.send(reply, result)
                del result

    def tell(self, step: Step) -> None:
        """Tell the parent of a step. If the next needs the GPU's lock, wait until this worker has it."""
        self._channel.send(step)
        if step not in (Step.PREPARING, Step.COMPILING):
            self._channel.receive()
        if step is Step.LOADED:
            self._started_at = time.perf_counter()

    def _finish(self, target: Target, reply: Reply, idle_bytes: int) -> None:
        """Leave the GPU idle and mostly free, and note what the run did there."""
        try:
            reply.has_context = synchronize(target)
        except Exception as error:
            reply.broken = True
            if reply.outcome in (Outcome.PASSED, Outcome.SKIPPED):
                reply.outcome, reply.reason = Outcome.FAILED, f"the GPU faulted: {headline(error)}"
        while inside.at_end_of_run:
            inside.at_end_of_run.pop()()
        reply.seconds = time.perf_counter() - self._started_at
        if forks.happened and not (reply.has_context or self.start.starts_cuda):
            reply.has_context = None  # a child may have had one
        if reply.failed and OUT_OF_MEMORY.search(reply.reason):
            reply.broken = True
        may_hold_memory = target.device.platform is not None and reply.has_context is not False
        for adapter in adapters.loaded():
            reply.libraries |= adapter.versions()
            # The run is over, and an error here is not its own. PyTorch, for one, refuses to say how much
            # memory it holds once the user has plugged in an allocator.
            with suppress(Exception):
                reply.drew_gpu_random |= adapter.drew_gpu_random()
                if may_hold_memory and not reply.broken:
                    adapter.release_memory(idle_bytes)
        _flush()


def confirm_devices(target: Target) -> None:
    wanted = [f"{device.arch} {device.uuid}" for device in target.devices]
    seen = [f"sm{driver.capability(i)} {driver.device_uuid(i)}" for i in range(driver.device_count())]
    if seen != wanted:
        raise RuntimeError(f"it was pinned to {', '.join(wanted)}, but CUDA gave it {', '.join(seen)}")


def synchronize(target: Target) -> bool | None:
    """Wait for the target's GPUs, and say whether any is open."""
    if not target.device.is_cuda:
        for adapter in adapters.loaded():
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


def headline(error: BaseException) -> str:
    """An exception's class and the first line of its message."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}".removesuffix(": ")[:_LONGEST_HEADLINE]


def reply_for(error: BaseException, stage: str) -> Reply:
    """The reply of a run that raised. `stage` starts its reason, and the runner's own frames are left out."""
    learn_secrets()  # the function may have set one, which the parent does not know
    pytest = sys.modules.get("pytest")
    if pytest and isinstance(error, pytest.skip.Exception):
        return Reply(Outcome.SKIPPED, redact(str(error)))
    inside.report_failure(error)
    frames = error.__traceback__
    own_files = (__file__, frames and frames.tb_frame.f_code.co_filename)
    while frames and frames.tb_frame.f_code.co_filename in own_files:
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    return Reply(Outcome.FAILED, redact(stage + headline(error)), redact(text)[-LONGEST_TRACEBACK:])


def _flush() -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    _LIBC.fflush(None)  # printf in C, and from kernels


def main() -> Any:
    """The arguments are the session's scratch folder and the socket's descriptor. Returns the exit status."""
    stderr = os.dup(2)  # a copy, since pytest captures the stream
    faulthandler.enable(stderr)
    faulthandler.register(DUMP_STACK, stderr)
    connection = socket.socket(fileno=int(sys.argv.pop()))
    connection.set_inheritable(False)
    exiting.install(Path(sys.argv.pop()))
    with closing(Channel(connection)) as channel:
        start: Start = channel.receive()[0]
        runner = pkgutil.resolve_name(start.runner)
        set_current_target(start.target)
        sys.path[:] = dict.fromkeys([*start.path, *sys.path])
        inside.install()
        forks.install()
        return runner(Server(channel, start))
