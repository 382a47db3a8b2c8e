"""Characters that cannot be seen, or that act on a terminal."""

import re
import unicodedata
from typing import Final

_CONTROL: Final = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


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
