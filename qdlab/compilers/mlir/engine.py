"""Start the process that holds MLIR, keep it warm, and ask it things under a time limit."""

import atexit
import contextlib
import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Generator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Final

from qdlab.compilers.mlir.messages import Crashed

MISSING: Final = "MLIR is not installed; run: pip install 'qdlab[mlir]'"
_BOOT: Final = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from qdlab.compilers.mlir.server import serve; serve(int(sys.argv[2]))"
)


def is_installed() -> bool:
    return importlib.util.find_spec("torch_mlir") is not None


class _Process:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self.channel = Connection(ours.detach())
        self.said = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        path = [*(folder for folder in sys.path if folder not in ("", os.getcwd())), str(Path(__file__).parents[3])]
        with theirs:
            self.popen = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, json.dumps(path), str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,  # when this closes, the whole group ends
                stdout=self.said,
                stderr=self.said,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "LLVM_DISABLE_SYMBOLIZATION": "1"},
                start_new_session=True,
            )

    def take_output(self) -> str:
        self.said.seek(0)
        text = self.said.read(1 << 20).decode(errors="replace")
        self.said.truncate(0)
        return text

    def close(self) -> None:
        with self.popen, contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.channel.close()
        self.said.close()


class Engine:
    def __init__(self) -> None:
        self.deadline = 0.0
        self._process: _Process | None = _Process()

    def ask(self, part: str, verb: str, *arguments: object) -> Any:
        """Raises what the process did, Crashed or TimeoutError. After the last two, the next request starts anew."""
        if self._process and self._process.popen.poll() is not None:
            self.close()
        process = self._process = self._process or _Process()
        try:
            process.channel.send((part, verb, arguments, os.getcwd(), dict(os.environ)))
            if not process.channel.poll(max(self.deadline - time.monotonic(), 0)):
                raise TimeoutError
            answer = process.channel.recv()
        except (EOFError, ConnectionError):
            status, said = process.popen.wait(), process.take_output()
            self.close()
            how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
            raise Crashed(how, said) from None
        except BaseException:
            self.close()
            raise
        if isinstance(answer, Exception):
            raise answer
        return answer

    def take_output(self) -> str:
        """What passes have printed."""
        return self._process.take_output() if self._process else ""

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process = None


_idle: list[Engine] = []
_lock = threading.Lock()


def warm() -> None:
    """Have an engine starting up, without waiting for it."""
    with _lock:
        if not _idle and is_installed():
            _idle.append(Engine())


@contextlib.contextmanager
def borrow() -> Generator[Engine]:
    with _lock:
        engine = _idle.pop() if _idle else Engine()
    try:
        yield engine
    finally:
        engine.take_output()
        _idle.append(engine)


@atexit.register
def close_all() -> None:
    while _idle:
        _idle.pop().close()
