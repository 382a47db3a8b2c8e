"""Lower PTX that stands inside another language, as LLVM's inline assembly does."""

import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from qdlab.errors import CannotRun, SourceError
from qdlab.languages.ptx import parser
from qdlab.languages.ptx.lower import functions, registers
from qdlab.languages.ptx.lower.frame import Frame, Unit
from qdlab.languages.ptx.lower.targets import Inline, Mode
from qdlab.languages.ptx.model import TYPES, Immediate, Module, Operand, Register, Variable
from qdlab.run.cpu.builder import Builder
from qdlab.run.cpu.sites import Site, Sites

_REGISTERS: Final = {"b": "pred", "c": "b16", "h": "b16", "r": "b32", "f": "b32", "l": "b64", "d": "b64"}
_PLACEHOLDER: Final = re.compile(r"\$(?:(\d+)|\{(\d+)(?::\w+)?\}|(\{:uid\}|[$()|]))")
_ESCAPES: Final = {"$": "$", "(": "{", ")": "}", "|": "|", "{:uid}": "0"}
_CUT_POINTER: Final = "inline assembly{at} has a shared address of 32 bits, and the array that it is in is not known"


class Given(NamedTuple):
    """One input."""

    constant: int | None = None
    is_pointer: bool = False


class Assembly(NamedTuple):
    template: str
    constraints: str
    results: int
    inputs: Sequence[Given]


def _operands(assembly: Assembly) -> list[Register | Immediate]:
    """Its results, and then its inputs. An input that is tied to a result has that one's register."""
    letters = [each.lstrip("=&") for each in assembly.constraints.replace(",", " ").split() if each[0] != "~"]
    if len(letters) != assembly.results + len(assembly.inputs):
        raise CannotRun("its constraints do not match its operands")
    found: list[Register | Immediate] = []
    for at, letter in enumerate(letters):
        constant = assembly.inputs[at - assembly.results].constant if at >= assembly.results else None
        if letter in _REGISTERS:
            found.append(Register(f"${at}", 0, TYPES[_REGISTERS[letter]]))
        elif letter.isdecimal() and int(letter) < min(at, assembly.results):
            found.append(found[int(letter)])
        elif letter in ("n", "i") and constant is not None:
            found.append(Immediate(constant))
        else:
            raise CannotRun(f"it has the constraint `{letter}`")
    return found


def define(assembly: Assembly, name: str, site: Site, sites: Sites, mode: Mode, declarations: dict[str, str]) -> str:
    """A function that takes the real address of a word for each result, and then each input. Raises CannotRun."""
    operands = _operands(assembly)
    names: dict[str, Operand] = {f"%operand{at}": each for at, each in enumerate(operands)}

    def filled(found: re.Match[str]) -> str:
        if found[3]:
            return _ESCAPES[found[3]]
        operand = names.get(name := f"%operand{found[1] or found[2]}")
        return str(operand.value) if isinstance(operand, Immediate) else name

    target = Inline(mode, sites.number(site._replace(cause="limit", text=_CUT_POINTER)))
    c = Builder(name, ["ptr"], declarations)
    try:
        body = parser.parse_fragment(_PLACEHOLDER.sub(filled, assembly.template), names)
        if any(isinstance(each, Variable) for each in body.mentions):
            raise CannotRun("it declares memory of its own")
        body.parameters += [each for each in operands[assembly.results :] if isinstance(each, Register)]
        body.results += [each for each in operands[: assembly.results] if isinstance(each, Register)]
        frame = Frame(
            Unit(Module(), target, sites, {}, declarations, row=site.row), body, c, registers.maybe_unwritten(body)
        )
        for at, (each, given) in enumerate(zip(operands[assembly.results :], assembly.inputs, strict=True)):
            if isinstance(each, Register):
                word = frame.read_buffer(c.parameters[0], 8 * (assembly.results + at), "i64")
                word = target.to_shared(c, word) if given.is_pointer and each.type.bits == 32 else word
                frame.set(each, word.resized(f"i{each.type.bits}"))
        functions.lower_body(frame)
    except SourceError as error:
        raise CannotRun(f"it is not PTX that can be read ({error.reason})") from None
    for at, each in enumerate(body.results):
        if isinstance(each, Register):
            frame.write_buffer(c.parameters[0], 8 * at, frame.get(each, site.row).word())
    return c.text(linkage="")
