"""Start the process that holds MLIR, keep it warm, and ask it things under a time limit."""

import contextlib
import importlib.util
import os
from collections.abc import Generator
from typing import Any, Final

from qdlab.compilers.mlir.messages import Crashed
from qdlab.run.child import Child, Died, Pool

MISSING: Final = "MLIR is not installed; run: pip install 'qdlab[mlir]'"


def is_installed() -> bool:
    return importlib.util.find_spec("torch_mlir") is not None


class Engine(Child):
    def __init__(self) -> None:
        super().__init__("qdlab.compilers.mlir.server")
        self.deadline = 0.0

    def ask(self, part: str, verb: str, *arguments: object) -> Any:
        """Raises what the process did, Crashed or TimeoutError. After the last two, the next request starts anew."""
        try:
            answer = self.exchange((part, verb, arguments, os.getcwd(), dict(os.environ)), self.deadline)
        except Died as death:
            raise Crashed(*death.args) from None
        if isinstance(answer, Exception):
            raise answer
        return answer


_pool: Final = Pool(Engine)
close_all: Final = _pool.close


def warm() -> None:
    if is_installed():
        _pool.warm()


@contextlib.contextmanager
def borrow() -> Generator[Engine]:
    with _pool.borrow() as engine:
        try:
            yield engine
        finally:
            engine.take_output()
