"""Wait on the process that runs a program, and word how it ended."""

from pathlib import Path
from typing import Final, Protocol

from qdlab.compilers.following import Channel
from qdlab.compilers.python.messages import Stopped
from qdlab.compilers.python.sources import Sources
from qdlab.compilers.python.whereabouts import Position
from qdlab.errors import QdlabError
from qdlab.ir.model import Location
from qdlab.trace import Failure

BETWEEN_REPORTS: Final = 0.5
LONGEST_CHECK_OF_ENDLESS: Final = 10.0


class Watched(Protocol):
    """The process that has the hooks."""

    folder: Path

    @property
    def channel(self) -> Channel: ...

    def exit_status(self, wait: float = 0) -> int | None: ...

    def position(self) -> Position | None: ...

    def kill(self) -> None: ...


def receive(worker: Watched, wait: float) -> tuple[object, bool]:
    """Its next message or None, and whether it has died with nothing more to say."""
    try:
        message = worker.channel.recv() if worker.channel.poll(wait) else None
        return message, message is None and worker.exit_status() is not None and not worker.channel.poll()
    except (EOFError, OSError):
        return None, True


def reported(worker: Watched, file: str) -> str | None:
    """The sentence that it has left in that file of its folder."""
    return (worker.folder / file).read_text("utf-8") if (worker.folder / file).exists() else None


def stop(worker: Watched, sources: Sources) -> Location | None:
    """End the program, and give the line that it had reached."""
    position = worker.position()
    worker.kill()
    return sources.locate(*position) if position else None


def failure_of(stopped: Stopped, sources: Sources) -> Failure:
    if stopped.kind == "no-such-kernel":
        raise QdlabError(stopped.message)
    where = sources.locate(*stopped.position) if stopped.position else None
    return Failure(stopped.kind, sources.scrub(stopped.message), where, sources.scrub(stopped.details))
