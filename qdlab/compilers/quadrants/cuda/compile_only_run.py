"""A second run of the program, beside the one on the CPU, that compiles each kernel for CUDA and launches none."""

import time
from collections import Counter
from dataclasses import replace
from typing import Final

from qdlab.compilers.quadrants import messages, workers
from qdlab.compilers.quadrants.cuda import answers, driver
from qdlab.compilers.quadrants.recording import Recording, label_for
from qdlab.compilers.quadrants.sources import Sources
from qdlab.errors import QdlabError
from qdlab.ir.model import at_line
from qdlab.languages.quadrants.kernel import Compiling

_PATIENCE: Final = 10.0
"""How long the second run may go on with no new kernel, beyond twice the time that the first took."""


class CompileOnlyRun:
    def __init__(
        self, request: messages.Request, release: str | None, answers_in: str, sm: int, sources: Sources, main: str
    ) -> None:
        self.sm, self._answers, self._sources, self._main = sm, answers_in, sources, main
        self.recordings: list[Recording] = []
        self._started = self._heard = time.monotonic()
        self._worker: workers.Worker | None = None
        self.reason = "compiled for CUDA, the program did not launch it"
        """Why a kernel has no PTX."""
        self.refused = False
        """Whether that is the compiler's doing."""
        try:
            settings = messages.CompileOnly(str(driver.library(request.search_path)), sm, answers_in)
            self._worker = workers.Worker(release, stdin=False)
            self._worker.channel.send(replace(request, budget=0, shows_cuda=False, compile_only=settings))
        except (driver.NoDriver, QdlabError) as error:
            self.reason = str(error).rstrip(".")
        self._running = self._worker is not None

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def listen(self, wait: float = 0) -> None:
        """Take what it has sent, so that it can go on."""
        while self._running and self._worker:
            try:
                if not self._worker.channel.poll(wait):
                    return
                self._handle(self._worker.channel.recv())
                self._heard, wait = time.monotonic(), 0
            except (EOFError, OSError):
                self._running = False
                if self._worker.exit_status(wait=10) and self._is_compiling:
                    self.reason, self.refused = "Quadrants crashed while it compiled for CUDA", True
                elif self._worker.exit_status():
                    self.reason = "the program crashed with the compile-only driver"

    def read_step(self) -> bool:
        """False if no dump is waiting."""
        return any(each.read_one() for each in self.recordings if not each.read)

    def _handle(self, message: object) -> None:
        match message:
            case Compiling():
                for earlier in self.recordings:
                    earlier.dumps.finished = True
                label = label_for(message.name, [each.kernel for each in self.recordings])
                self.recordings.append(Recording(message, self._sources, label, self._main))
            case messages.Compiled():
                self.recordings[message.kernel].finish(message)
            case messages.Loaded():
                self.recordings[message.kernel].modules = message.modules
            case messages.Ended(stopped=messages.Stopped() as stopped) | (messages.Stopped() as stopped):
                where = at_line(self._sources.locate(*stopped.position), self._main) if stopped.position else ""
                self.refused = stopped.kind == "compile-error" or self._is_compiling
                # Any other message may hold a value from that run, and those mean nothing.
                said = self._sources.scrub(stopped.message).rstrip(".")
                self.reason = (
                    f"Quadrants refuses the program for CUDA{where} ({said})"
                    if self.refused
                    else f"with the compile-only driver, the program stops{where}, before it is launched"
                )
            case _:
                pass

    @property
    def _is_compiling(self) -> bool:
        return bool(self.recordings) and not self.recordings[-1].modules

    def wait(self, wanted: Counter[str] | None, deadline: float) -> None:
        """For those kernels, or with None for all that the program has."""
        answers.end(self._answers)
        self._heard = time.monotonic()
        patience = _PATIENCE + 2 * (self._heard - self._started)
        while self._running:
            if is_reading := self.read_step():
                self._heard = time.monotonic()
            self.listen(0 if is_reading else 0.01)
            if wanted is not None and wanted <= Counter(each.kernel.name for each in self.recordings if each.modules):
                break
            if time.monotonic() > deadline or (time.monotonic() > self._heard + patience and not self._is_compiling):
                self.reason = "with the compile-only driver, the program did not get that far in time"
                break
        if self._worker:
            self._worker.kill()
