"""Branches and calls."""

from collections.abc import Callable, Sequence
from typing import Final

from qdlab.languages.ptx.lower.frame import Op, Unsupported, means
from qdlab.languages.ptx.model import U32, U64, Function, Group, Name, Operand, Register, Symbol, Variable
from qdlab.run.cpu import control, threads
from qdlab.run.cpu.builder import Lane

TRAP: Final = "stops at a `trap`{at}"


def label(place: int) -> str:
    return f"at{place}"


def _targets(op: Op) -> list[str]:
    targets = op.frame.function.targets(op.instruction)
    places = [each for each in targets if each is not None]
    if len(places) < len(targets):
        named = op.operands[-1]
        raise op.malformed(f"There is no label `{named.text}`" if isinstance(named, Name) else "Expected a label")
    if op.target.is_checked and min(places) <= op.place:
        control.tick(op.c, op.site())
    return [label(place) for place in places]


@means("bra")
def branch(op: Op) -> None:
    op.ignore("uni")
    op.arity(1)
    op.c.jump(*_targets(op))


@means("brx")
def branch_by_index(op: Op) -> None:
    op.one_of("idx")
    op.ignore("uni")
    op.arity(2)
    index, outside = op.bits(op.operands[0], U32), op.c.label()
    cases = " ".join(f"i32 {at}, label %{each}" for at, each in enumerate(_targets(op)))
    op.c.leave(f"switch {index}, label %{outside} [{cases}]")
    op.c.start(outside)
    op.stop("undefined", "branches{at} by an index past its targets")


@means("ret exit")
def leave(op: Op) -> None:
    op.ignore("uni")
    op.arity(0)
    if op.opcode == "ret" or op.frame.function.is_entry:
        op.c.jump(op.frame.end)
    else:
        op.waits()
        threads.end_thread(op.c)


@means("trap brkpt")
def trap(op: Op) -> None:
    op.stop("assertion", TRAP)


@means("nanosleep pmevent")
def idle(op: Op) -> None:
    op.ignore("mask")
    op.arity(1)


@means("griddepcontrol")
def order_launches(op: Op) -> None:
    """A launch begins only when the one before has ended."""
    op.one_of("wait", "launch_dependents")
    op.arity(0)


def size_of(parameter: Variable | Register) -> int:
    return parameter.size if isinstance(parameter, Variable) else parameter.type.size


def _passed(op: Op, operand: Operand, *, is_result: bool) -> tuple[Lane, int]:
    """The real memory that carries it, and its size."""
    if isinstance(operand, Symbol) and isinstance(operand.of, Variable) and operand.of.space == "param":
        return op.frame.buffers[operand.of], operand.of.size
    kind, buffer = operand.type if isinstance(operand, Register) else U64, op.frame.buffer(16)
    if not is_result:
        op.frame.write_buffer(buffer, 0, op.bits(operand, kind))
    return buffer, 16


def _fits(callee: Function, results: Sequence[int], arguments: Sequence[int]) -> bool:
    if callee.is_entry or (len(results), len(arguments)) != (len(callee.results), len(callee.parameters)):
        return False
    pairs = zip([*results, *arguments], [*callee.results, *callee.parameters], strict=True)
    return all(size >= size_of(each) for size, each in pairs)


@means("call")
def call(op: Op) -> None:
    op.ignore("uni")
    op.arity(1, 2, 3, 4)
    c, unit, operands = op.c, op.frame.unit, list(op.operands)
    returned = operands[0].items if isinstance(operands[0], Group) else ()
    callee, *rest = operands[isinstance(operands[0], Group) :] or [Group("(", ())]
    given = rest[0].items if rest and isinstance(rest[0], Group) else ()
    results = [_passed(op, each, is_result=True) for each in returned]
    arguments = [_passed(op, each, is_result=False) for each in given]
    sizes = [size for _, size in results], [size for _, size in arguments]
    buffers = ", ".join(str(buffer) for buffer, _ in (*results, *arguments))
    if isinstance(callee, Symbol) and isinstance(callee.of, str):
        function = unit.module.functions[callee.of]
        if not _fits(function, *sizes):
            raise op.malformed(f"The call does not fit the parameters of `{function.name}`")
        if function.has_body:
            c.do(f"call void @{unit.symbols[function]}({buffers})")
        else:
            _call_driver(op, function.name, results, arguments)
    elif op.target.is_checked:
        address, done = op.bits(callee, U64), c.label()
        for function in (each for each in unit.pointed_to if each.has_body and _fits(each, *sizes)):
            with c.when(address.equals(unit.address(c, function.name, is_generic=True))):
                c.do(f"call void @{unit.symbols[function]}({buffers})")
                c.jump(done)
        op.stop("memory", "calls through a pointer{at} that is no function of this type")
        c.start(done)
    else:
        op.waits()
        c.do(f"call void {c.pointer(op.bits(callee, U64)).text}({buffers})")
    for each, (buffer, _) in zip(returned, results, strict=True):
        if isinstance(each, Register):
            op.write(each, op.frame.read_buffer(buffer, 0, f"i{each.type.bits}"))


def _call_driver(op: Op, name: str, results: list[tuple[Lane, int]], arguments: list[tuple[Lane, int]]) -> None:
    c, target, site = op.c, op.target, op.site()
    if name == "__assertfail":
        has_message = not target.is_checked and arguments and arguments[0][1] == 8
        message = op.frame.read_buffer(arguments[0][0], 0, "i64") if has_message else 0
        op.require(c.constant(0, "i1"), "assertion", "fails an assertion{at}", message)
        return
    functions: dict[tuple[str, int], Callable[..., Lane | None]] = {
        ("vprintf", 2): target.printf,
        ("malloc", 1): target.malloc,
        ("free", 1): target.free,
    }
    if (name, len(arguments)) not in functions or any(size < 8 for _, size in arguments):
        raise Unsupported(f"the call of `{name}`, which another module defines,")
    result = functions[name, len(arguments)](c, site, *(op.frame.read_buffer(each, 0, "i64") for each, _ in arguments))
    for buffer, size in results if result else ():
        op.frame.write_buffer(buffer, 0, c.constant(0).like(result or 0).resized(f"i{8 * min(size, 8)}"))
