"""Hook into Quadrants' insides, and say so when they are not what qdlab knows, or when a hook of ours fails.

What goes wrong is written to the run's folder. An exception would not do: the program, or Quadrants, may catch it.
"""

import functools
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

from qdlab.compilers.quadrants.messages import BROKEN, LACKING
from qdlab.compilers.quadrants.worker.library import RELEASE, VERSION
from qdlab.errors import own_bug

_NOT_OURS: Final = "_qdlab_not_ours"
_folder: Path | None = None


def report_into(folder: str) -> None:
    global _folder
    _folder = Path(folder)


def is_wrapping() -> bool:
    return _folder is not None


def stop() -> None:
    """Every wrapper so far only calls its original from now on. Others may hold it, so it cannot be taken out."""
    global _folder
    _folder = None


def report(file: str, sentence: str) -> None:
    if _folder is not None and not (_folder / file).exists():
        (_folder / file).write_text(sentence, "utf-8")


def _lack(owner: Any, name: str) -> str:
    holder = getattr(owner, "__name__", type(owner).__name__)
    return f"Quadrants {VERSION} has no `{holder}.{name}`, which qdlab relies on"


def explain(error: Exception, doing: str) -> str:
    """For an exception that qdlab's own code raised."""
    if isinstance(error, AttributeError) and error.name and _is_of_quadrants(error.obj):
        return _lack(error.obj, error.name)
    return own_bug(error, doing)


def _is_of_quadrants(value: Any) -> bool:
    names = (getattr(value, "__name__", ""), getattr(value, "__module__", ""))
    return any(str(name).partition(".")[0] == "quadrants" for name in names)


def report_failure(error: Exception, doing: str) -> None:
    is_orphaned = isinstance(error, BrokenPipeError)  # whoever started the run has been killed
    if not (is_orphaned or hasattr(error, _NOT_OURS)):
        report(BROKEN, explain(error, doing))
        setattr(error, _NOT_OURS, True)  # the hooks around this one have nothing to add


def theirs(error: Exception) -> Exception:
    """Mark an exception that a hook raises on purpose, about the program or the machine."""
    setattr(error, _NOT_OURS, True)
    return error


@contextmanager
def on_their_behalf() -> Generator[None]:
    """What is raised inside is the fault of the program's own arguments."""
    try:
        yield
    except Exception as error:
        theirs(error)
        raise


def member(owner: Any, name: str, default: Any = None, *, since: tuple[int, ...] = ()) -> Any:
    """An attribute that every release has, from `since` on. If it is missing there, no kernel gets a verdict."""
    if not hasattr(owner, name) and since <= RELEASE:
        report(LACKING, _lack(owner, name))
    return getattr(owner, name, default)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any], *, since: tuple[int, ...] = ()) -> None:
    """Have `wrapper(original, *arguments)` stand for a function or method."""
    original = member(owner, name, since=since)
    if original is None:
        return
    folder = _folder

    @functools.wraps(original)
    def call_original(*arguments: Any, **keywords: Any) -> Any:
        try:
            return original(*arguments, **keywords)
        except Exception as error:
            theirs(error)
            raise

    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        if _folder is not folder:
            return original(*arguments, **keywords)
        try:
            return wrapper(call_original, *arguments, **keywords)
        except Exception as error:
            report_failure(error, f"following `{name}`")
            raise

    setattr(owner, name, wrapped)
