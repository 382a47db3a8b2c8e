"""The user's text, and which of its lines each line of LLVM's print of it comes from."""

import re
from collections.abc import Iterator
from typing import Final

from qdlab.errors import EditError
from qdlab.ir.model import Location
from qdlab.languages.llvm import process, syntax
from qdlab.run.child import Died
from qdlab.trace import Failure

_COMMENT: Final = re.compile(r'("[^"]*")|;.*')
_STATEMENT: Final = re.compile(
    rf"(?:{syntax.NAME}:\s*)?(?:%{syntax.NAME}\s*=|(?:store|br|ret|switch|call|(?:must|no)?tail|invoke|unreachable|fence"
    r"|resume|indirectbr)\b(?![-\w.$]*:))"
)
_BETWEEN_PIECES: Final = re.compile(r"\n(?=\n(?:;.*\n)*(?:define |declare |attributes #|!))")
_FUNCTION: Final = re.compile(rf"\n(?:define|declare) [^@\n]*(@{syntax.NAME})")
_PARSE_ERROR: Final = re.compile(r"<string>:(\d+):(\d+): error: (.*)")


def without_folders(text: str) -> str:
    """Front ends record where the source was, and a trace holds no absolute path."""
    if '"/' not in text and "'/" not in text:
        return text
    text = re.sub(r'(\bdirectory: ")/[^"]*"', r'\1."', text)
    return re.sub(r"""((?:\bfilename: |source_filename = |; ModuleID = )["'])/[^"'\n]*/""", r"\1", text)


def pieces(printed: str) -> dict[str, str]:
    """The lines before the functions, each function by its name, and the groups of lines after them."""
    first, *others = _BETWEEN_PIECES.split(printed.rstrip("\n"))
    found = {"": first}
    for text in others:
        name = _FUNCTION.search(text)
        key = name[1] if name else text[:3]
        found[key if key not in found else f"{key} {len(found)}"] = text
    return found


def _statements(text: str) -> Iterator[tuple[tuple[str, int], int]]:
    """Each global, function and instruction, as its owner's name and its place in that, with its line from 0."""
    owner, count = "", 0
    for at, whole in enumerate(text.split("\n")):
        line = _COMMENT.sub(lambda found: found[1] or "", whole).strip()
        if line.startswith(("define ", "declare ", "@")) and (names := syntax.symbols(line)):
            owner, count = syntax.bare(names[0]), 0
            yield (owner, 0), at
        elif owner and _STATEMENT.match(line):
            count += 1
            yield (owner, count), at


def origins(written: str, printed: str) -> dict[int, int]:
    """For the lines of `printed`, those of `written`; both from 0. Calls of `llvm.dbg` are printed as records."""
    lines = dict(_statements(re.sub(r"^.*call void @llvm\.dbg\..*", "", written, flags=re.MULTILINE)))
    return {at: lines[key] for key, at in _statements(printed) if key in lines}


def edit_error(message: str, text: str) -> EditError:
    found = refusal(message, text, "")
    return EditError(f"{found.message.rstrip('.')}.", found.where and found.where.line)


def of_edit(text: str, deadline: float, name: str = "edit") -> str:
    """As LLVM prints it. Raises EditError."""
    try:
        with process.borrow(deadline) as child:
            return child.call(process.SERVER + "parse", text, name)
    except process.Refused as refused:
        raise edit_error(str(refused), text) from None
    except (Died, TimeoutError):
        raise EditError("LLVM could not read it.") from None


def refusal(message: str, text: str, file: str) -> Failure:
    """The parser names a line. The verifier only quotes the instructions that it objects to."""
    lines = text.split("\n")
    if found := _PARSE_ERROR.search(message):
        number = min(int(found[1]), len(lines))
        caret = f"\n{' ' * (int(found[2]) - 1)}^" if number > 1 and int(found[2]) < 200 else ""
        return Failure("compile-error", found[3][:300], Location(file, number), lines[number - 1][:200] + caret)
    first, *quoted = message.strip().split("\n")
    squeezed = ["".join(syntax.plain(line).split()) for line in lines]
    quoted = quoted[1::-1] if first.startswith("Instruction does not dominate") else quoted
    wanted = ["".join(syntax.plain(line).split()) for line in quoted]
    wanted += [f"{line.removeprefix('label%')}:" for line in wanted if line.startswith("label%")]
    number = next((squeezed.index(line) + 1 for line in wanted if line and line in squeezed), 0)
    where = Location(file, number) if number else None
    return Failure("compile-error", first.rstrip("!")[:300], where, "\n".join(line[:200] for line in quoted[:4]))
