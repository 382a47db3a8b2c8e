"""Split the device module from the host's. Each gets a copy of the globals that it uses, with their initial values."""

import re
from collections.abc import Collection
from typing import Final

from qdlab.languages.llvm import syntax
from qdlab.languages.llvm.module import Module

_LOCAL: Final = re.compile(rf"^(@{syntax.NAME} = )(?:private|internal|common) ")
_HOST_CPU: Final = re.compile(r' "(?:target-cpu|target-features|tune-cpu)"="[^"]*"')


def _only(module: Module, kept: Collection[str], declared: Collection[str]) -> list[str]:
    lines = list(module.lines)
    for name, each in module.globals.items():
        lines[each.line] *= name in kept
    for name, function in module.functions.items():
        if name not in kept and not (name.startswith("@llvm.") and not declared):
            lines[function.line : function.end + 1] = [""] * (function.end + 1 - function.line)
        if name in declared:
            kinds = ", ".join(each.type for each in function.parameters)
            lines[function.line] = f"declare ptx_kernel {function.result} {name}({kinds})"
    present = {*kept, *declared}
    for at, line in enumerate(lines):
        if line.startswith("!"):
            lines[at] = syntax.SYMBOL.sub(
                lambda found: "null" if found[1] and found[1] not in present else found[0], line
            )
        elif line.startswith("@") and (name := syntax.symbols(line)[0]) in module.aliases:
            lines[at] *= name in kept
    return lines


def split(module: Module) -> tuple[str, str]:
    """The host's text and the device's."""
    device = _only(module, module.device, ())
    for each in module.globals.values():
        if not (each.is_constant or each.is_shared):  # the driver must be able to find a variable
            device[each.line] = _LOCAL.sub(r"\1", device[each.line])
    if not any(line.startswith('target triple = "nvptx') for line in device):
        device = [_HOST_CPU.sub("", line) for line in device if not line.startswith(("target ", "module asm"))]
        device.insert(0, 'target triple = "nvptx64-nvidia-cuda"')
    return "\n".join(_only(module, module.host, module.kernels)) + "\n", "\n".join(device) + "\n"


def ptx_names(text: str) -> dict[str, str]:
    """A name in PTX has only letters, digits, `_` and `$`. These are the ones that have to change."""
    names: dict[str, str] = {}
    given = dict.fromkeys(syntax.symbols(text))
    taken = set(given)
    for name in given:
        if not re.fullmatch(r"@(?:llvm\..*|\d+|[A-Za-z_$][\w$]*)", name, re.ASCII):
            made = "@" + re.sub(r"^(?=\d)|[^\w$]", "_", syntax.bare(name), flags=re.ASCII)
            while made in taken:
                made += "_"
            taken.add(made)
            names[name] = made
    return names


def with_ptx_names(text: str) -> str:
    names = ptx_names(text)
    text = re.sub(r"^\$.* = comdat .*|,? comdat(?:\(\$.*?\))?", "", text, flags=re.MULTILINE)
    return syntax.SYMBOL.sub(lambda found: names.get(found[1], found[0]), text)
