"""A step from a log may come from any release of LLVM. Ours reads it only when it is to be executed."""

import functools
import re
import time
from typing import Final

from qdlab.errors import CannotRun
from qdlab.languages.llvm import process, source, syntax
from qdlab.run.child import Died

MARK: Final = "; From a log.\n"
"""The first line of such a step."""
_SECONDS: Final = 120
_GLOBAL: Final = re.compile(rf"^(@{syntax.NAME}) = ", re.MULTILINE)
_COMMENT: Final = re.compile(r"^;.*", re.MULTILINE)


def globals_in(header: str) -> set[str]:
    return set(_GLOBAL.findall(header))


def _lacking(pieces: dict[str, str]) -> dict[str, str]:
    """For each piece that needs a function or a global which the log does not show, its name."""
    known = pieces.keys() | globals_in(pieces[""])
    mentions = {key: set(syntax.symbols(_COMMENT.sub("", text))) for key, text in pieces.items() if key[:1] == "@"}
    found: dict[str, str] = {}
    users: dict[str, list[str]] = {}
    for key, names in mentions.items():
        for name in names:
            users.setdefault(name, []).append(key)
    waiting = [(name, name) for name in sorted(users) if name not in known and not name.startswith("@llvm.")]
    for name, cause in waiting:
        for user in (user for user in users.get(name, ()) if user not in found):
            found[user] = cause
            waiting.append((user, cause))
    return found


def upgraded(text: str, entry: str | None) -> str:
    """As our LLVM prints it, with each function on the rows that it had, and the rest after them."""
    made, lacking = _upgraded(text)
    if entry in lacking:
        raise CannotRun(f"`{entry}` needs `{lacking[entry]}`, which the log does not show. Add -print-module-scope")
    return made


@functools.lru_cache(maxsize=8)
def _upgraded(text: str) -> tuple[str, dict[str, str]]:
    old = source.pieces(text)
    lacking = _lacking(old)
    whole = "\n".join(piece for key, piece in old.items() if key not in lacking)
    try:
        with process.borrow(time.monotonic() + _SECONDS) as child:
            new = source.pieces(child.call(process.SERVER + "parse", whole, "log"))
    except (process.Refused, Died) as error:
        raise CannotRun(f"LLVM does not take the IR that the log gives ({process.reason(error)})") from None
    except TimeoutError:
        raise CannotRun(f"LLVM takes more than {_SECONDS} s to read the IR") from None
    rows: list[str] = []
    for key, piece in old.items():
        head, is_function, _ = piece.partition("\ndefine ")
        body = new.get(key, "").partition("\ndefine ")[2]
        kept = "\n" * head.count("\n") + f"\ndefine {body}"
        if is_function and body and kept.count("\n") == piece.count("\n"):
            del new[key]
            rows.append(kept)
        else:
            rows.append("\n" * piece.count("\n"))
    return "\n".join([*rows, *new.values(), ""]), lacking
