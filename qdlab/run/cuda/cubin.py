"""Read from a cubin which line of its PTX each instruction comes from.

`nvdisasm` prints either these or the live registers, and takes too long to start to be run twice. The table is a
DWARF line program, with one sequence for each function, which a relocation names.
"""

import io
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

_TABLE: Final = ".nv_debug_line_sass"


class Origin(NamedTuple):
    section: str
    """Of code, as in `.text.saxpy`."""
    address: int
    row: int
    """Of the PTX, from 0, for the instructions from that address on."""


def origins(cubin: bytes) -> list[Origin]:
    """In the order of their addresses within each section. Empty unless `ptxas` had `-lineinfo`."""
    from elftools.elf.elffile import ELFFile  # slow to load

    file: Any = ELFFile(io.BytesIO(cubin))
    if (table := file.get_section_by_name(_TABLE)) is None:
        return []
    found, starts = list[Origin](), _starts(file)
    section, start = next(starts, ("", 0))
    for state in _states(table.data()):
        if state.end_sequence:
            section, start = next(starts, ("", 0))
        else:
            found.append(Origin(section, start + state.address, state.line - 1))
    return found


def _starts(file: Any) -> Iterator[tuple[str, int]]:
    """The section and the address of each sequence."""
    tables = filter(None, (file.get_section_by_name(prefix + _TABLE) for prefix in (".rel", ".rela")))
    for each in sorted((each for table in tables for each in table.iter_relocations()), key=lambda at: at["r_offset"]):
        symbol = file.get_section_by_name(".symtab").get_symbol(each["r_info_sym"])
        yield file.get_section(symbol["st_shndx"]).name, symbol["st_value"] + each.entry.get("r_addend", 0)


def _states(table: bytes) -> list[Any]:
    from elftools.dwarf.lineprogram import LineProgram
    from elftools.dwarf.structs import DWARFStructs

    structs: Any = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
    header = structs.Dwarf_lineprog_header.parse_stream(stream := io.BytesIO(table))
    program: Any = LineProgram(header, stream, structs, stream.tell(), len(table))
    return [entry.state for entry in program.get_entries() if entry.state]
