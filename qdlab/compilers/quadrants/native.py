"""The end of a CPU kernel's way: its optimised LLVM IR, and the assembly of that.

Quadrants can print assembly, but doing so changes the module that it then runs, and doubles its code generation.
So llvmlite makes it, in another process, while the kernel is checked.
"""

import time
from concurrent.futures import Future, ThreadPoolExecutor

from qdlab.languages.llvm import process
from qdlab.run.child import Died


class Assembler:
    def __init__(self, timeout: float) -> None:
        self._timeout, self._pool = timeout, ThreadPoolExecutor(1)

    def warm(self) -> None:
        process.warm()

    def start(self, llvm: str) -> Future[tuple[str | None, float]]:
        """The assembly, if LLVM can make it, and the seconds that it took."""
        return self._pool.submit(self._assemble, llvm)

    def _assemble(self, llvm: str) -> tuple[str | None, float]:
        try:
            with process.borrow(time.monotonic() + self._timeout) as child:
                return child.call("qdlab.run.cpu.assembly.timed", llvm)
        except (Died, TimeoutError):
            return None, 0.0

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
