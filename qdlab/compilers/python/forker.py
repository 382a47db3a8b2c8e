"""The warm process. It imports a compiler once, and forks a keeper and a program for every run."""

import contextlib
import ctypes
import gc
import importlib
import os
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, Final, NoReturn

from qdlab.compilers.python.messages import MOST_OUTPUT

_MOST_OUTPUT: Final = 4 * MOST_OUTPUT
"""In bytes."""
_SET_PARENT_DEATH_SIGNAL: Final = 1


def serve(descriptor: int, title: str, module: str) -> None:
    """The `module` has `main`, and the compiler's `VERSION` and `FOLDER`."""
    requests = socket.socket(fileno=descriptor)
    try:
        program: Any = importlib.import_module(module)
    except Exception as error:
        program = _refusal(title, error)
    gc.freeze()  # a collection would otherwise copy every page of the imported modules into each child
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if os.fork() == 0:
            try:
                requests.close()
                _keep(program, *descriptors)
            finally:
                os._exit(0)
        for each in descriptors:
            os.close(each)


def _refusal(title: str, error: Exception) -> str:
    said, name = f"{type(error).__name__}: {error}", title.lower()
    if name not in sys.modules:
        return f"{title} could not be loaded: {said}."
    version: Any = getattr(sys.modules[name], "__version__", ())
    number = version if isinstance(version, str) else ".".join(map(str, version))
    return f"{title} {number} lacks a part that qdlab relies on ({said}); choose another with --{name}."


def _keep(program: Any, control: int, channel: int, stdin: int | None = None) -> None:
    """Outlive the program, to report how it ended, and to clear up when qdlab lets go or dies."""
    owner = Connection(control)
    if isinstance(program, str):
        owner.send(program)
        return
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    folder = tempfile.mkdtemp(prefix="qdlab-")
    for name in ("stdout", "stderr"):
        open(os.path.join(folder, name), "x").close()
    alive, alive_writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        owner.close()
        _become(program, folder, channel, stdin)
    status = None
    try:
        for stop in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop, lambda _number, _frame: sys.exit())
        os.close(channel)
        os.close(alive_writer)
        owner.send((pid, folder, program.VERSION, program.FOLDER))
        # The pipe closes as the program ends, unless a child of the program holds it too.
        while (status := _status(pid)) is None:
            if owner in wait([owner, alive], 0.1):
                return
            _bound_output(folder)
        _kill(os.killpg, pid)  # now, since another group may get this number later
        owner.send(status)
        owner.poll(None)
    finally:
        if status is None:
            _kill(os.killpg, pid)
            _kill(os.kill, pid)
            os.waitpid(pid, 0)
        shutil.rmtree(folder, ignore_errors=True)


def _bound_output(folder: str) -> None:
    """What is cut off was too much to show anyway. The program appends, so it goes on from the cut."""
    for name in ("stdout", "stderr"):
        with contextlib.suppress(OSError):
            if os.path.getsize(path := os.path.join(folder, name)) > _MOST_OUTPUT:
                os.truncate(path, _MOST_OUTPUT)


def _status(pid: int) -> int | None:
    """As `Popen.poll`."""
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None


def _kill(send: Callable[[int, int], None], pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        send(pid, signal.SIGKILL)


def _become(program: Any, folder: str, channel: int, stdin: int | None) -> NoReturn:
    try:
        os.setsid()
        if sys.platform == "linux":  # the keeper itself may be killed
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        os.set_inheritable(channel, False)
        if stdin is not None:
            os.dup2(stdin, 0)
        for descriptor, name in ((1, "stdout"), (2, "stderr")):
            os.dup2(os.open(os.path.join(folder, name), os.O_WRONLY | os.O_APPEND), descriptor)
        program.main(Connection(channel), folder)
    except BaseException:
        sys.excepthook(*sys.exc_info())  # pyright: ignore[reportArgumentType]
        sys.stderr.flush()
        os._exit(70)
    os._exit(0)
