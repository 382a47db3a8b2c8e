"""The warm processes that have imported Triton."""

from qdlab.compilers.python import workers


def host(release: str | None, *, with_torch: bool) -> workers.Host:
    """torch takes seconds to import, so a program that names it gets a process that has done so."""
    module = "program_with_torch" if with_torch else "program"
    return workers.Host("Triton", f"qdlab.compilers.triton.worker.{module}", release)
