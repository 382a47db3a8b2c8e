"""How a front end follows an exploration while it runs."""

from collections.abc import Callable
from typing import Literal

from qdlab.trace import Trace

Progress = Callable[[str], None]


class Download(str):
    """A report of progress that may stand for minutes."""


class Observer:
    """Hears how an exploration is going. This one does nothing about it."""

    def output(self, text: str, stream: Literal["stdout", "stderr"]) -> None:
        """The program printed something."""

    def progress(self, text: str) -> None:
        """What is being done now."""

    def steps(self, trace: Trace) -> None:
        """All the steps are there. The verdict follows, in the same object."""
