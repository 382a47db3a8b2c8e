"""The user's text: its modules, its functions' names, and errors shown at its lines."""

import math
import re
from itertools import islice
from typing import Final

_SEPARATOR: Final = re.compile(r"\s*// -----\s*")
_STRING: Final = r'"(?:[^"\\\n]|\\.)*"'
_LOCATION_START: Final = re.compile(rf"{_STRING}|//.*|(?<![=\s])(\s+loc\()")
_PARAMETER: Final = re.compile(r"//.*|%([\w$.-]+)\s*:")
_SHAPE: Final = r"((?:\d{1,20}x)+)[a-z]+(\d{1,8})?"
_SPLAT: Final = re.compile(rf"dense<[^<>\n]{{0,64}}>\s*:\s*\w+<{_SHAPE}|memref<{_SHAPE}[^=\n]{{0,200}}=\s*dense<")
_BRACKET: Final = re.compile(rf"{_STRING}|[()]")


def modules(text: str) -> list[str]:
    """The parts between `// -----` lines that hold any code, each padded so that its lines keep their numbers."""
    lines = text.split("\n")
    cuts = [-1, *(at for at, line in enumerate(lines) if _SEPARATOR.fullmatch(line)), len(lines)]
    parts = [(start + 1, lines[start + 1 : end]) for start, end in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
    return [
        "\n" * start + "\n".join(part).rstrip() + "\n"
        for start, part in parts
        if any(line.strip() and not line.lstrip().startswith("//") for line in part)
    ]


def locations(text: str) -> list[tuple[int, int]]:
    """The spans of the `loc(...)` that follow operations and arguments."""
    spans: list[tuple[int, int]] = []
    at = 0
    while found := _LOCATION_START.search(text, at):
        at, depth = found.end(), int(found[1] is not None)
        while depth and (bracket := _BRACKET.search(text, at)):
            at, depth = bracket.end(), depth + {"(": 1, ")": -1}.get(bracket[0], 0)
        if found[1] and not depth:
            spans.append((found.start(), at))
    return spans


def without_locations(text: str) -> str:
    """Blank out locations that the text brings along, so that the parser gives each operation its own line."""
    if "loc(" not in text:
        return text
    pieces, end = list[str](), 0
    for start, stop in locations(text):
        pieces += (text[end:start], re.sub(r"[^\n]", " ", text[start:stop]))
        end = stop
    return "".join(pieces) + text[end:]


def parameter_names(text: str, function: str, count: int) -> list[str]:
    head = re.search(rf'(?:func|thread)\s+(?:\w+\s+)*@"?{re.escape(function)}"?\s*(?:\(|domain\b)', text)
    declared = _PARAMETER.finditer(text, head.end() if head else len(text))
    names = list(islice((found[1] for found in declared if found[1]), count))
    return names if len(set(names)) == count else [f"arg{at}" for at in range(count)]


def resource_section(text: str) -> str:
    """The end of a file, which printing in local scope drops."""
    return "".join(text.partition("\n{-#")[1:])


def resources(text: str) -> dict[str, str]:
    """Each blob at the end of the file, as the dense constant that it stands for. Its first word is its alignment."""
    blobs = re.findall(r'([\w$.-]+)"?\s*:\s*"0x\w{8}(\w*)"', text.partition("{-#")[2])
    return {name: f'dense<"0x{digits}">' for name, digits in blobs}


def largest_splat(text: str) -> tuple[int, int]:
    """Its bytes once it is written out, and its line. It is short in the text, whatever its shape."""
    largest, start = 0, 0
    for found in _SPLAT.finditer(text) if "dense<" in text else ():
        count = math.prod(map(int, (found[1] or found[3]).split("x")[:-1]))
        size = count * math.ceil(int(found[2] or found[4] or 64) / 8)
        largest, start = max((largest, start), (size, found.start()))
    return largest, text.count("\n", 0, start) + 1


def entry_of_run_line(text: str) -> str | None:
    found = re.search(r"^\s*//.*\s(?:-e[ =]|--?entry-point=)([\w.$]+)", text, re.MULTILINE)
    return found[1] if found else None


def with_caret(text: str, line: int, column: int) -> str:
    lines = text.split("\n")
    if not 0 < line <= len(lines):
        return ""
    before = lines[line - 1].encode()[: max(column - 1, 0)].decode(errors="ignore")
    start = max(len(before) - 100, 0)
    shown = lines[line - 1][start : start + 200]
    return f"{line:>5} | {shown.expandtabs(4)}\n{'':>5} | {' ' * len(before[start:].expandtabs(4))}^"
