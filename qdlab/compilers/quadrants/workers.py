"""The warm processes that have imported Quadrants."""

from qdlab.compilers.python import workers
from qdlab.compilers.python.workers import search_path as search_path


def _host(release: str | None) -> workers.Host:
    return workers.Host("Quadrants", "qdlab.compilers.quadrants.worker.program", release)


def warm(release: str | None = None) -> None:
    workers.warm(_host(release))


class Worker(workers.Worker):
    def __init__(self, release: str | None, *, stdin: bool) -> None:
        super().__init__(_host(release), stdin=stdin)
