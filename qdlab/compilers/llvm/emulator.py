"""A `Device` that runs another compiler's launches from its LLVM IR, on the CPU and over the whole grid."""

import math
from typing import Final

from qdlab.compilers.adapter import CannotRun, OutOfTime
from qdlab.compilers.llvm import engine, harness, syntax
from qdlab.compilers.llvm.engine import Crashed, Engine, Refused
from qdlab.compilers.llvm.layout import NoLayout
from qdlab.compilers.llvm.module import Module
from qdlab.run import image
from qdlab.run.image import Image, Request
from qdlab.run.launch import Launch, Region, Result

TOO_LONG: Final = "its launches would take too long to emulate"
_BUDGET: Final = 30_000_000
_LAUNCH: Final = 150_000
_BLOCK: Final = 100
_WAIT: Final = 300
"""Costs in loop iterations: of all launches together, of each, of a block, and of one thread's wait for others."""


def is_affordable(launches: int, work: int) -> bool:
    """An estimate beforehand, from another run of the same program, so that little is started in vain."""
    return launches * _LAUNCH + work < _BUDGET


class Emulator:
    def __init__(self, process: Engine, text: str) -> None:
        self.firsts: dict[str, Launch] = {}
        """Each kernel's first launch, without its memory."""
        self.has_printed = False
        self._engine, self._text, self._left = process, text, _BUDGET
        self._module: Module | None = None
        self._images: dict[str, tuple[int, Image]] = {}

    def __call__(self, launch: Launch) -> Result:
        self.firsts.setdefault(launch.kernel, launch._replace(parameters=[], buffers=[]))
        try:
            return self._run(launch)
        except TimeoutError:
            raise OutOfTime("the time limit (--timeout) ran out") from None
        except (Refused, Crashed, NoLayout) as error:
            said = str(error).partition("error: ")[2] or str(error)
            raise CannotRun(f"LLVM cannot compile it for this CPU ({said.strip().splitlines()[0][:200]})") from None

    def _run(self, launch: Launch) -> Result:
        module = self._module = self._module or Module(self._engine.ask("parse", self._text, "device"))
        entry = next((name for name in module.kernels if syntax.bare(name) == launch.kernel), None)
        if entry is None:
            raise CannotRun(f"it has no kernel called `{launch.kernel}`")
        if entry not in self._images:
            self._images[entry] = next(engine.keys), harness.build([module], entry, [], strict=False)
        key, made = self._images[entry]
        self._left -= _LAUNCH + math.prod(launch.grid) * (_BLOCK + math.prod(launch.block) * _WAIT * made.has_waits)
        too_long = CannotRun(TOO_LONG)
        if self._left <= 0:
            raise too_long
        addresses = [image.address(len(made.variables) + 1 + at) for at in range(len(launch.buffers))]
        parameters = zip(module.functions[entry].parameters, launch.parameters, strict=True)
        words = [word for (kind, _), each in parameters for word in _words(module, kind, each.placed(addresses))]
        buffers = [("a buffer", each.placed(addresses)) for each in launch.buffers]
        request = Request(buffers, words, [], self._left, entry, launch.grid, launch.block, wait_cost=_WAIT)
        report = self._engine.run(key, made, request)
        self._left -= report.work
        if report.stop:
            raise too_long if report.stop.kind == "endless" else CannotRun(f"it {report.stop.text.replace('{at}', '')}")
        self.has_printed |= bool(report.printed)
        return Result([Region(data) for data in report.buffers], report.printed.encode("latin-1"))


def _words(module: Module, kind: str, data: bytes) -> list[int]:
    words: list[int] = []
    for path, scalar in harness.leaves(module.layout, kind):
        start, member = 0, kind
        for index in path:
            offset, member = module.layout.member(member, index)
            start += offset
        words.append(int.from_bytes(data[start : start + module.layout.size(scalar)], "little"))
    return words
