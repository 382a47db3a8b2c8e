"""Start worker processes, and keep them warm.

For each release there is one process that has imported the compiler and done nothing else. It forks for every run.
Each of these processes ends, and removes its files, when its socket to us closes, however that comes about.
"""

import atexit
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Final, NamedTuple

from qdlab.compilers.python import whereabouts
from qdlab.errors import QdlabError
from qdlab.run.child import python_command

_SERVE: Final = "from qdlab.compilers.python.forker import serve; serve(int(sys.argv[2]), *sys.argv[3:])"
_MOST_WARM: Final = 3
_NOT_INHERITED: Final = ("QDLAB_ELSEWHERE", "TRITON_INTERPRET")
"""Each would take effect as the compiler is imported."""


class Host(NamedTuple):
    """What a warm process has imported."""

    title: str
    """The compiler's name."""
    module: str
    """The one that runs a program."""
    release: str | None = None
    """A folder, or None for the installed release."""


def search_path(release: str | None) -> list[str]:
    return [release, *sys.path] if release else list(sys.path)


class _Forker:
    def __init__(self, host: Host) -> None:
        self.socket, theirs = socket.socketpair()
        # Without the current folder, where a user's `random.py` would stand in for the real one.
        command = python_command(_SERVE, search_path(host.release))
        with theirs:
            self.process = subprocess.Popen(
                [*command, str(theirs.fileno()), host.title, host.module],
                pass_fds=[theirs.fileno()],
                env={name: value for name, value in os.environ.items() if name not in _NOT_INHERITED},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Jupyter's interrupt goes to a whole process group
            )

    def close(self) -> None:
        self.socket.close()
        self.process.kill()
        self.process.wait()


_forkers: dict[Host, _Forker] = {}
_lock = threading.Lock()


def warm(host: Host) -> _Forker:
    """Start the process for that, if it is not running. Does not wait for it."""
    with _lock:
        forker = _forkers.pop(host, None)
        if forker is not None and forker.process.poll() is not None:
            forker.close()
            forker = None
        _forkers[host] = forker = forker or _Forker(host)
        if len(_forkers) > _MOST_WARM:
            _forkers.pop(next(iter(_forkers))).close()
        return forker


@atexit.register
def close_all() -> None:
    while _forkers:
        _forkers.popitem()[1].close()


class Worker:
    """One run: a process for the program, a folder for its files, and a keeper that clears both away."""

    def __init__(self, host: Host, *, stdin: bool) -> None:
        keeper, their_keeper = socket.socketpair()
        channel, their_channel = socket.socketpair()
        self._keeper = Connection(keeper.detach())
        self.channel = Connection(channel.detach())
        self._status: int | None = None
        self._has_folder = False
        try:
            with their_keeper, their_channel:
                descriptors = [their_keeper.fileno(), their_channel.fileno(), *([0] if stdin else [])]
                socket.send_fds(warm(host).socket, [b"!"], descriptors)
            answer: tuple[int, str, str, str] | str = self._keeper.recv()
        except (EOFError, OSError):
            answer = f"{host.title} could not be loaded: the process ended as it started."
        if isinstance(answer, str):
            self.close()
            raise QdlabError(answer)
        self._pid, folder, self.version, self.package = answer
        self.folder, self._has_folder = Path(folder), True

    def exit_status(self, wait: float = 0) -> int | None:
        """As `Popen.returncode`."""
        if self._status is None and self._keeper.poll(wait):
            try:
                self._status = self._keeper.recv()
            except (EOFError, OSError):
                self._status = -signal.SIGKILL
                with contextlib.suppress(ProcessLookupError, PermissionError):  # its keeper is gone
                    os.killpg(self._pid, signal.SIGKILL)
        return self._status

    def position(self) -> whereabouts.Position | None:
        """The user's line that it is at. Ask only before `kill`."""
        if self.exit_status() is not None:
            return None
        return whereabouts.position(self.folder, self._pid, self.package)

    def kill(self) -> None:
        if self.exit_status() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
            self.exit_status(wait=10)

    def close(self) -> None:
        """Returns when the process and its folder are gone."""
        with contextlib.suppress(EOFError, OSError):
            self._keeper.send(None)
            while self._keeper.poll(10):
                self._keeper.recv()
        self._keeper.close()
        if self._has_folder:
            shutil.rmtree(self.folder, ignore_errors=True)
        self.channel.close()
