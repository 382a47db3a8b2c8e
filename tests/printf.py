"""C's printf, over arguments that are given as bits."""

import re
import struct
from collections.abc import Callable
from typing import Final

_CONVERSION: Final = re.compile(r"%([-+ #0]*)(\*|\d*)(\.\*|\.\d*)?(hh|h|ll|l|z|j|t)?(.)", re.DOTALL)
_WIDTHS: Final = {"hh": 8, "h": 16, None: 32}
_WIDEST: Final = 4096


class Unprintable(Exception):
    """The message is a conversion that is not supported."""


def _signed(word: int, width: int) -> int:
    return (word & (1 << width) - 1) - ((word >> (width - 1) & 1) << width)


def formatted(template: str, take: Callable[[int], int], string: Callable[[int], str]) -> str:
    """`take` gives the next argument, which has that many bytes. `string` reads the text at a pointer."""

    def convert(found: re.Match[str]) -> str:
        flags, width, precision, length, letter = found.groups()
        width = str(_signed(take(4), 32)) if width == "*" else width
        precision = f".{max(_signed(take(4), 32), 0)}" if precision == ".*" else precision or ""
        if max(abs(int(width or 0)), int(precision[1:] or 0)) > _WIDEST:
            raise Unprintable(found[0])
        head, size = f"%{flags}{width}{precision}", _WIDTHS.get(length, 64)
        if letter in "diuxXo":
            word = take(max(size, 32) // 8)
            return (head + letter) % (_signed(word, size) if letter in "di" else word & (1 << size) - 1)
        if letter in "feEgGF":
            return (head + letter) % struct.unpack("<d", struct.pack("<Q", take(8)))
        if letter in "sc":
            return f"{head}s" % (string(take(8)) if letter == "s" else chr(take(4) & 255))
        if letter != "%":
            raise Unprintable(found[0])
        return "%"

    return _CONVERSION.sub(convert, template)
