"""A worker's standard output and error, which are files, read while they grow."""

import codecs
import os

from qdlab.compilers.python.messages import MOST_OUTPUT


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
