"""Which modules this CPU lays out as their own target would."""

import re
from collections.abc import Sequence
from typing import Final

from qdlab.errors import CannotRun
from qdlab.languages.llvm import library, syntax
from qdlab.languages.llvm.layout import bits, is_vector, lanes
from qdlab.languages.llvm.module import Function, Module
from qdlab.languages.llvm.pointers import Pointers

_MEMORY: Final = re.compile(r"\bptr\b")
_WIDTH_SHOWS: Final = re.compile(
    r"ptrtoint|inttoptr|ptrtoaddr|ptrmask|addrspacecast|x ptr\b[^>]*\]|\{ [^}]*\bptr\b|(?:global|constant) ptr"
    r"|(?:load|store|getelementptr)(?: [a-z]+)* (?:<\d+ x )?ptr\b"
)
"""A pointer's bits, or a pointer in memory."""
_ALIGNMENTS: Final = {"i64": ("i64", "32", "64"), "double": ("f64", "64", "64"), "i128": ("i128", "64", "128")}
"""For a field's type: its name in a data layout, its alignment there by default, and that here."""


def require_supported(module: Module, reached: set[str]) -> None:
    """A target may be any, so long as the code does nothing that would show it."""
    stated, functions = module.data_layout, [each for name, each in module.defined.items() if name in reached]
    variables = [module.lines[each.line] for name, each in module.globals.items() if name in reached]
    text = "\n".join([*(line for each in functions for line in each.lines), *variables])
    types = [kind for name, kind in module.types.items() if name in text]
    types += [kind for name, kind in module.types.items() if types and name in "".join(types)]
    spaces = {"0", *([] if module.kernels else re.findall(r"addrspace\((\d+)\)", text))}
    is_narrow = any(module.index_bits(space) != 64 for space in spaces)
    if is_narrow and (module.kernels or _WIDTH_SHOWS.search("\n".join([text, *types]))):
        raise CannotRun("its pointers do not have 64 bits, and it stores or converts one")
    if "E" in stated and _shows_byte_order(module, functions):
        raise CannotRun("its target is big-endian, and it reads bytes as another type than they were written as")
    uses_memory = _MEMORY.search(text) is not None
    structs = "\n".join([*types, *re.findall(r"\{ .* \}", syntax.SYMBOL.sub("", text))])
    for kind, (name, default, ours) in _ALIGNMENTS.items() if uses_memory else ():
        if stated.get(name, [default])[0] != ours and _would_move(module, structs, kind):
            raise CannotRun(f"its data layout aligns a field of type `{kind}` as no x86-64 target does")


def _shows_byte_order(module: Module, functions: Sequence[Function]) -> bool:
    for each in (each for function in functions for each in function):
        if each.opcode == "bitcast" and lanes(each.type)[0] != lanes(each.operands[0].type)[0]:
            return True
        if library.COPY.fullmatch(each.callee) or re.match("@(?:str|mem|bcmp)", each.callee):
            return True
    pointers = Pointers(module)
    for place in pointers.reads.keys() | pointers.writes.keys():
        kinds = [each.type for each in (*pointers.reads[place], *pointers.writes[place]) if each.type]
        if (variable := module.globals.get(place)) and variable.initial and not variable.is_blank:
            kinds.append(re.sub(r"\[\d+ x |\]", "", variable.type))
        widths = {bits(lanes(kind)[1]) if is_vector(kind) else bits(kind) for kind in kinds}
        if len(widths) > 1 or any(not width or (width % 8 and width > 1) for width in widths):
            return True
    return False


def _would_move(module: Module, structs: str, kind: str) -> bool:
    """Whether a struct has such a field beside one of another size, which alignment may part them by."""
    size = module.layout.size(kind)
    for line in structs.splitlines():
        fields = re.findall(r"\b(?:i\d+|half|float|double|ptr)\b|%", line)
        if kind in fields and any(each == "%" or module.layout.size(each) != size for each in fields):
            return True
    return False
