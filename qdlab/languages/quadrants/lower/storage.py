"""What the statements on variables, arguments, arrays, temporaries and autodiff stacks mean."""

import re
from dataclasses import replace
from typing import Final, NamedTuple

from qdlab.errors import CannotRun
from qdlab.ir.model import NOWHERE, Op, Role
from qdlab.languages.quadrants.lower import datatypes, pointers, runtime, trees
from qdlab.languages.quadrants.lower.arithmetic import binary, bits_of, convert, index_of
from qdlab.languages.quadrants.lower.datatypes import I32, I64, NUMBERED, Type
from qdlab.languages.quadrants.lower.function import Function, Meaning, Number, Tensor, constant
from qdlab.languages.quadrants.lower.pointers import Index, Pointer
from qdlab.languages.quadrants.reader import parts_of
from qdlab.run.cpu.layout import Record

DEEPEST: Final = "deepest"
"""With a stack's identity, the slot for the most entries that it has held."""
_THREAD_LOCAL_BYTES: Final = 1 << 16


class Argument(NamedTuple):
    """A struct or an array, of which statements take parts."""

    path: tuple[int, ...]


class Stack(NamedTuple):
    """An autodiff stack: a variable that points to the top entry. An entry is a link, a value and its adjoint."""

    top: str
    type: Type
    depth: str


def numbers_in(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _type_of(op: Op) -> Type:
    return datatypes.parse(parts_of(op.form)[0])


def pointer_of(f: Function, op: Op, *, writes: bool) -> Pointer:
    element = f.values.get(op.operands[0])
    return (
        trees.pointer_to(f, element, writes=writes) if isinstance(element, trees.Element) else f.operand(op, 0, Pointer)
    )


# ---- Variables and temporaries


def _scratch(f: Function, area: int, offset: int, kind: Type) -> Pointer:
    if offset + kind.size > min(runtime.TEMPORARIES_SIZE, runtime.VARIABLES_SIZE):
        raise CannotRun("its variables take more than 1 MB")
    f.setting.scratch_end[area] = max(f.setting.scratch_end.get(area, 0), offset + kind.size)
    return Pointer(kind, "shared", str(area + offset))


def _alloca(f: Function, op: Op, text: str) -> Pointer:
    kind = _type_of(op)
    if f.threads and op.id in f.threads.arrays:
        return Pointer(kind, "block", f.threads.arrays[op.id])
    if "shared" in text and (f.threads or f.mode.dual or not f.setting.on_gpu):
        raise CannotRun("it is shared by a block of GPU threads")
    if op.parent != NOWHERE or f.mode.dual:
        pointer = Pointer(kind, "private", f.variable(f"[{kind.size} x i8]"))
        pointers.clear(f, pointer.address, kind.size)
        return pointer
    pointer = _scratch(f, runtime.VARIABLES, f.variables_end, kind)  # all iterations of a parallel loop see it
    f.variables_end += -(-kind.size // 8) * 8
    pointers.clear(f, f.at(pointer.address), kind.size)
    return pointer


def temporary(f: Function, offset: int, kind: Type) -> Pointer:
    return _scratch(f, runtime.TEMPORARIES, offset, kind)


def _thread_local(f: Function, op: Op, text: str) -> Pointer:
    kind, offset = _type_of(op), numbers_in(text)[0]
    if offset + kind.size > _THREAD_LOCAL_BYTES:
        raise CannotRun("its thread-local storage is too large")
    storage = f.once(f"alloca [{_THREAD_LOCAL_BYTES} x i8], align 8")
    return Pointer(kind, "private", f.once(f"getelementptr i8, ptr {storage}, i64 {offset}"))


def _shift(f: Function, op: Op, _: str) -> Pointer:
    """The offset counts elements, but in a field it counts bytes (`offset_used_as_index`).

    The exception is a constant offset into a field's tensor, which `scalarize` fuses away as a count of elements.
    """
    # `lower_access` walks the tree here and not at the store, so this is where a sparse cell becomes active.
    origin, offset = pointer_of(f, op, writes=f.is_written(op.operands[0])), index_of(f, op, 1)
    if origin.type.inner:
        element = Type(origin.type.scalar, origin.type.inner)
        index = Index(offset, str(origin.type.lanes // element.lanes))
        return replace(
            pointers.moved(f, origin, f.multiply(offset, element.size), f.below(*index), index), type=element
        )
    if origin.type.shape and (origin.place is None or f.ops[op.operands[1]].form.role & Role.CONSTANT):
        offset = _clamped(f, f.ops[op.operands[0]], offset, str(origin.type.lanes))
        index = Index(offset, str(origin.type.lanes))
        return pointers.moved(f, origin, f.multiply(offset, origin.type.scalar.size), f.below(*index), index)
    if origin.space != "shared":
        return pointers.moved(f, origin, "0", f.below(offset, 1), Index(offset, "1"))
    if (components := trees.component_stride(f, origin.place)) is None:
        within = f.add(f.add(origin.address, offset), -runtime.SHADOWED)
        return pointers.moved(f, origin, offset, f.below(within, f.given("span")))
    index = Index(f.let(f"sdiv i64 {offset}, {components[0]}"), str(components[1]))
    return pointers.moved(f, origin, offset, f.below(*index), index)


def _block_local(f: Function, op: Op, _: str) -> Pointer:
    if (
        not f.threads
        or (storage := next((at for at in f.threads.arrays if f.ops[at].form.role & Role.TASK), None)) is None
    ):
        raise CannotRun("its task has no block-local storage")
    return Pointer(_type_of(op), "block", f.add(f.threads.arrays[storage], index_of(f, op, 0)))


def _load(f: Function, op: Op, text: str) -> Tensor:
    return pointers.load(f, pointer_of(f, op, writes=False), is_volatile="volatile" in text)


def _store(f: Function, op: Op, _: str) -> None:
    pointers.store(f, pointer_of(f, op, writes=True), f.operand(op, 1, Tensor))


def atomic_name(text: str) -> str:
    name = text.removeprefix("atomic ").partition("(")[0]
    if name not in ("add", "sub", "mul", "min", "max", "bit_and", "bit_or", "bit_xor", "xchg", "cas"):
        raise CannotRun("qdlab does not execute it")
    return name


def _atomic(f: Function, op: Op, text: str) -> Tensor:
    name = atomic_name(text)
    if name == "cas" and len(op.operands) < 3:
        raise CannotRun("the compiler does not print what it compares with, and that cannot be told from the IR")
    shows, expected = name in ("xchg", "cas") or is_used(f, op.id), f.scalar(op, 2) if name == "cas" else None
    pointer = pointer_of(f, op, writes=True)
    return pointers.update(f, pointer, name, f.operand(op, 1, Tensor), order_shows=shows, expected=expected)


def is_used(f: Function, value: int) -> bool:
    """The front end keeps the result of `qd.atomic_add(...)` in a variable, even if nothing reads that."""

    def is_read(variable: int) -> bool:
        return any(user.form.kind != "local store" for user in f.users[variable])

    return any(user.form.kind != "local store" or is_read(user.operands[0]) for user in f.users.get(value, ()))


# ---- Arguments


def _scalar_argument(f: Function, op: Op, path: tuple[int, ...]) -> Tensor | Argument:
    printed = parts_of(op.form)[0] or ""
    if "struct" in printed:
        return Argument(path)
    kind = datatypes.parse(printed)
    paths = [(*path, lane) for lane in range(kind.lanes)] if kind.shape else [path]
    lanes = [pointers.read(f, kind.scalar, f.slot("scalar", each, kind.scalar.name)) for each in paths]
    return Tensor(tuple(lanes), kind.shape)


def _get_element(f: Function, op: Op, text: str) -> Tensor | Argument:
    return _scalar_argument(f, op, f.operand(op, 0, Argument).path + numbers_in(text))


def _extent(f: Function, op: Op, text: str) -> Tensor:
    axis, argument = numbers_in(text)
    return Tensor((Number(I32, f.once(f"load i32, ptr {f.slot('shape', argument, axis)}")),))


def _clamped(f: Function, pointer: Op, index: str, limit: str) -> str:
    """`boundary="clamp"` holds for an array's axes, and for the flat index into one of its elements."""
    if not f.mode.clamps or pointer.form.kind != "external_ptr":
        return index
    if not f.setting.compiling.parameters[f.operand(pointer, 0, Argument).path[0]].clamped:
        return index
    return binary(f, "min", binary(f, "max", Number(I64, index), constant(I64, 0)), Number(I64, f.add(limit, -1))).text


def _external_pointer(f: Function, op: Op, text: str) -> Pointer:
    argument = f.operand(op, 0, Argument).path[0]
    parameter = f.setting.compiling.parameters[argument]
    element = numbers_in(text.partition("]")[2])
    printed = parts_of(op.form)[0]
    scalar = datatypes.parse(printed or parameter.type).scalar
    # `scalarize` appends the indices within an element, and makes this a pointer to a scalar.
    whole = printed is not None and "Tensor" in printed
    count = len(op.operands) - 1
    limits = [f.given("shape", argument, axis) for axis in range(count - (0 if whole else len(element)))]
    limits += [] if whole else [str(extent) for extent in element]
    indices: list[Index] = []
    linear = "0"
    for at, limit in enumerate(limits):
        value = _clamped(f, op, index_of(f, op, at + 1), limit)
        indices.append(Index(value, limit))
        linear = f.add(f.multiply(linear, limit), value)
    kind = Type(scalar, datatypes.parse(printed).shape if whole else ())
    address = f.add(f.given("array", argument, text.endswith("true")), f.multiply(linear, kind.size))
    return Pointer(kind, "shared", address, pointers.checked(f, tuple(indices)), tuple(indices))


def operand_lanes(f: Function, op: Op) -> list[Number]:
    return [lane for at in range(len(op.operands)) for lane in f.operand(op, at, Tensor).lanes]


def _return(f: Function, op: Op, _: str) -> None:
    for at, lane in enumerate(operand_lanes(f, op)):
        f.do(f"store i64 {bits_of(f, lane)}, ptr {f.slot('return', at)}")
        f.do(f"store i64 {NUMBERED.index(lane.scalar) + 1}, ptr {f.slot('return type', at)}")
    f.end()


_PRINTED_FLOATS: Final = {16: Record.F16, 32: Record.F32, 64: Record.F64}


def _print(f: Function, op: Op, _: str) -> None:
    for lane in operand_lanes(f, op):
        if lane.scalar.is_float:
            record, bits = _PRINTED_FLOATS[lane.scalar.bits], bits_of(f, lane)
        else:
            record, bits = Record.SIGNED, convert(f, lane, I64).text
        output = "output.journaled" if f.mode.journals else "output"
        f.do(f"call void @qd.{output}(i64 {f.op}, i64 {record}, i64 {bits})")


# ---- Autodiff stacks. They grow as needed: the real ones raise an error when they overflow.


def _new_entry(f: Function, stack: Stack, below: str | None) -> None:
    entry = f.let(f"call ptr @quadrants.allocate(i64 {8 + -(-stack.type.size // 4) * 8}, i64 {f.op})")
    f.do(f"store ptr {below or entry}, ptr {entry}")
    f.do(f"store ptr {entry}, ptr {stack.top}")


def _new_stack(f: Function, op: Op, _: str) -> Stack:
    stack = Stack(f.variable("ptr"), _type_of(op), f.variable("i64"))
    f.do(f"store i64 0, ptr {stack.depth}")
    _new_entry(f, stack, None)  # popping an empty stack leaves it empty
    return stack


def _top(f: Function, op: Op, *, adjoint: bool) -> Pointer:
    stack = f.operand(op, 0, Stack)
    entry = f.let(f"load ptr, ptr {stack.top}")
    return Pointer(stack.type, "private", f.let(f"getelementptr i8, ptr {entry}, i64 {8 + adjoint * stack.type.size}"))


def _push(f: Function, op: Op, _: str) -> None:
    stack = f.operand(op, 0, Stack)
    _new_entry(f, stack, f.let(f"load ptr, ptr {stack.top}"))
    pointers.store(f, _top(f, op, adjoint=False), f.operand(op, 1, Tensor))
    depth = _deepen(f, stack, 1)
    if f.mode.probes:
        slot = f.slot(DEEPEST, op.operands[0])
        f.do(f"store i64 {f.let(f'call i64 @llvm.smax.i64(i64 {depth}, i64 {_loaded(f, slot)})')}, ptr {slot}")


def _loaded(f: Function, place: str) -> str:
    return f.let(f"load i64, ptr {place}")


def _deepen(f: Function, stack: Stack, by: int) -> str:
    """Depths are counted only for a probe."""
    if not f.mode.probes:
        return "0"
    depth = f.let(f"call i64 @llvm.smax.i64(i64 {f.add(_loaded(f, stack.depth), by)}, i64 0)")
    f.do(f"store i64 {depth}, ptr {stack.depth}")
    return depth


def _pop(f: Function, op: Op, _: str) -> None:
    _deepen(f, stack := f.operand(op, 0, Stack), -1)
    top = stack.top
    entry = f.let(f"load ptr, ptr {top}")
    f.do(f"store ptr {f.let(f'load ptr, ptr {entry}')}, ptr {top}")


def _load_top(f: Function, op: Op, text: str) -> Tensor | Pointer:
    """It may stand for a pointer to the top, which the text does not say. Then it is only shifted or loaded from."""
    top = _top(f, op, adjoint="adj" in text)
    kinds = ("shift ptr", "local load", "local store", "global load", "global store", "atomic")
    is_pointer = any(user.form.kind in kinds and user.operands[0] == op.id for user in f.users.get(op.id, ()))
    return top if is_pointer else pointers.load(f, top)


def _accumulate(f: Function, op: Op, _: str) -> None:
    pointers.update(f, _top(f, op, adjoint=True), "add", f.operand(op, 1, Tensor), order_shows=False)


MEANINGS: Final[dict[str, Meaning]] = {
    "alloca": _alloca,
    "global tmp var": lambda f, op, text: temporary(f, numbers_in(text)[0], _type_of(op)),
    "thread local ptr": _thread_local,
    "block local ptr": _block_local,
    "shift ptr": _shift,
    "local load": _load,
    "global load": _load,
    "local store": _store,
    "global store": _store,
    "atomic": _atomic,
    "argload": lambda f, op, text: _scalar_argument(f, op, numbers_in(text)),
    "argaddr": lambda f, op, text: Argument(numbers_in(text)),
    "get_element": _get_element,
    "external_tensor_shape_along_axis": _extent,
    "external_ptr": _external_pointer,
    "return": _return,
    "print": _print,
    "stack alloc": _new_stack,
    "stack push": _push,
    "stack pop": _pop,
    "stack load top": _load_top,
    "stack load top adj": _load_top,
    "stack acc adj": _accumulate,
}
