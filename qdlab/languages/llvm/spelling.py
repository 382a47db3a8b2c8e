"""Respell LLVM 24's text for llvmlite, whose LLVM 22 knows float literals only in the older forms."""

import re
import struct
from typing import Final

from qdlab.languages.llvm.layout import machine_kind
from qdlab.run.values import float_bits

_TOKEN: Final = re.compile(
    r'"[^"]*"|;.*|[%@!#][-\w.$]+|\b(half|bfloat|float|double)\b'
    r"|(?<![\w.])(f0x[0-9A-Fa-f]+|[-+](?:inf|qnan|s?nan\(0x[0-9A-Fa-f]+\))|[-+]?\d+\.\d*(?:[eE][-+]?\d+)?)"
)
_FORMATS: Final = {"half": (16, 10), "bfloat": (16, 7), "float": (32, 23), "double": (64, 52)}
_ATTRIBUTES: Final = re.compile(r"^(attributes #\d+ = \{)(.*)\}$", re.MULTILINE)


def for_llvm_22(text: str) -> str:
    kind = "double"

    def respell(token: re.Match[str]) -> str:
        nonlocal kind
        kind = token[1] or kind  # a literal has the float type that was named last
        return _old_form(_bits(token[2], kind), kind) if token[2] else token[0]

    def known(group: re.Match[str]) -> str:
        """Keyword attributes come and go between releases. Those that code generation must heed are old."""
        kept = re.findall(r'"[^"]*"(?:="[^"]*")?|\b(?:convergent|noreturn|noinline|alwaysinline)\b', group[2])
        return f"{group[1]} nounwind {' '.join(kept)} }}"

    return _ATTRIBUTES.sub(known, _TOKEN.sub(respell, text))


def _bits(literal: str, kind: str) -> int:
    width, precision = _FORMATS[kind]
    if literal.startswith("f0x"):
        return int(literal[1:], 16)
    if literal[1].isalpha():
        sign, infinity = (literal[0] == "-") << (width - 1), (1 << (width - 1)) - (1 << precision)
        quiet = literal[1] in "qn"
        payload = int(literal[literal.index("(") + 1 : -1], 16) if "(" in literal else 0
        return sign | infinity | quiet << (precision - 1) | payload
    return float_bits(float(literal), machine_kind(kind))


def _old_form(bits: int, kind: str) -> str:
    if kind in ("half", "bfloat"):
        return f"0x{'H' if kind == 'half' else 'R'}{bits:04X}"
    if kind == "float" and bits >> 23 & 0xFF == 0xFF:  # by hand, since converting would make a signalling NaN quiet
        bits = (bits >> 31) << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29
    elif kind == "float":
        (bits,) = struct.unpack("<Q", struct.pack("<d", *struct.unpack("<f", struct.pack("<I", bits))))
    return f"0x{bits:016X}"
