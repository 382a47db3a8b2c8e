"""A warm child process that answers one request at a time, and may crash or spin without harm to ours."""

import atexit
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Generator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Final, Generic, Protocol, TypeVar

_BOOT: Final = (
    "import importlib, json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "importlib.import_module(sys.argv[2]).serve(int(sys.argv[3]))"
)


class Died(Exception):
    """The arguments are how, as in `was killed by SIGSEGV`, and the child's last words."""


class Child:
    def __init__(self, server: str) -> None:
        """`server` is a module whose `serve` takes the descriptor for `channel_to_parent`."""
        self._server = server
        self._start()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        self._channel = Connection(ours.detach())
        self._said = tempfile.TemporaryFile()  # noqa: SIM115
        path = [*(folder for folder in sys.path if folder not in ("", os.getcwd())), str(Path(__file__).parents[2])]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, json.dumps(path), self._server, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,  # when this closes, the whole group ends
                stdout=self._said,
                stderr=self._said,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "LLVM_DISABLE_SYMBOLIZATION": "1"},
                start_new_session=True,
            )

    def revive(self) -> None:
        if self._process.poll() is not None:
            self.close()
            self._start()

    def exchange(self, request: object, deadline: float) -> Any:
        """Raises Died or TimeoutError, after which the next request starts a new process."""
        self.revive()
        try:
            self._channel.send(request)
            if not self._channel.poll(max(deadline - time.monotonic(), 0)):
                raise TimeoutError
            return self._channel.recv()
        except (EOFError, ConnectionError):
            status, said = self._process.wait(), self.take_output()
            self.close()
            how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
            raise Died(how, said) from None
        except BaseException:
            self.close()
            raise

    def take_output(self) -> str:
        """What it has printed since the last time."""
        if self._said.closed:
            return ""
        file = self._said.fileno()
        text = os.pread(file, 1 << 20, 0).decode(errors="replace")
        os.ftruncate(file, 0)
        os.lseek(file, 0, os.SEEK_SET)  # the child shares the position
        return text

    def close(self) -> None:
        if not self._said.closed:
            with self._process, contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._channel.close()
        self._said.close()


class _Closes(Protocol):
    def close(self) -> None: ...


_Member = TypeVar("_Member", bound=_Closes)


class Pool(Generic[_Member]):
    def __init__(self, make: Callable[[], _Member]) -> None:
        self._make, self._idle, self._lock = make, list[_Member](), threading.Lock()
        atexit.register(self.close)

    def warm(self) -> None:
        """Have one starting up, without waiting for it."""
        with self._lock:
            if not self._idle:
                self._idle.append(self._make())

    @contextlib.contextmanager
    def borrow(self) -> Generator[_Member]:
        with self._lock:
            member = self._idle.pop() if self._idle else self._make()
        try:
            yield member
        finally:
            self._idle.append(member)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def channel_to_parent(descriptor: int) -> Connection:
    """In the child. Code that spins may hold Python's lock, so it takes a process to see that our input has closed."""
    if os.fork() == 0:
        os.close(descriptor)
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)
    os.set_inheritable(descriptor, False)
    return Connection(descriptor)
