"""What a compiler is given."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from qdlab.errors import QdlabError
from qdlab.execute.protocol import Checks
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.trace import Trace

if TYPE_CHECKING:
    from qdlab.compilers.python.notebook import Notebook

UTF_16: Final = (BOM_UTF16_LE, BOM_UTF16_BE)
LARGEST: Final = 1 << 30
"""In bytes, of what is read."""


def too_large(name: str) -> QdlabError:
    return QdlabError(f"{name} is refused: it is larger than {LARGEST >> 30} GiB, which is the most that qdlab reads.")


@dataclass(frozen=True)
class Program:
    name: str
    """What messages call it: a file's name, or `<cell>`."""
    source: str | None = None
    path: str | None = None
    module: str | None = None
    argv: tuple[str, ...] = ()
    notebook: "Notebook | None" = None
    reads_stdin: bool = False
    suffix: str = ".py"
    """Chooses the compiler."""
    variables: dict[str, Any] | None = None
    """The namespace that arguments are taken from and results go back to."""
    home: str | None = None
    """For source with no file, the folder that it imports from. By default, the current one."""
    writes_back: bool = True
    """Whether a module's results go into the arrays that it was given."""
    data: bytes | None = None
    """What came through a pipe, which can be read only once."""

    def contents(self) -> bytes:
        if self.source is not None:
            return self.source.encode(errors="replace")
        return self.data if self.data is not None else Path(self.path or self.name).read_bytes()

    def text(self, binary: Mapping[bytes, str] = {}) -> str:
        """`binary` says, by a file's first bytes, what it is and what to do about that."""
        data = self.contents()
        for magic, advice in binary.items():
            if data.startswith(magic):
                raise QdlabError(f"{self.name} is {advice}.")
        return decoded(data)


def decoded(data: bytes) -> str:
    text = data.decode("utf-16" if data.startswith(UTF_16) else "utf-8-sig", "replace")
    return re.sub(r"\r\n?", "\n", text.replace("\0", "\ufffd"))


Explore = Callable[[Program, Options, Observer, Checks | None], Trace]
