"""One function may be compiled many times, and each time is a kernel of the trace."""

from collections.abc import Sequence

from qdlab.trace import Kernel


def label_for(name: str, earlier: Sequence[Kernel]) -> str:
    namesakes = sum(kernel.name == name for kernel in earlier)
    return f"{name} #{namesakes + 1}" if namesakes else name
