"""Messages over a Unix socket. Array data goes from its own memory straight into the receiver's."""

import pickle
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_SIZE = struct.Struct("Q")
_TIME = struct.Struct("ll")  # a `struct timeval`
_READ_AHEAD = 1 << 16  # bytes. Most messages then take one system call.


@dataclass(frozen=True)
class Packed:
    """A pickle, and the buffers that it refers to."""

    data: bytes = b""
    buffers: list[Any] = field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self.data) + sum(map(len, self.buffers))


class Channel:
    """One end of a connection. While it waits, it calls `on_wait` every `interval` seconds, unless that is 0."""

    def __init__(
        self, connection: socket.socket, on_wait: Callable[[], None] = lambda: None, interval: float = 0
    ) -> None:
        # The kernel keeps the time, since Python's own timeout would poll before each read and write.
        connection.setblocking(True)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            connection.setsockopt(socket.SOL_SOCKET, option, _TIME.pack(*divmod(int(interval * 1e6), 10**6)))
        self._socket, self._reader = connection, connection.makefile("rb", _READ_AHEAD)
        self._on_wait = on_wait

    def send(self, header: Any, body: Packed | None = None) -> None:
        """`header` must be safe to unpickle. `body` holds the user's objects, and is opened later."""
        body = body or Packed()
        data = pickle.dumps((header, body.data, [buffer.nbytes for buffer in body.buffers]))
        for part in (_SIZE.pack(len(data)) + data, *body.buffers):
            self._move(self._socket.send, memoryview(part))

    def receive(self) -> tuple[Any, Packed]:
        """Raises EOFError if the other end has gone."""
        (size,) = _SIZE.unpack(self._read(_SIZE.size))
        header, data, sizes = pickle.loads(self._read(size))
        return header, Packed(data, [self._read(size) for size in sizes])

    def _read(self, size: int) -> Any:
        buffer = np.empty(size, np.uint8)
        self._move(self._reader.readinto, buffer.data)
        return buffer

    def _move(self, transfer: Callable[[memoryview], int | None], view: memoryview) -> None:
        while view:
            try:
                count = transfer(view)
            except BlockingIOError:
                count = None
            except ConnectionError:
                count = 0
            if count is None:
                self._on_wait()
                continue
            if not count:
                raise EOFError
            view = view[count:]

    def close(self) -> None:
        self._reader.close()
        self._socket.close()
