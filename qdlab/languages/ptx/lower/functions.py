"""Lower a function. It takes the real address of each of its results, and then of each of its parameters."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Final

from qdlab.errors import SourceError
from qdlab.languages.ptx.lower import (
    bits,
    comparisons,
    control,
    conversions,
    floats,
    integers,
    journaling,
    matrices,
    memory,
    registers,
    warps,
)
from qdlab.languages.ptx.lower.frame import MEANINGS, Frame, Op, Unit, Unsupported
from qdlab.languages.ptx.model import PRED, Function, Instruction, Register, Symbol, Variable
from qdlab.run.cpu import layout, objects
from qdlab.run.cpu.builder import Builder
from qdlab.run.cpu.control import require

_TOPICS: Final = (bits, comparisons, control, conversions, floats, integers, matrices, memory, warps)
"""Importing them fills the table."""
_NOT_EXECUTED: Final = frozenset(
    [
        "clusterlaunchcontrol",
        "discard",
        "elect",
        "getctarank",
        "istypep",
        "mapa",
        "mbarrier",
        "multimem",
        "setmaxnreg",
        "suld",
        "suq",
        "sured",
        "sust",
        "tcgen05",
        "tensormap",
        "tex",
        "tld4",
        "txq",
        "wgmma",
        "wmma",
        "vmad",
    ]
) | {
    f"v{name}{lanes}"
    for name in ["absdiff", "add", "avrg", "max", "min", "set", "shl", "shr", "sub"]
    for lanes in ("", "2", "4")
}
MOST_PARAMETER_BYTES: Final = 1 << 16


def pointed_to(function: Function) -> Iterator[Variable | str]:
    """What it takes the address of."""
    for each in function.body:
        for operand in each.operands if each.opcode != "call" else ():
            if isinstance(operand, Symbol):
                yield operand.of


def define(unit: Unit, function: Function) -> str:
    given = [*function.results, *function.parameters]
    c = Builder(unit.symbols[function], ["ptr"] * len(given), unit.declarations)
    if not function.has_body:
        site = unit.site(function.row, "limit", f"it calls `{function.name}`, which another module defines")
        require(c, site, 0, 0, 0)
        return c.text()
    frame = Frame(unit, function, c, registers.maybe_unwritten(function))
    frame.flushed = registers.never_denormal(function)
    with _activation(frame):
        journaling.begin(frame)
        _receive(frame, given)
        lower_body(frame)
        for each, buffer in zip(function.results, c.parameters, strict=False):
            if isinstance(each, Register):
                frame.write_buffer(buffer, 0, frame.get(each, function.row))
    return c.text()


@contextlib.contextmanager
def _activation(frame: Frame) -> Generator[None]:
    c = frame.c
    if not frame.unit.target.is_checked:
        yield
        return
    caller = c.call("ptr", "llvm.returnaddress", c.constant(0, "i32")).cast("ptrtoint", "i64")
    stack = objects.enter(c, frame.unit.site(frame.function.row), caller)
    yield
    objects.leave(c, stack, caller)


def _receive(frame: Frame, given: list[Variable | Register]) -> None:
    c, function, target = frame.c, frame.function, frame.unit.target
    for each, buffer in zip(given, c.parameters, strict=True):
        if isinstance(each, Variable):
            frame.buffers[each] = buffer
        elif each in function.parameters:
            frame.set(each, frame.read_buffer(buffer, 0, f"i{each.type.bits}"))
    for each in dict.fromkeys(pointed_to(function)):
        if isinstance(each, Variable) and each in function.parameters:
            frame.locals[each] = target.local(c, frame.unit.site(each.row), padded(frame.unit, each))
            target.fill(c, frame.locals[each], frame.buffers[each].cast("ptrtoint", "i64"), each.size)


def padded(unit: Unit, variable: Variable) -> int:
    return variable.size + (-variable.size % max(variable.alignment, 4) if unit.target.mode.is_generated else 0)


def lower_body(frame: Frame) -> None:
    c, function, unit = frame.c, frame.function, frame.unit
    for each in function.mentions:
        if not isinstance(each, Variable) or each in frame.buffers:
            continue
        if each.size > (MOST_PARAMETER_BYTES if each.space == "param" else layout.THREAD_STACK // 2):
            if each.space in ("param", "local"):
                raise SourceError(f"`{each.name}` is larger than a thread's memory can be", each.row + 1)
        elif each.space == "param":
            frame.buffers[each] = frame.buffer(each.size + -each.size % each.alignment)
        elif each.space == "local":
            frame.locals[each] = unit.target.local(c, unit.site(each.row), padded(unit, each))
    places = set(function.labels.values())
    for place, instruction in enumerate(function.body):
        if place in places:
            c.start(control.label(place))
        _lower(frame, instruction, place)
    if len(function.body) in places:
        c.start(control.label(len(function.body)))
    c.start(frame.end)


def _lower(frame: Frame, instruction: Instruction, place: int) -> None:
    """What has no meaning here stops the run that reaches it."""
    c, op = frame.c, Op(frame, instruction, place)
    has_floats = bool(op.types) and op.types[-1].is_float
    meaning = MEANINGS.get((op.opcode, has_floats)) or MEANINGS.get((op.opcode, False))
    if meaning is None and op.opcode not in _NOT_EXECUTED and (op.opcode, True) not in MEANINGS:
        raise op.malformed(f"`{op.opcode[:40]}` is not an instruction of PTX")
    journaling.before(frame, place)
    with c.when(op.bits(instruction.guard, PRED)) if instruction.guard else contextlib.nullcontext():
        start = len(c.lines)
        try:
            if meaning:
                meaning(op)
                journaling.after(frame, instruction)
            reason = None if meaning and not op.left else ()
        except Unsupported as error:
            reason = error.args
        except SourceError:
            if not op.left:  # or else the operands may be right for a form that we lack
                raise
            reason = ()
        if reason is not None:
            del c.lines[start:]
            what = reason[0] if reason else f"`{instruction.spelled[:100]}`"
            op.stop("limit", f"{what}{{at}} is not executed")
