"""pytest's side of one compiler: its hooks, once it is imported, and the checker that they talk to."""

import contextlib
import importlib
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Generator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast

from qdlab.compilers.following import Follower, Link
from qdlab.errors import QdlabError
from qdlab.options import Options
from qdlab.pytest_plugin.orders import STRETCH, Orders, Stretch
from qdlab.pytest_plugin.results import Result
from qdlab.run.child import python_command


class CheckerLost(QdlabError):
    def __str__(self) -> str:
        return "qdlab's checking process has ended, perhaps for want of memory, so no more tests can be checked."


class _Channel:
    """Time spent waiting for the checker is not the test's, and pytest-timeout must not cut a message in two."""

    def __init__(self, end: socket.socket) -> None:
        self.connection = Connection(end.detach())

    @contextlib.contextmanager
    def _waiting(self) -> Generator[None]:
        alarm = signal.setitimer(signal.ITIMER_REAL, 0)
        try:
            yield
        except (EOFError, OSError):
            raise CheckerLost from None
        finally:
            signal.setitimer(signal.ITIMER_REAL, *alarm)

    def send(self, obj: Any) -> None:
        with self._waiting():
            self.connection.send(obj)

    def recv(self) -> Any:
        with self._waiting():
            return self.connection.recv()

    def poll(self, timeout: float = 0.0) -> bool:
        with self._waiting():
            return self.connection.poll(timeout)


class Watch:
    def __init__(self, follower: str, options: Options, home: str, traces: str, stderr: int) -> None:
        self._folder = folder = Path(tempfile.mkdtemp(prefix="qdlab-"))
        self._stretch = os.open(folder / STRETCH, os.O_WRONLY | os.O_CREAT)
        self._last_word: Path | None = None
        self.begin(Stretch())
        (control, their_control), (channel, their_channel) = socket.socketpair(), socket.socketpair()
        self._control, self._channel = _Channel(control), _Channel(channel)
        command = python_command("import qdlab.pytest_plugin.checker as c; c.serve()", sys.path)
        with their_control, their_channel:
            descriptors = their_control.fileno(), their_channel.fileno()
            self._process = subprocess.Popen(
                [*command, *map(str, descriptors)],
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )
        try:
            self._control.send(Orders(follower, options, os.getpid(), home, traces, folder))
            link = Link(self._channel, folder, os.getpid(), home)
            self._attached = cast(Follower, importlib.import_module(follower)).attach(link, options)
        except BaseException:
            self._end_checker()
            raise
        ours = follower.rpartition(".")[0], __package__ or __name__
        for name, module in list(sys.modules.items()):
            if name.startswith(ours):  # a test's traceback goes through the hooks
                vars(module)["__tracebackhide__"] = True

    def begin(self, stretch: Stretch) -> None:
        if stretch.last_word:
            self._last_word = Path(stretch.last_word)
            self._last_word.touch()
        os.pwrite(self._stretch, pickle.dumps(stretch), 0)

    def result(self) -> Result | None:
        """End the stretch."""
        return self._control.recv() if self._attached.settle() else None

    def close(self) -> None:
        self._attached.detach()
        self._end_checker()

    def _end_checker(self) -> None:
        self._process.kill()
        self._process.wait()
        if self._last_word:  # or it would be waited for
            self._last_word.unlink(missing_ok=True)
        self._control.connection.close()
        self._channel.connection.close()
        os.close(self._stretch)
        shutil.rmtree(self._folder, ignore_errors=True)
