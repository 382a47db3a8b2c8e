"""A warm child process that calls functions for us, one at a time, and may crash or spin without harm to ours.

A function is named by its module, which the child imports, so that ours need not. What it keeps, it keeps there.
"""

import atexit
import contextlib
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Final, Generic, TypeVar

from qdlab.errors import Elsewhere, Expected

_BOOT: Final = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "


def python_command(statement: str, search_path: Iterable[str]) -> list[str]:
    """Runs it with qdlab at hand, and without the current folder. Further arguments start at `sys.argv[2]`."""
    path = [folder for folder in search_path if folder not in ("", os.getcwd())]
    return [sys.executable, "-P", "-c", _BOOT + statement, json.dumps([*path, str(Path(__file__).parents[2])])]


class Died(Expected):
    """The arguments are how, as in `was killed by SIGSEGV`, and the last words."""


def ending(status: int) -> str:
    """Of a process, in words."""
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"


class Child:
    def __init__(self, prepare: str = "", descriptors: Sequence[int] = ()) -> None:
        """`prepare` names a function that it calls as it starts. It inherits the `descriptors`."""
        self.deadline = 0.0
        """For every call, by `time.monotonic`."""
        self._prepare, self._descriptors = prepare, descriptors
        self._start()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        self._channel = Connection(ours.detach())
        self._said = tempfile.TemporaryFile()  # noqa: SIM115
        command = python_command("import qdlab.run.child as c; c.serve()", sys.path)
        with theirs:
            self._process = subprocess.Popen(
                [*command, str(theirs.fileno()), self._prepare],
                pass_fds=[theirs.fileno(), *self._descriptors],
                stdin=subprocess.PIPE,  # when this closes, the whole group ends
                stdout=self._said,
                stderr=self._said,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "LLVM_DISABLE_SYMBOLIZATION": "1"},
                start_new_session=True,
            )

    def revive(self) -> None:
        if self._process.poll() is not None:
            self.stop()
            self._start()

    def call(self, function: str, *arguments: object) -> Any:
        """Raises what the function did, Died or TimeoutError. After the last two, the next call starts anew."""
        if time.monotonic() >= self.deadline:
            raise TimeoutError
        self.revive()
        try:
            self._channel.send((function, arguments))
            if not self._channel.poll(max(self.deadline - time.monotonic(), 0)):
                raise TimeoutError
            answer = self._channel.recv()
        except (EOFError, ConnectionError):
            status, said = self._process.wait(), self.take_output()
            self.stop()
            how = ending(status)
            raise Died(how, said) from None
        except BaseException:
            self.stop()
            raise
        if isinstance(answer, Exception):
            raise answer
        return answer

    def follow_us(self) -> None:
        """Give it our folder and our environment, before it runs a program of the user's."""
        self.call("qdlab.run.child.settle", os.getcwd(), dict(os.environ))

    def take_output(self) -> str:
        """What it has printed since the last time."""
        if self._said.closed:
            return ""
        file = self._said.fileno()
        text = os.pread(file, 1 << 20, 0).decode(errors="replace")
        os.ftruncate(file, 0)
        os.lseek(file, 0, os.SEEK_SET)  # the child shares the position
        return text

    def release(self) -> None:
        """Forget what belongs to the borrower."""
        self.take_output()

    def interrupt(self) -> None:
        """From another thread: make the call that is under way raise Died."""
        self._process.kill()

    def stop(self) -> None:
        if not self._said.closed:
            with self._process, contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._channel.close()
        self._said.close()


_Member = TypeVar("_Member", bound=Child)


class Pool(Generic[_Member]):
    def __init__(self, make: Callable[[], _Member]) -> None:
        self._make, self._idle, self._lock = make, list[_Member](), threading.Lock()
        atexit.register(self._stop)

    def warm(self, count: int = 1) -> None:
        """Have so many starting up, without waiting for them."""
        with self._lock:
            while len(self._idle) < count:
                self._idle.insert(0, self._make())

    @contextlib.contextmanager
    def borrow(self, deadline: float) -> Generator[_Member]:
        with self._lock:
            member = self._idle.pop() if self._idle else self._make()
        member.deadline = deadline
        try:
            yield member
        finally:
            member.release()
            self._idle.append(member)

    def _stop(self) -> None:
        while self._idle:
            self._idle.pop().stop()


def settle(folder: str, environment: Mapping[str, str]) -> None:
    """For a child to call. The notebook may have moved, or set variables for the user's program."""
    os.chdir(folder)
    os.environ.update(environment)


def _named(function: str) -> Callable[..., object]:
    module, _, name = function.rpartition(".")
    return getattr(importlib.import_module(module), name)


def serve() -> None:
    """The child's whole life."""
    descriptor, prepare = int(sys.argv[2]), sys.argv[3]
    # Code that spins may hold Python's lock, so it takes a process to see that our input has closed.
    if os.fork() == 0:
        os.close(descriptor)
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)
    os.set_inheritable(descriptor, False)
    import resource  # Windows, where traces can be opened, lacks it

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    channel = Connection(descriptor)
    if prepare:
        with contextlib.suppress(Exception):  # it is reported when a call needs it
            _named(prepare)()
    while True:
        function, arguments = channel.recv()
        try:
            channel.send(_named(function)(*arguments))
        except Expected as error:
            channel.send(error)
        except Exception as error:
            channel.send(Elsewhere.of(error))
