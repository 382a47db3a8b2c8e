"""The check for globals that device code reads and only host code writes. It reads the IR and runs nothing."""

import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from qdlab.compilers.llvm import folding
from qdlab.compilers.llvm.startup import Startup
from qdlab.languages.llvm import library, scalars, syntax
from qdlab.languages.llvm.module import Global, Module
from qdlab.languages.llvm.pointers import Access, Pointers

_PTX_VARIABLE: Final = re.compile(r"\s*(?:\.\w+\s+)?\.(?:global|const)\s.*?([\w$%]+)\s*(?:\[\d*\])*\s*(?:=(.*))?;")


class HostOnly(NamedTuple):
    variable: Global
    kernel: str
    read: Access
    store: Access
    host_value: str | None
    """If it can be told without running the host code."""
    may_be_sent: bool
    """Whether the host hands its address to an unknown function, which could copy it to the device."""


def _stores_initial(store: Access, variable: Global) -> bool:
    operands = store.instruction.operands
    is_fill = library.FILL.fullmatch(store.instruction.callee)
    if store.instruction.opcode != "store" and not is_fill:
        return False
    value = operands[1 if is_fill else 0]
    return value.value == variable.initial or (variable.is_blank and scalars.literal(*value) == 0)


def find(module: Module, host_runs: Sequence[str]) -> list[HostOnly]:
    """`module` is the one that is about to be split. Those with a real initial value are included."""
    pointers = Pointers(module)
    names = [
        name
        for name in folding.shared_with_host(module, pointers)
        if not module.globals[name].is_copied
        if all(each.function not in module.device for each in pointers.writes[name])
    ]
    constants = Startup(module, pointers, names).constants(host_runs) if names else {}
    reached = module.closure(host_runs)
    found: list[HostOnly] = []
    for name in names:
        variable, writes = module.globals[name], pointers.writes[name]
        constant = constants.get(name) if all(each.function in reached for each in writes) else None
        read = next((each for each in pointers.reads[name] if each.function in module.device), None)
        store = next((each for each in writes if not _stores_initial(each, variable)), None)
        if read and store and not (constant and constant.is_zero and variable.is_blank):
            kernel = next(each for each in module.kernels if read.function in module.closure([each]))
            word = (
                scalars.literal(variable.type, constant.text) if constant and scalars.is_scalar(variable.type) else None
            )
            value = None if word is None else scalars.shown(variable.type, word)
            found.append(HostOnly(variable, kernel, read, store, value, name in pointers.escaped))
    return found


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_")


def ptx_line(ptx: str, name: str) -> tuple[int, str] | None:
    """The number and text of the line that declares a global, if that gives it no value and the code uses it.

    Compilers differ in what they put for the characters that PTX forbids.
    """
    declared = [
        (number, found) for number, line in enumerate(ptx.split("\n"), 1) if (found := _PTX_VARIABLE.match(line))
    ]
    same = [each for each in declared if each[1][1] == syntax.bare(name)]
    for number, found in same or [each for each in declared if _letters(each[1][1]) == _letters(name)]:
        has_value = re.search(r"[1-9A-Fa-z]", re.sub(r"\b0[fdxFDX]", "", found[2] or ""))
        uses = re.findall(rf"(?<![\w$]){re.escape(found[1])}(?![\w$])", re.sub(r"//.*", "", ptx))
        if not has_value and len(uses) > 1:
            return number, found[0].strip()
    return None


def with_kernels_of(ptx: str, text: str) -> str:
    """Mark as kernels the functions that another compiler's PTX has as entries."""
    entries = {_letters(name) for name in re.findall(r"\.entry\s+([\w$]+)", ptx)}

    def mark(found: re.Match[str]) -> str:
        is_entry = _letters(found[3]) in entries and "ptx_kernel" not in found[2]
        return f"{found[1]}ptx_kernel {re.sub(r'[a-z]+cc ', '', found[2])}{found[3]}" if is_entry else found[0]

    linkage = r"(?:(?:private|internal|weak\w*|linkonce\w*|dso_\w+|hidden|protected) )*"
    return re.sub(rf"^(define {linkage})(void |[a-z]+cc void )(@{syntax.NAME})", mark, text, flags=re.MULTILINE)
