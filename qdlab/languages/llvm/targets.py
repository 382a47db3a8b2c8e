"""Which modules this CPU lays out as their own target would."""

import re
from typing import Final

from qdlab.errors import CannotRun
from qdlab.languages.llvm import syntax
from qdlab.languages.llvm.module import Module

_DATA_LAYOUT: Final = re.compile(r'^target datalayout = "(.*)"', re.MULTILINE)
_MEMORY: Final = re.compile(r"\bptr\b")
_ALIGNMENTS: Final = {"i64": ("i64", "32", "64"), "double": ("f64", "64", "64"), "i128": ("i128", "64", "128")}
"""For a field's type: its name in a data layout, its alignment there by default, and that here."""


def require_supported(module: Module, reached: set[str]) -> None:
    """A target may be any, so long as the code does nothing that would show it."""
    found = _DATA_LAYOUT.search(module.text)
    stated = {name: sizes for name, *sizes in (each.split(":") for each in (found[1] if found else "").split("-"))}
    functions = [each for name, each in module.defined.items() if name in reached]
    variables = [module.lines[each.line] for name, each in module.globals.items() if name in reached]
    text = "\n".join([*(line for each in functions for line in each.lines), *variables])
    widths = {name[1:] or "0": sizes for name, sizes in stated.items() if re.fullmatch(r"p\d*", name)}
    spaces = {"0", *([] if module.kernels else re.findall(r"addrspace\((\d+)\)", text))}
    is_narrow = any(size != "64" for space in spaces & widths.keys() for size in widths[space][::3])
    uses_memory = _MEMORY.search(text) is not None
    if (is_narrow and uses_memory) or ("E" in stated and (uses_memory or re.search(r"bitcast .*<", text))):
        raise CannotRun("its data layout is not that of a 64-bit little-endian target")
    structs = "\n".join([*module.types.values(), *re.findall(r"\{ .* \}", syntax.SYMBOL.sub("", text))])
    for kind, (name, default, ours) in _ALIGNMENTS.items() if uses_memory else ():
        if stated.get(name, [default])[0] != ours and _would_move(module, structs, kind):
            raise CannotRun(f"its data layout aligns a field of type `{kind}` as no x86-64 target does")


def _would_move(module: Module, structs: str, kind: str) -> bool:
    """Whether a struct has such a field beside one of another size, which alignment may part them by."""
    size = module.layout.size(kind)
    for line in structs.splitlines():
        fields = re.findall(r"\b(?:i\d+|half|float|double|ptr)\b|%", line)
        if kind in fields and any(each == "%" or module.layout.size(each) != size for each in fields):
            return True
    return False
