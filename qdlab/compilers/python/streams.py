"""A worker's standard output and error, which are files, read while they grow."""

import codecs
import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from qdlab.compilers.python.messages import MOST_OUTPUT
from qdlab.compilers.python.sources import Sources
from qdlab.observer import Observer
from qdlab.trace import Trace

Name = Literal["stdout", "stderr"]


class Stream:
    def __init__(self, path: os.PathLike[str], shown: str = "") -> None:
        """As far as it repeats what was `shown` of an earlier run, `more` leaves it out."""
        self.text, self._shown = "", shown
        self._path = path
        self._offset = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def more(self) -> str:
        if len(self.text) >= MOST_OUTPUT or os.path.getsize(self._path) <= self._offset:
            return ""
        with open(self._path, "rb") as file:
            file.seek(self._offset)
            data = file.read(MOST_OUTPUT)
        self._offset += len(data)
        more = self._decoder.decode(data)
        if len(self.text) + len(more) >= MOST_OUTPUT:
            more += "\n[qdlab: the rest of the output is left out]\n"
        self.text += more
        repeated = len(os.path.commonprefix([more, self._shown]))  # noqa: RUF071
        self._shown = self._shown[repeated:] if repeated == len(more) else ""
        return more[repeated:]

    def skip(self) -> None:
        self._offset = os.path.getsize(self._path)


class Output:
    """Both streams."""

    def __init__(self, folder: Path, sources: Sources, shown: Callable[[Name], str] = lambda _: "") -> None:
        self.streams: dict[Name, Stream] = {name: Stream(folder / name, shown(name)) for name in ("stdout", "stderr")}
        self._scrub = sources.scrub

    def show(self, observer: Observer) -> None:
        """What is new."""
        for name, stream in self.streams.items():
            if more := stream.more():
                observer.output(self._scrub(more) if name == "stderr" else more, name)

    def put_in(self, trace: Trace) -> None:
        trace.stdout, trace.stderr = self.streams["stdout"].text, self._scrub(self.streams["stderr"].text)
