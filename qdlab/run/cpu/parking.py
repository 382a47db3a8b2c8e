"""Somewhere to leave one executor between two questions, with its machine and the code that is compiled there.

It is let go when anything else needs a machine, and after a short while in any case.
"""

import threading
from contextlib import ExitStack
from typing import Final, NamedTuple

_LONGEST: Final = 30.0


class Parked(NamedTuple):
    holder: object
    resources: ExitStack


_lock: Final = threading.Lock()
_parked: Final[list[tuple[Parked, threading.Timer]]] = []


def take() -> Parked | None:
    """The caller must close it, or park it again."""
    with _lock:
        parked, timer = _parked.pop() if _parked else (None, None)
    if timer:
        timer.cancel()
    return parked


def clear() -> None:
    if parked := take():
        parked.resources.close()


def park(parked: Parked) -> None:
    clear()
    timer = threading.Timer(_LONGEST, clear)
    timer.daemon = True
    with _lock:
        _parked.append((parked, timer))
    timer.start()
