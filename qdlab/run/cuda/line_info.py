"""Find out from LLVM which instruction each line of PTX comes from, and read the lines that PTX gives itself.

A module is given debug information in which an instruction's line is its number in the module. LLVM carries that
through its passes into `.loc`, and debug information changes no code.
"""

import re
from collections.abc import Callable, Sequence
from typing import Final, TypeVar

Place = tuple[str, int]
_Where = TypeVar("_Where")
_NUMBERED: Final = "qdlab-instructions"
"""The file that those lines are in. It ends with the number of instructions."""
_INSTRUCTION: Final = re.compile(r"  [^ \]#;]")
_VERSION: Final = '!"Debug Info Version"'
_FILE: Final = re.compile(r'^\s*\.file\s+(\d+) "(.*)"', re.MULTILINE)
_LINE: Final = re.compile(r"\s*\.loc\s+(\d+) (\d+)(?:.*inlined_at (\d+) (\d+))?")
_SECTIONS: Final = re.compile(r"^\s*\.section\s+\.debug_\w+\s*\{[^}]*\}", re.MULTILINE)
_ONLY_FOR_DEBUGGERS: Final = re.compile(r"\s*\.file\s|\$L__(?:tmp|func_begin|func_end)\d+:$")


def numbered(llvm: str, reprint: Callable[[str], str]) -> str:
    """`reprint` reads a module and prints it, so that it has LLVM's own layout."""
    lines = reprint(llvm.replace(_VERSION, '!"dropped"')).split("\n")  # with no version, LLVM drops what there was
    first = 1 + max((int(found[1]) for line in lines if (found := re.match(r"!(\d+) = ", line))), default=0)
    nodes: list[str] = []

    def node(text: str) -> str:
        nodes.append(f"!{first + len(nodes)} = {text}")
        return f"!{first + len(nodes) - 1}"

    total = sum(bool(_INSTRUCTION.match(line)) for line in lines)
    file = node(f'!DIFile(filename: "{_NUMBERED} {total}", directory: "")')
    unit = node(f"distinct !DICompileUnit(language: DW_LANG_C, file: {file}, emissionKind: DebugDirectivesOnly)")
    kind, version = node("!DISubroutineType(types: !{})"), node(f"!{{i32 2, {_VERSION}, i32 3}}")
    count, scope = 0, ""
    for at, line in enumerate(lines):
        if line.startswith("define "):
            fields = f"file: {file}, type: {kind}, unit: {unit}, spFlags: DISPFlagDefinition"
            scope = node(f'distinct !DISubprogram(name: "f{at}", {fields})')
            lines[at] = f"{line.removesuffix('{')}!dbg {scope} {{"
        elif _INSTRUCTION.match(line):
            count += 1
            if not (line.endswith("[") or lines[at + 1].startswith("   ")):  # as a `switch` goes on
                lines[at] = f"{line}, !dbg {node(f'!DILocation(line: {count}, scope: {scope})')}"
    return "\n".join([*lines, *nodes, f"!llvm.dbg.cu = !{{{unit}}}", f"!llvm.module.flags = !{{{version}}}", ""])


def of_ptx(text: str, is_users: Callable[[str], bool]) -> list[tuple[str, Place | None]]:
    """Its lines without the debug information, each with the user's place that it gives."""
    files = {number: path for number, path in _FILE.findall(text) if is_users(path)}
    lines: list[tuple[str, Place | None]] = []
    place: Place | None = None
    is_inline = False
    for line in _SECTIONS.sub("", text).rstrip().split("\n"):
        if line.endswith(" inline asm"):
            is_inline = line.endswith("begin inline asm")
        if found := _LINE.match(line):
            # LLVM counts the lines of inline assembly as further lines of the source.
            candidates = () if is_inline else ((found[1], found[2]), (found[3], found[4]))
            place = next(((files[file], int(row)) for file, row in candidates if file in files and int(row)), place)
        elif not _ONLY_FOR_DEBUGGERS.match(line):
            place = None if line.startswith("}") else place
            lines.append((line, place))
    return lines


def traced(ptx: str, llvm: Sequence[str], places: Sequence[_Where | None]) -> tuple[str, list[_Where | None]]:
    """The PTX of a `numbered` module, as it would be of a plain one, and the place of each of its lines.

    `llvm` are lines that end with the module's, and `places` are theirs. Any other PTX stays as it is.
    """
    total = re.search(rf'^\s*\.file\s+\d+ ".*{_NUMBERED} (\d+)"', ptx, re.MULTILINE)
    if total is None:
        return ptx, [None] * len(ptx.rstrip("\n\0").split("\n"))
    known = [place for line, place in zip(llvm, places, strict=True) if _INSTRUCTION.match(line)]
    before = len(known) - int(total[1])
    lines = of_ptx(ptx, lambda _path: before >= 0)
    return "".join(f"{line}\n" for line, _ in lines), [known[before + at[1] - 1] if at else None for _, at in lines]
