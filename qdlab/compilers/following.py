"""How a compiler is followed in a process that qdlab did not start, such as pytest's.

The module that `Compiler.follower` names is a `Follower`, and loads quickly. It has two halves, which share a socket
and a folder, and say what they like through them. `attach` runs in the tests' process. `follow` runs in a process of
qdlab's, so that the checks share nothing with the tests, and outlive a crash.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from qdlab.options import Options

if TYPE_CHECKING:
    from qdlab.execute.protocol import Checks
    from qdlab.trace import Trace


class Channel(Protocol):
    """As `multiprocessing.connection.Connection`."""

    def send(self, obj: Any) -> None: ...

    def recv(self) -> Any: ...

    def poll(self, timeout: float = 0.0) -> bool: ...


class Link(NamedTuple):
    channel: Channel
    folder: Path
    """Empty at first. It is removed at the end."""
    pid: int
    """Of the tests' process."""
    home: str
    """The folder that the user's files are named from."""


class Attached(Protocol):
    def settle(self) -> bool:
        """End a stretch, such as a test. True if anything was launched in it; `follow` then yields one trace.

        The program goes on afterwards, and may launch the same kernels again.
        """
        ...

    def detach(self) -> None:
        """From now on the hooks do nothing."""


class Follower(Protocol):
    def prepare(self, options: Options) -> None:
        """In the tests' process, before the compiler is imported, if it ever is: put a release on the path."""

    def attach(self, link: Link, options: Options) -> Attached:
        """In the tests' process, as soon as `Compiler.package` has been imported."""
        ...

    def follow(self, link: Link, options: Options, checks: "Checks") -> "Iterator[Trace]":
        """A trace for each stretch, with each kernel judged. The caller judges the program.

        It ends when the other process does, after one more trace, with a `failure`, if a stretch was cut short.
        It kills that process if one compilation or launch takes longer than `options.timeout`.
        """
        ...
