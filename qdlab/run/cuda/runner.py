"""Run launches on the GPU, through a child process, so that the caller's own CUDA context survives any kernel."""

import contextlib
import importlib.util
from collections.abc import Generator
from typing import Any, Final, NamedTuple

from qdlab.run.child import Child, Died, Pool
from qdlab.run.cuda import device
from qdlab.run.cuda.server import Failed, Measured
from qdlab.run.launch import Launch, Result, Shape

LAYER = "qdlab.run.cuda.cupy_device"
"""The module whose `CupyDevice` makes the calls."""


class _Holder(Child):
    """The process that holds a CUDA context. It is replaced when the environment comes to choose another GPU."""

    def __init__(self) -> None:
        super().__init__("qdlab.run.cuda.server.keep_printed")
        self._settings = device.settings()

    def revive(self) -> None:
        if self._settings != device.settings():
            self._settings = device.settings()
            self.stop()
        super().revive()


_pool: Final = Pool(_Holder)


class Unavailable(Exception):
    """The GPU cannot be given this work. The message says why."""


class LaunchFailed(Exception):
    """The message is a sentence that names the kernel and what happened to it."""


class First(NamedTuple):
    """A kernel's first launch."""

    block: Shape
    shared: int
    measured: Measured


def has_cupy() -> bool:
    return importlib.util.find_spec("cupy") is not None


def install_command(driver: tuple[int, int] | None) -> str:
    return f"pip install 'qdlab[cuda{12 if driver and driver[0] < 13 else 13}]'"


class Session:
    """A `Device` for one PTX module."""

    def __init__(self, child: Child, ptx: str) -> None:
        self.firsts: dict[str, First] = {}
        self.seconds = 0.0
        """On the device, over all launches so far."""
        self.has_printed = False
        self._child = child
        self._ask("", "load", LAYER, ptx.encode("ascii", "replace").decode())

    def __call__(self, launch: Launch) -> Result:
        result, measured = self._ask(launch.kernel, "launch", launch, launch.kernel not in self.firsts)
        self.firsts.setdefault(launch.kernel, First(launch.block, launch.shared, measured))
        self.seconds += measured.seconds
        self.has_printed |= bool(result.printed)
        return result

    def _ask(self, kernel: str, verb: str, *arguments: object) -> Any:
        try:
            answer = self._child.call(f"qdlab.run.cuda.server.{verb}", *arguments)
        except TimeoutError:
            answer = Failed("it was stopped at the time limit (--timeout)", bool(kernel))
        except Died as death:
            answer = Failed(f"the process that holds the GPU {death.args[0]}", bool(kernel))
        if not isinstance(answer, Failed):
            return answer
        self._child.stop()  # CUDA's worst errors last as long as the context
        if answer.was_launched:
            raise LaunchFailed(f"`{kernel}` failed on the GPU: {answer.reason}")
        raise Unavailable(answer.reason)


@contextlib.contextmanager
def session(ptx: str, deadline: float) -> Generator[Session]:
    with _pool.borrow(deadline) as child:
        yield Session(child, ptx)
