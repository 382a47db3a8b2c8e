"""The end of a CPU kernel's way: its optimised LLVM IR, and the assembly of that.

Quadrants can print assembly, but doing so changes the module that it then runs, and doubles its code generation.
So llvmlite makes it, in another process, while the kernel is checked.
"""

import time
from concurrent.futures import Future, ThreadPoolExecutor

from qdlab.compilers.quadrants.recording import Recording
from qdlab.languages.llvm import process
from qdlab.run.child import Died


class Assembler:
    def __init__(self, timeout: float) -> None:
        self._timeout, self._pool = timeout, ThreadPoolExecutor(1)
        self._jobs: list[tuple[Recording, Future[tuple[str | None, float]]]] = []

    def warm(self) -> None:
        process.warm()

    def start(self, recording: Recording) -> None:
        if recording.optimised:
            self._jobs.append((recording, self._pool.submit(self._assemble, recording.optimised)))

    def _assemble(self, llvm: str) -> tuple[str | None, float]:
        try:
            with process.borrow(time.monotonic() + self._timeout) as child:
                return child.call("qdlab.run.cpu.assembly.timed", llvm)
        except (Died, TimeoutError):
            return None, 0.0

    def finish(self) -> list[str]:
        """Add the steps, and give a note for each kernel that has no assembly."""
        notes: list[str] = []
        for recording, job in self._jobs:
            assembly, seconds = job.result()
            recording.add_native(assembly, seconds)
            if assembly is None:
                notes.append(f"`{recording.kernel.label}` has no assembly: llvmlite cannot compile its LLVM IR.")
        return notes

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
