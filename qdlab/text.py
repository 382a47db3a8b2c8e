"""Characters that cannot be seen, or that act on a terminal, and their escapes."""

import re
import unicodedata
from typing import Final

_CONTROL: Final = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_ESCAPE: Final = re.compile(rb"\\([0-9A-F]{2}|.)")


def printable(text: str) -> str:
    """Spell out the characters with which a trace could take over a terminal, or reorder what is read."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def invisible_in(line: str) -> str | None:
    """Names the first that looks like a space, or like nothing, and is not."""
    for character in line:
        if character != " " and unicodedata.category(character) in ("Zs", "Cf"):
            name = "non-breaking space" if character == "\xa0" else unicodedata.name(character).lower()
            return f"{name} (U+{ord(character):04X})"
    return None


def unescaped(text: str) -> str:
    """Of a string as MLIR and LLVM print it."""

    def byte(found: re.Match[bytes]) -> bytes:
        return bytes.fromhex(found[1].decode()) if len(found[1]) == 2 else found[1]

    return _ESCAPE.sub(byte, text.encode()).decode(errors="replace")
