"""Start the process that holds LLVM, keep it warm, and ask it things under a time limit."""

import contextlib
import itertools
import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Final

from qdlab.errors import Elsewhere
from qdlab.run.child import Child, Died, Pool

if TYPE_CHECKING:
    from qdlab.run.image import Image, Report, Request
    from qdlab.run.launch import Device

keys: Final = itertools.count()
"""For images."""


class Refused(Exception):
    """LLVM's message about the IR."""


class Crashed(Exception):
    """LLVM's last words, or how it died."""


class Engine(Child):
    def __init__(self) -> None:
        super().__init__("qdlab.compilers.llvm.server")
        self.deadline = 0.0
        self.loaded: set[int] = set()
        """The keys of the images that the process holds."""

    def ask(self, verb: str, *arguments: object) -> Any:
        """Raises Refused, Crashed or TimeoutError. After the last two, the next request starts a new process."""
        try:
            refusal, answer = self.exchange((verb, arguments), self.deadline)
        except Died as death:
            how, output = death.args
            said = [line for line in output.splitlines() if "ERROR" in line]
            raise Crashed(said[-1][:300] if said else how.removeprefix("was ")) from None
        if refusal is not None:
            raise Refused(refusal)
        if isinstance(answer, Elsewhere):
            raise answer
        return answer

    def run(self, key: int, image: "Image", request: "Request", device: "Device | None" = None) -> "Report":
        """With a `device`, only the host's code runs in the sandbox."""
        self.revive()
        if key not in self.loaded:
            self.ask("load", key, image)
            self.loaded.add(key)
        answer = self.ask("run", key, request._replace(hands_over=device is not None))
        while device and hasattr(answer, "grid"):
            answer = self.ask("resume", device(answer))
        return answer

    def close(self) -> None:
        super().close()
        self.loaded.clear()


_pool: Final = Pool(Engine)
warm: Final = _pool.warm
close_all: Final = _pool.close


@contextlib.contextmanager
def borrow() -> Generator[Engine]:
    with _pool.borrow() as engine:
        try:
            yield engine
        finally:
            if engine.loaded:
                engine.deadline = time.monotonic() + 10
                with contextlib.suppress(Crashed, TimeoutError):
                    engine.ask("forget")
                engine.loaded.clear()
