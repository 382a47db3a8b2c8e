"""Which of a defined function's promises about memory its own text proves. It looks no further than simple leaves."""

from collections.abc import Iterator
from typing import Final

from qdlab.languages.llvm import attributes, library, outside
from qdlab.languages.llvm.module import Function
from qdlab.languages.llvm.syntax import Instruction

_ADDRESS_AT: Final = {"load": 0, "store": 1}


def _base(definitions: dict[str, Instruction], value: str) -> str:
    while value in definitions and definitions[value].opcode == "getelementptr":
        value = definitions[value].operands[0].value
    return value


def _may_do_anything(each: Instruction) -> bool:
    if each.opcode == "call":
        return not (library.native_name(each) or library.HINT.fullmatch(each.callee))
    return each.opcode in ("atomicrmw", "cmpxchg", "fence", "ptrtoint") or (each.opcode == "ret" and "ptr" in each.type)


def _accesses(function: Function) -> Iterator[tuple[str, str]]:
    """The parameter or the global that each access goes through, and its verb. An empty name is for anything else."""
    definitions = {each.result: each for each in function}
    parameters = {each.value for each in function.parameters}
    for each in function:
        if each.opcode in _ADDRESS_AT:
            base = _base(definitions, each.operands[_ADDRESS_AT[each.opcode]].value)
            is_plain = not each.ordering and "volatile" not in each.flags
            is_plain &= each.opcode == "load" or "ptr" not in each.type
            if not (is_plain and base in definitions and definitions[base].opcode == "alloca"):
                is_known = is_plain and (base in parameters or base.startswith("@"))
                yield base if is_known else "", "read" if each.opcode == "load" else "write"
        elif _may_do_anything(each):
            yield "", "write"


def keeps_its_word(function: Function) -> bool:
    """Whether `memory`, and `readonly`, `writeonly`, `readnone` and `captures` on its parameters, all hold."""
    stated = attributes.of(function.lines[0])
    words = stated.of_function(function.notes)
    own = {each.value: stated.of_parameter(at) for at, each in enumerate(function.parameters)}
    for base, verb in _accesses(function):
        barred = {"readnone", "readonly" if verb == "write" else "writeonly"}
        place = "argmem" if base in own else "other"
        if not base or place not in outside.places(words, verb) or not barred.isdisjoint(own.get(base, ())):
            return False
    return True
