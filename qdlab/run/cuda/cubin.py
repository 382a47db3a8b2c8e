"""Read from a cubin which line of its PTX each instruction comes from.

`nvdisasm` prints either these or the live registers, and takes too long to start to be run twice. The table is a
DWARF 2 line program, with one sequence for each function, which a relocation names.
"""

import itertools
import struct
from collections.abc import Iterator
from typing import Final, NamedTuple

_TABLE: Final = ".nv_debug_line_sass"
_SECTION: Final = struct.Struct("<IIQQQQIIQQ")
_SYMBOL: Final = struct.Struct("<IBBHQQ")
_COPY, _ADVANCE_PC, _ADVANCE_LINE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2


class Origin(NamedTuple):
    section: str
    """Of code, as in `.text.saxpy`."""
    address: int
    row: int
    """Of the PTX, from 0, for the instructions from that address on."""


class _Bytes:
    def __init__(self, data: bytes, at: int) -> None:
        self.data, self.at = data, at

    def number(self, size: int) -> int:
        self.at += size
        return int.from_bytes(self.data[self.at - size : self.at], "little")

    def leb128(self, *, signed: bool = False) -> int:
        value = 0
        for shift in itertools.count(0, 7):
            byte = self.number(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (1 << shift + 7) if signed and byte & 0x40 else value
        raise AssertionError


def _string(table: bytes, at: int) -> str:
    return table[at : table.index(0, at)].decode(errors="replace")


def origins(cubin: bytes) -> list[Origin]:
    """In the order of their addresses within each section. Empty unless `ptxas` had `-lineinfo`."""
    (start,), (count, names_at) = struct.unpack_from("<Q", cubin, 0x28), struct.unpack_from("<HH", cubin, 0x3C)
    headers = list(_SECTION.iter_unpack(cubin[start : start + count * _SECTION.size]))
    contents = [cubin[offset : offset + size] for _, _, _, _, offset, size, *_ in headers]
    names = [_string(contents[names_at], header[0]) for header in headers]
    sections = dict(zip(names, contents, strict=True))
    if _TABLE not in sections:
        return []
    symbols: list[tuple[int, ...]] = list(_SYMBOL.iter_unpack(sections[".symtab"]))
    starts: dict[int, tuple[str, int]] = {}
    for prefix, layout in ((".rel", "<QII"), (".rela", "<QIIq")):
        for offset, _kind, symbol, *addend in struct.iter_unpack(layout, sections.get(prefix + _TABLE, b"")):
            section, value = symbols[int(symbol)][3:5]
            starts[offset] = names[section], value + sum(addend)
    return [Origin(section, address, line - 1) for section, address, line in _run(sections[_TABLE], starts)]


def _run(table: bytes, starts: dict[int, tuple[str, int]]) -> Iterator[tuple[str, int, int]]:
    _length, _version, header, step, _is_statement, base, span, first_special = struct.unpack_from("<IHIBBbBB", table)
    operands = table[15 : 15 + first_special - 1]
    program, section, address, line = _Bytes(table, 10 + header), "", 0, 1
    while program.at < len(table):
        code = program.number(1)
        if code >= first_special:
            address += (code - first_special) // span * step
            line += base + (code - first_special) % span
            yield section, address, line
        elif code == 0:
            size, extended = program.leb128(), program.number(1)
            where, value = program.at, program.number(size - 1)
            if extended == _SET_ADDRESS:
                section, address = starts.get(where, ("", 0))
                address += value
            elif extended == _END_SEQUENCE:
                line = 1
        elif code == _COPY:
            yield section, address, line
        elif code == _ADVANCE_PC:
            address += program.leb128() * step
        elif code == _ADVANCE_LINE:
            line += program.leb128(signed=True)
        elif code == _CONST_ADD_PC:
            address += (255 - first_special) // span * step
        elif code == _FIXED_ADVANCE_PC:
            address += program.number(2)
        else:
            for _ in range(operands[code - 1]):
                program.leb128()
