"""What a worker needs to start a program."""

import os

from qdlab.compilers.adapter import Program
from qdlab.compilers.python import workers
from qdlab.compilers.python.messages import Invocation
from qdlab.compilers.python.sources import Sources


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


def sources_of(invocation: Invocation) -> Sources:
    return Sources(invocation.texts, os.path.dirname(invocation.path) if invocation.path else invocation.home)
