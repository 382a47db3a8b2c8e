"""PTX's tokens, and the constant expressions that they form."""

import operator
import re
import struct
from collections.abc import Callable
from typing import Final

from qdlab.errors import SourceError
from qdlab.languages.ptx.model import Immediate

_COMMENT: Final = re.compile(r'("(?:[^"\\\n]|\\.)*")|//.*|/\*[\s\S]*?(?:\*/|\Z)|@@DWARF.*')
_TOKEN: Final = re.compile(
    r"[%$A-Za-z_][\w$]*(?:\.\w+(?:::\w+)*)*|\.[A-Za-z_]\w*(?:::\w+)*|0[xXfFdDbB]\w+|\.?\d[\w.]*(?:(?<=[eE])[-+]\d+)?"
    r'|"(?:[^"\\]|\\.)*"|<<|>>|\S',
    re.ASCII,
)
_INTEGER: Final = re.compile(r"(?:(0[xX][\da-fA-F]{1,16}|0[bB][01]{1,64}|[1-9]\d{0,19})|(0[0-7]{0,22}))U?")
_EXACT: Final = re.compile(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}")
_DECIMAL: Final = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_END: Final = ""
_BINARY: Final[dict[str, tuple[int, Callable[[int, int], int]]]] = {
    "|": (1, int.__or__),
    "^": (2, int.__xor__),
    "&": (3, int.__and__),
    "<<": (4, lambda a, b: a << (b & 63)),
    ">>": (4, lambda a, b: a >> (b & 63)),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
    "/": (6, lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)),
}


def is_name(token: str) -> bool:
    return token[:1].isascii() and (token[:1].isalpha() or token[:1] in ("%", "$", "_")) and token not in ("%", "$")


def is_directive(token: str) -> bool:
    return token[:1] == "." and token[1:2].isalpha()


class Tokens:
    def __init__(self, text: str) -> None:
        lines = _COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text).split("\n")
        self._tokens: list[str] = []
        self._rows: list[int] = []
        for row, line in enumerate(lines):
            found = _TOKEN.findall(line)
            self._tokens += found
            self._rows += [row] * len(found)
        self._tokens += [_END, _END]
        self._rows += (self._rows[-1:] or [0]) * 2
        self._at = 0
        self.next = self._tokens[0]

    @property
    def row(self) -> int:
        return self._rows[self._at]

    @property
    def after_next(self) -> str:
        return self._tokens[self._at + 1]

    def error(self, reason: str) -> SourceError:
        """At the token that was last taken."""
        return SourceError(reason, self._rows[max(self._at - 1, 0)] + 1)

    def expected(self, what: str) -> SourceError:
        found = f"`{self.next[:40]}`" if self.next else "the end of the file"
        reason = f"Expected {what}, and found {found}"
        return self.error(reason) if what.startswith(("`;`", "`,`")) else SourceError(reason, self.row + 1)

    def take(self) -> str:
        if (token := self.next) == _END:
            raise self.error("The file ends too soon")
        self._at += 1
        self.next = self._tokens[self._at]
        return token

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def require(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(f"`{token}`")

    def name(self) -> str:
        if not is_name(self.next):
            raise self.expected("a name")
        return self.take()

    def rest_of_line(self, row: int) -> list[str]:
        taken: list[str] = []
        while self.next and self.row == row:
            taken.append(self.take())
        return taken

    def skip_past(self, token: str) -> None:
        while self.take() != token:
            pass

    def integer(self, level: int = 0) -> int:
        value = self.constant(level).value
        if not isinstance(value, int):
            raise self.error("Expected an integer")
        return value

    def count(self) -> int:
        if not self.next[:1].isdecimal():
            raise self.expected("a number")
        return self.integer(level=9)

    def constant(self, level: int = 0) -> Immediate:
        """With only the operators that bind more tightly than `level`."""
        left = self._unary()
        while isinstance(left.value, int) and self.next in _BINARY and _BINARY[self.next][0] > level:
            own, apply = _BINARY[symbol := self.take()]
            if not (right := self.integer(own)) and symbol == "/":
                raise self.error("A constant is divided by zero")
            left = Immediate((apply(left.value, right) + (1 << 63)) % (1 << 64) - (1 << 63))
        return left

    def _unary(self) -> Immediate:
        if self.accept("("):
            inner = self.constant()
            self.require(")")
            return inner
        if self.accept("+"):
            return self._unary()
        if self.accept("-"):
            value, exact = self._unary()
            return Immediate(-value, exact and (exact[0] ^ 1 << (exact[1] - 1), exact[1]))
        if self.accept("~"):
            return Immediate(~self.integer(level=9))
        if self.accept("!"):
            return Immediate(int(not self.integer(level=9)))
        return self._literal()

    def _literal(self) -> Immediate:
        token = self.next
        if found := _INTEGER.fullmatch(token):
            value = Immediate(int(found[1], 0) if found[1] else int(found[2], 8))
        elif _EXACT.fullmatch(token):
            (number,) = struct.unpack(">f" if len(token) == 10 else ">d", bytes.fromhex(token[2:]))
            value = Immediate(number, (int(token[2:], 16), 4 * (len(token) - 2)))
        elif _DECIMAL.fullmatch(token) and not token.isdecimal():
            value = Immediate(float(token))
        elif token == "WARP_SZ":
            value = Immediate(32)
        else:
            raise self.expected("an operand")
        self.take()
        return value
