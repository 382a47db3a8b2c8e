"""The parts of a module on which runs of its entry say nothing."""

from collections.abc import Sequence
from typing import Final

from qdlab.languages.llvm import attributes, harness, syntax
from qdlab.languages.llvm.module import Module
from qdlab.languages.llvm.pointers import Access, Pointers

_DESTRUCTORS: Final = "@llvm.global_dtors"
_CALLS_NOTHING: Final = ("@llvm.", "@__cxa_throw")


def optnone(module: Module, entry: str) -> tuple[list[str], float]:
    """Of the functions that the entry may run and passes skip: their names, and their share of the instructions."""
    reached = [module.defined[name] for name in sorted(module.closure([entry])) if name in module.defined]
    found = [each for each in reached if "optnone" in attributes.of(each.lines[0]).of_function(each.notes)]
    sizes = [sum(each.end - each.line for each in functions) for functions in (found, reached)]
    return [each.name for each in found], sizes[0] / max(sizes[1], 1)


def called_from_outside(module: Module, roots: Sequence[str], reached: set[str]) -> list[str]:
    """Callbacks, such as `qsort`'s or an OpenMP loop's body, and the destructors that follow `main`."""
    functions = [each for name, each in module.defined.items() if name in reached]
    calls = [each for function in functions for each in function if each.opcode == "call"]
    declared = module.functions.keys() - module.defined.keys()
    outward = [each for each in calls if each.callee in declared and not each.callee.startswith(_CALLS_NOTHING)]
    if harness.MAIN not in roots:
        outward = [each for each in outward if "atexit" not in each.callee]
    handed = {one.value for each in outward for one in each.operands}
    if outward and not any(each.callee.startswith("%") for each in calls):
        handed |= reached.intersection(module.address_taken) - {each.callee for each in calls} - set(roots)
    if harness.MAIN in roots and _DESTRUCTORS in module.globals:
        handed |= set(syntax.symbols(module.globals[_DESTRUCTORS].initial or ""))
    return sorted(handed & module.defined.keys())


def state(module: Module, reached: set[str]) -> list[str]:
    """The module's own globals that the code both writes and reads. Passes may change them at will."""
    own = [
        name for name, each in module.globals.items() if name in reached and not (each.is_public or each.is_constant)
    ]
    pointers = Pointers(module) if own else None

    def is_used(accesses: Sequence[Access]) -> bool:
        return any(each.function in reached for each in accesses)

    return [name for name in own if pointers and is_used(pointers.writes[name]) and is_used(pointers.reads[name])]
