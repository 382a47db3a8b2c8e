"""Run LLVM IR on the CPU, in a child process that can crash or spin without harm to ours.

The two processes share one block of memory. Every function that is called takes that block's address, and nothing else.
"""

import atexit
import contextlib
import ctypes
import json
import mmap
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Generator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Final

import numpy as np
from numpy.typing import NDArray

_CLOSE_ON_EXEC: Final = 1  # MFD_CLOEXEC


class MachineError(Exception):
    """LLVM refused the module, or the child died."""


def _memory_file() -> IO[bytes]:
    """On Linux, one that no disk backs: writing to the map of a file on a full disk would kill this process."""
    if sys.platform != "linux":
        return tempfile.TemporaryFile()
    # conda's and uv's Pythons are built for an older C library, so their `os` lacks this call.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"qdlab", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return os.fdopen(descriptor, "r+b")


class Machine:
    def __init__(self) -> None:
        self._file = _memory_file()
        ours, theirs = socket.socketpair()
        self._channel = Connection(ours.detach())
        self._libraries: set[str] = set()
        path = json.dumps([folder for folder in sys.path if folder not in ("", os.getcwd())])
        descriptors = [theirs.fileno(), self._file.fileno()]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("jit.py")), path, *map(str, descriptors)],
                pass_fds=descriptors,
                stdin=subprocess.PIPE,  # the child ends when this closes, even in an endless loop
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def reserve(self, size: int) -> NDArray[np.uint8]:
        """Replace the shared memory by `size` zero bytes. Pages cost nothing until they are touched."""
        self._file.truncate(0)
        self._file.truncate(size)
        self._ask("map", size, timeout=60)
        return np.frombuffer(mmap.mmap(self._file.fileno(), size), np.uint8)

    def library(self, module: str) -> None:
        """Make a module's functions callable from every later one. It is optimised, and compiled only once."""
        if module not in self._libraries:
            self._ask("library", module, timeout=60)
            self._libraries.add(module)

    def load(self, module: str, timeout: float) -> None:
        """Compile a module as it stands, unoptimised. Later modules can call its functions."""
        self._ask("load", module, timeout=timeout)

    def call(self, function: str, timeout: float) -> None:
        self._ask("call", function, timeout=timeout)

    def attend(self, function: str, timeout: float, meanwhile: Callable[[], None]) -> None:
        """Like `call`, for code that asks things of us through the shared memory. `meanwhile` looks there."""
        deadline = time.monotonic() + timeout
        try:
            self._channel.send(("call", function))
            while not self._channel.poll(0.001):
                meanwhile()
                if time.monotonic() > deadline:
                    raise TimeoutError
            self._channel.recv()
        except BaseException as error:
            self.close()
            if isinstance(error, EOFError | ConnectionError):
                raise MachineError("the process that executes the IR died") from None
            raise

    def forget(self) -> None:
        """Free the loaded modules and the shared memory."""
        self._ask("forget", None, timeout=60)
        self._file.truncate(0)

    def _ask(self, verb: str, subject: object, timeout: float) -> None:
        """Raises TimeoutError, after which the machine is dead."""
        try:
            self._channel.send((verb, subject))
            if not self._channel.poll(max(timeout, 0)):
                raise TimeoutError
            refusal = self._channel.recv()
        except BaseException as error:
            self.close()
            if isinstance(error, EOFError | OSError) and not isinstance(error, TimeoutError):
                raise MachineError("the process that executes the IR died") from None
            raise
        if refusal:
            raise MachineError(refusal)

    def close(self) -> None:
        with self._process:
            self._process.kill()
        self._channel.close()
        self._file.close()


_idle: list[Machine] = []
_lock = threading.Lock()


def warm() -> None:
    """Have a machine starting up, without waiting for it."""
    with _lock:
        if not _idle:
            _idle.append(Machine())


@contextlib.contextmanager
def borrow() -> Generator[Machine]:
    with _lock:
        machine = _idle.pop() if _idle else Machine()
    if not machine.alive:
        machine.close()
        machine = Machine()
    try:
        yield machine
    finally:
        with contextlib.suppress(MachineError, TimeoutError):
            if machine.alive:
                machine.forget()
                _idle.append(machine)


@atexit.register
def close_all() -> None:
    while _idle:
        _idle.pop().close()
