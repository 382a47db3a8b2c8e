"""The exceptions that qdlab raises on purpose, and the words for one that it did not mean to."""

import contextlib
import os
import traceback

from qdlab.text import printable


class QdlabError(Exception):
    """A wrong call or an unreadable file. The message is one sentence, meant for the user."""

    def __str__(self) -> str:
        return printable(super().__str__())

    def _render_traceback_(self) -> list[str]:
        # IPython prints these lines in place of a traceback through our code.
        return [f"qdlab: {self}"]


class EditError(QdlabError):
    """A mistake in an edited step. `line` is in the edited text, from 1, or None if it has no one place."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(f"Line {line} of the edit: {reason}" if line else f"The edit: {reason}")
        self.reason, self.line = reason, line


class Expected(Exception):
    """Part of a function's answer. From a child process it arrives as it is."""


class CannotRun(Expected):
    """The step is beyond qdlab. The message names the statement or the limit."""


class OutOfTime(CannotRun):
    def __str__(self) -> str:
        return "the time limit (--timeout) ran out"


class TooLarge(CannotRun):
    """The arguments or the constants would pass the memory limit."""


class IllFormed(CannotRun):
    """The step uses a value where it is not defined, and no verifier of the compiler's has refused it."""


class SourceError(Expected):
    """A front end of qdlab's own refuses the program."""

    def __init__(self, reason: str, line: int) -> None:
        super().__init__(reason, line)
        self.reason, self.line = reason, line

    def __str__(self) -> str:
        return self.reason


class Elsewhere(Exception):
    """An exception that qdlab's own code did not expect, from a child process. Any of them can be pickled this way."""

    @classmethod
    def of(cls, error: Exception) -> "Elsewhere":
        copy = cls(_in_brief(error))
        copy.add_note("".join(traceback.format_exception(error)))
        return copy


def _in_brief(error: BaseException) -> str:
    said = " ".join(str(error).split())[:200]
    return said if isinstance(error, Elsewhere) else f"{type(error).__name__} ({said})"


def own_bug(error: BaseException, doing: str) -> str:
    """A sentence with no full stop. The traceback goes to the file `QDLAB_BUG_LOG`, and any there fails a test."""
    if log := os.environ.get("QDLAB_BUG_LOG"):
        with contextlib.suppress(OSError), open(log, "a", encoding="utf-8") as file:
            traceback.print_exception(error, file=file)
    return f"qdlab failed with {_in_brief(error)} while {doing}, which is a bug in qdlab"
