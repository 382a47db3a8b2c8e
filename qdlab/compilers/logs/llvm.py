"""How LLVM's dumps fit together.

A function's dump refers to metadata and attribute groups by numbers that only a module's dump explains. So once a log
has such dumps, every function is taken bare: with its own attributes spelled out, and with no metadata.
"""

import re
from collections.abc import Callable
from typing import Final

from qdlab.compilers.logs.headings import Dump
from qdlab.compilers.logs.history import Pieces
from qdlab.languages.llvm import debug_info, dumps, logged, source, syntax

HEADER: Final = ""
_END: Final = {"end": "; End."}
_NUMBERED: Final = re.compile(r",? ![\w.]+ !\d+| #\d+(?=$|[ ,])", re.MULTILINE)
_SCOPE_MARK: Final = re.compile(r"\n.*call void @llvm\.experimental\.noalias\.scope\.decl\(.*")
_ATTRIBUTES: Final = re.compile(r"(; Function Attrs: (.*)\n(?:define|declare) .*?) #\d+(?=$| )", re.MULTILINE)
_SIGNATURE: Final = re.compile(r"\ndefine .*")
_BLOCK: Final = re.compile(rf"\n+(?={syntax.NAME}:)")
_DEFINITION: Final = re.compile(rf"^(?:  %({syntax.NAME}) = (\w+)|({syntax.NAME}):)", re.MULTILINE)
_TARGET: Final = re.compile(rf"label (%{syntax.NAME})")
_USE: Final = re.compile(rf"%({syntax.NAME})")


def bare(text: str) -> str:
    text = _ATTRIBUTES.sub(r"\1 \2", debug_info.without_records(text))
    return _NUMBERED.sub("", _SCOPE_MARK.sub("", text))


def module_in(dump: Dump) -> str | None:
    """None if it refers to what its end would have defined."""
    printed = dump.text()
    text = dumps.ir_at_start(printed)
    groups, nodes = re.findall(r" (#\d+)\b", text), re.findall(r"[ {(](!\d+)\b", text[-100_000:])
    last = [max(names, key=lambda name: int(name[1:])) for names in (groups, nodes) if names]
    is_whole = all(re.search(rf"^(?:attributes )?{name} = ", text, re.MULTILINE) for name in last)
    is_open = re.match(r"\s*(?:;|define |declare |attributes |[@!%])", printed.lstrip()[len(text) :])
    return (
        logged.MARK + text
        if is_whole and not (is_open and not is_open.string.lstrip().startswith("; ModuleID"))
        else None
    )


class Syntax:
    def __init__(self, *, is_bare: bool) -> None:
        self._is_bare = is_bare
        self._globals: tuple[str, set[str]] = "", set()

    def pieces(self, dump: Dump) -> Pieces | None:
        if dump.shows == "functions":
            found = source.pieces("\n\n" + bare(dumps.ir_at_start(dump.text())).replace("\n}\n;", "\n}\n\n;"))
            return {key: text for key, text in found.items() if key.startswith("@")} or None
        if (text := module_in(dump)) is None:
            return None
        if not self._is_bare:
            return source.pieces(text)
        found = source.pieces(text)
        return {key: bare(text) for key, text in found.items() if key == HEADER or key.startswith("@")} | _END

    def frame(self, module: Pieces | None, functions: Pieces) -> Pieces:
        *most, last = (module or {HEADER: logged.MARK.rstrip()} | _END).items()
        return dict(most) | functions | dict([last])

    def fitted(self, dump: Dump, module: Pieces, later: Callable[[], Pieces | None]) -> Pieces | None:
        found = self.pieces(dump) if dump.shows == "functions" else _with_loop(dump, module)
        for key, text in list((found or {}).items()):
            if found and text != module.get(key):
                found |= self._needed(text, module, later)
        return found

    def _needed(self, text: str, module: Pieces, later: Callable[[], Pieces | None]) -> Pieces:
        """A pass on a function may add a declaration or a table, which only the next dump of the module shows."""
        if self._globals[0] is not module[HEADER]:
            self._globals = module[HEADER], logged.globals_in(module[HEADER])
        found, waiting = Pieces(), syntax.symbols(text)
        while waiting:
            name = waiting.pop()
            if name in module or name in found or name in self._globals[1] or (ahead := later()) is None:
                continue
            line = re.search(rf"^{re.escape(name)} = .*", ahead[HEADER], re.MULTILINE)
            if piece := f"\n{line[0]}" if line else ahead.get(name):
                found[name] = piece
                waiting += syntax.symbols(piece)
        return found

    def outdated(self, module: Pieces, changed: Pieces) -> set[str]:
        resigned = [key for key, text in changed.items() if key in module and _differ_in_type(text, module[key])]
        return {key for name in resigned for key, text in module.items() if key != name and f"{name}(" in text}


def _differ_in_type(*functions: str) -> bool:
    one, other = ("".join(_SIGNATURE.findall(text)) for text in functions)
    return one != other and _parameter_types(one) != _parameter_types(other)


def _parameter_types(head: str) -> list[str]:
    words = syntax.split(syntax.plain(head).removesuffix("{"), " ")
    parameters = next((syntax.call_parts(word)[1] for word in words if word.startswith("@")), list[str]())
    return [syntax.split(each, " ")[0] for each in parameters]


def _blocks(body: str) -> dict[str, str]:
    blocks = (block.strip("\n") for block in _BLOCK.split(f"\n{body}"))
    return {"" if block[0] == " " else block.partition(":")[0]: block for block in blocks if block}


def _with_loop(dump: Dump, module: Pieces) -> Pieces | None:
    """A loop's dump has its blocks, its preheader and its exits. They fit only if the rest can be as it was."""
    key = next((key for unit in dump.units for key in (f"@{unit}", f'@"{unit}"') if key in module), None)
    printed = re.match(r"(?:(?:[ ;].*|\S+:(?: +;.*)?|)\n)*", dump.text().lstrip())
    if key is None or printed is None or not printed[0].count("; Exit blocks"):
        return None
    head, _, rest = module[key].partition(" {\n")
    old = _blocks(rest.removesuffix("}"))
    new = _blocks(re.sub(r"^;.*\n", "", bare(printed[0]), flags=re.MULTILINE))
    if any(label not in old or _TARGET.findall(text) != _TARGET.findall(old[label]) for label, text in new.items()):
        return None
    body = "\n\n".join((old | new).values())
    before, after = (_DEFINITION.findall(text) for text in (rest, body))
    if _numbers(before) != _numbers(after):
        return None
    outside = set(_USE.findall("\n".join(text for label, text in old.items() if label not in new)))
    if {each for each in before if each[0] in outside} != {each for each in after if each[0] in outside}:
        return None
    return {key: f"{head} {{\n{body}\n}}"}


def _numbers(definitions: list[tuple[str, str, str]]) -> list[str]:
    return [name for value, _, label in definitions if (name := value or label).isdecimal()]
