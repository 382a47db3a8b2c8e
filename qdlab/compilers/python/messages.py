"""How a worker is told which program to run, and how it says what became of it."""

from dataclasses import dataclass
from typing import Final, Literal

from qdlab.compilers.python.pickling import Delivery, Returns

MOST_OUTPUT: Final = 4 << 20
"""Characters of each stream that are shown and kept."""


@dataclass
class Invocation:
    name: str
    source: str | None
    path: str | None
    module: str | None
    argv: tuple[str, ...]
    cwd: str
    environment: dict[str, str]
    search_path: list[str]
    home: str
    """The folder that the program imports from."""
    delivery: Delivery | None

    @property
    def texts(self) -> dict[str, str]:
        """The sources that have no file."""
        texts = dict(self.delivery.texts if self.delivery else {})
        if self.source is not None:
            texts[self.name] = self.source
        return texts


@dataclass
class Stopped:
    kind: Literal["compile-error", "exception", "no-launch", "no-such-kernel"]
    message: str
    position: tuple[str, int] | None = None
    details: str = ""
    is_exit: bool = False
    """Whether the program chose to end."""


@dataclass
class Ended:
    """The program's own code has ended."""

    stopped: Stopped | None
    main_path: str | None
    returns: Returns | None
