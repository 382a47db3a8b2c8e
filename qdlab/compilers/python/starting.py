"""Start a program in a worker, and stop it."""

import os
from typing import Protocol

from qdlab.compilers.adapter import Program
from qdlab.compilers.python import workers
from qdlab.compilers.python.messages import Invocation
from qdlab.compilers.python.sources import Sources
from qdlab.compilers.python.whereabouts import Position
from qdlab.ir.model import Location


def invocation_of(program: Program, release: str | None) -> Invocation:
    return Invocation(
        name=program.name,
        source=program.source,
        path=program.path,
        module=program.module,
        argv=program.argv,
        cwd=os.getcwd(),
        environment=dict(os.environ),
        search_path=workers.search_path(release),
        home=os.path.dirname(os.path.realpath(program.path)) if program.path else program.home or os.getcwd(),
        delivery=program.notebook.deliver(program.source or "") if program.notebook else None,
    )


class Stoppable(Protocol):
    def position(self) -> Position | None: ...

    def kill(self) -> None: ...


def stop(worker: Stoppable, sources: Sources) -> Location | None:
    """End the program, and give the line that it had reached."""
    position = worker.position()
    worker.kill()
    return sources.locate(*position) if position else None


def sources_of(invocation: Invocation) -> Sources:
    return Sources(invocation.texts, os.path.dirname(invocation.path) if invocation.path else invocation.home)
