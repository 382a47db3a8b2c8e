"""A step from a log may come from any release of LLVM. Ours reads it only when it is to be executed."""

import functools
import time
from typing import Final

from qdlab.errors import CannotRun
from qdlab.languages.llvm import process, source
from qdlab.run.child import Died

MARK: Final = "; From a log.\n"
"""The first line of such a step."""
_SECONDS: Final = 120


@functools.lru_cache(maxsize=8)
def upgraded(text: str) -> str:
    """As our LLVM prints it, with each function on the rows that it had, and the rest after them."""
    try:
        with process.borrow(time.monotonic() + _SECONDS) as child:
            new = source.pieces(child.call(process.SERVER + "parse", text, "log"))
    except (process.Refused, Died) as error:
        raise CannotRun(f"LLVM does not take the IR that the log gives ({process.reason(error)})") from None
    except TimeoutError:
        raise CannotRun(f"LLVM takes more than {_SECONDS} s to read the IR") from None
    rows: list[str] = []
    for key, piece in source.pieces(text).items():
        head, is_function, _ = piece.partition("\ndefine ")
        body = new.get(key, "").partition("\ndefine ")[2]
        kept = "\n" * head.count("\n") + f"\ndefine {body}"
        if is_function and body and kept.count("\n") == piece.count("\n"):
            del new[key]
            rows.append(kept)
        else:
            rows.append("\n" * piece.count("\n"))
    return "\n".join([*rows, *new.values(), ""])
