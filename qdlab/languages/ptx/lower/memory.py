"""Moves, addresses, loads, stores, atomics and asynchronous copies."""

from typing import Final

from qdlab.languages.ptx.lower import floats, integers, reals
from qdlab.languages.ptx.lower.bits import BITS
from qdlab.languages.ptx.lower.frame import Op, Unsupported, means, packed, unpacked
from qdlab.languages.ptx.lower.integers import INTEGERS
from qdlab.languages.ptx.model import (
    PRED,
    SINK,
    TYPES,
    U32,
    U64,
    Address,
    Group,
    Operand,
    Register,
    Symbol,
    Type,
    Variable,
)
from qdlab.run.cpu import copies, layout, races, threads
from qdlab.run.cpu.builder import Lane
from qdlab.run.cpu.layout import Manner

_SPACES: Final = ("global", "shared", "shared::cta", "local", "const", "param", "param::entry", "param::func")
_SCOPES: Final = ("cta", "gpu", "sys")
_CACHING: Final = ("weak", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt")
_STRONG: Final = ("volatile", "relaxed", "acquire", "release", "acq_rel")
_STORABLE: Final = f"{BITS} {INTEGERS} b8 u8 s8 b128 f32 f64"
_PARAMETER_BITS: Final = 16
_READS: Final = Manner.ATOMIC | Manner.ACQUIRE
"""A fence after a relaxed read makes it acquire, so every strong read is taken to."""


def space_of(op: Op) -> str:
    return op.choice(*_SPACES).partition("::")[0]


def _without_hints(op: Op) -> None:
    if "L2::cache_hint" in op.left:
        op.operands = op.operands[:-1]
    op.left = [each for each in op.left if each not in _CACHING and not each.startswith(("L1::", "L2::"))]


def _addressed_parameters(op: Op) -> list[Variable]:
    """In 32 bits, the address of one is its place among these, from 1, and below that an offset."""
    return [each for each in op.frame.locals if each.space == "param"]


def _in_a_parameter(op: Op, address: Lane) -> Lane:
    number, found = address >> _PARAMETER_BITS, op.c.constant(0)
    for at, each in enumerate(_addressed_parameters(op), 1):
        found = number.equals(at).select(op.frame.locals[each], found)
    return found + (address & ((1 << _PARAMETER_BITS) - 1)).word()


def _generic(op: Op, space: str, base: Operand, offset: int = 0) -> Lane:
    if isinstance(base, Symbol):
        return op.address_of(base, is_generic=True) + offset
    is_short = isinstance(base, Register) and base.type.bits == 32
    address = op.bits(base, U32 if is_short else U64) + offset
    if space == "shared":
        return op.target.from_shared(op.c, address.word())
    if not is_short:
        return address
    if space == "param" and _addressed_parameters(op):
        return _in_a_parameter(op, address)
    if space != "local" or (whole := _in_the_depot(op, address)) is None:
        raise Unsupported("an address of 32 bits outside shared memory")
    return whole


def _in_the_depot(op: Op, address: Lane) -> Lane | None:
    """From its low 32 bits. LLVM keeps all of a function's local memory in one array."""
    depots = [place for each, place in op.frame.locals.items() if each.space == "local"]
    if len(depots) != 1:
        return None
    return depots[0] + (address - depots[0].resized("i32")).resized("i64")


def _widened(op: Op, space: str, address: Lane) -> Lane:
    """An address of 32 bits is extended with zeros before it is converted."""
    whole = _in_the_depot(op, address.resized("i32")) if space == "local" else None
    if whole is None and space == "param" and _addressed_parameters(op):
        whole = _in_a_parameter(op, address.resized("i32"))
    return address if whole is None else address.ult(1 << 32).select(whole, address)


def pointer(op: Op, space: str, operand: Operand) -> Lane:
    if not isinstance(operand, Address):
        raise op.malformed(f"`{op.instruction.spelled}` needs an address in square brackets")
    return _generic(op, space, operand.base, operand.offset)


@means("mov")
def move(op: Op) -> None:
    kind = op.type(f"pred {BITS} {INTEGERS} b128 f32 f64")
    op.arity(2)
    result, source = op.operands
    if count := op.choice("v2", "v4"):
        values = [op.bits(each, kind) for each in op.items(source, int(count[1]))]
    elif isinstance(source, Group):
        values = [packed([op.bits(each, _part(op, kind, source)) for each in source.items])]
    elif isinstance(source, Symbol) and kind.bits == 32 and source.of in (parameters := _addressed_parameters(op)):
        number = next(at for at, each in enumerate(parameters, 1) if each is source.of)
        values = [op.c.constant((number << _PARAMETER_BITS) + source.offset, "i32")]
    else:
        values = [op.bits(source, kind)]
    if isinstance(result, Group) and not count:
        values = unpacked(values[0], _part(op, kind, result).kind)
    for each, value in zip(op.items(result, len(values)), values, strict=True):
        op.write(each, value)


def _part(op: Op, whole: Type, vector: Group) -> Type:
    if len(vector.items) == 1:
        return whole
    if len(vector.items) not in (2, 4) or whole.bits < 8 * len(vector.items):
        raise op.malformed(f"A `.{whole.name}` is not a vector of {len(vector.items)}")
    return TYPES[f"b{whole.bits // len(vector.items)}"]


@means("cvta")
def convert_address(op: Op) -> None:
    is_generic, space, _ = op.flag("to"), space_of(op), op.type("u64")
    op.arity(2)
    if is_generic:
        (address,) = op.sources(U64)
        op.give(op.target.to_shared(op.c, address) if space == "shared" else address)
    else:
        op.give(_widened(op, space, _generic(op, space, op.operands[1])))


@means("isspacep")
def is_in_space(op: Op) -> None:
    space, (address,) = op.one_of("global", "shared", "shared::cta", "local").partition("::")[0], op.sources(U64)
    inside = {each: op.target.is_in(op.c, each, address) for each in ("shared", "local")}
    op.give(inside[space] if space in inside else ~(inside["shared"] | inside["local"]))


def _load(op: Op, place: Lane, size: int, manner: int, alignment: int) -> Lane:
    manners = layout.aligned(manner, alignment), manner
    words = range(0, size, 8)
    return packed([op.target.load(op.c, op.site(), place + at, min(size, 8), manners[at > 0]) for at in words])


def _store(op: Op, place: Lane, value: Lane, manner: int, alignment: int) -> None:
    manners = layout.aligned(manner, alignment), manner
    for at, word in enumerate(unpacked(value.as_bits(), f"i{min(value.bits, 64)}")):
        op.target.store(op.c, op.site(), place + 8 * at, word, manners[at > 0])


def _poll(op: Op) -> None:
    op.waits()
    threads.poll(op.c, op.site())


def _writing(ordering: str) -> int:
    return (Manner.ATOMIC | Manner.RELEASE if ordering in ("release", "acq_rel") else Manner.ATOMIC).value


def _manner(op: Op, space: str, *, writes: bool) -> int:
    """A volatile access to shared memory keeps a warp in step, which is what code that makes one relies on."""
    op.ignore(*_SCOPES, "mmio")
    if not (ordering := op.choice(*_STRONG)):
        return Manner.PLAIN.value
    if ordering == "volatile" and space == "shared":
        op.waits()
        threads.meet(op.c, op.site(), threads.converged(op.site()), 0)
    if writes:
        return _writing(ordering)
    _poll(op)
    return _READS.value


def _parameter(op: Op, operand: Operand, size: int) -> tuple[Lane, int] | None:
    """The real memory of a `.param` that is accessed by its name, and the offset."""
    match operand:
        case Address(Symbol(Variable(space="param") as variable), offset):
            if offset < 0 or offset + size > variable.size + -variable.size % variable.alignment:
                raise op.malformed(f"`{variable.name}` has only {variable.size} bytes")
            return op.frame.buffers[variable], offset
        case _:
            return None


@means("ld ldu st")
def load_or_store(op: Op) -> None:
    kind, space, writes = op.type(_STORABLE), space_of(op), op.opcode == "st"
    count = int(op.choice("v2", "v4", "v8")[1:] or 1)
    _without_hints(op)
    op.arity(2)
    address, registers = op.operands[not writes], op.items(op.operands[writes], count)
    manner, buffer = _manner(op, space, writes=writes), _parameter(op, address, count * kind.size)
    place = buffer[0] if buffer else pointer(op, space, address)
    for at, register in enumerate(registers):
        offset, alignment = at * kind.size, kind.size * (1 if at else count)
        if register is SINK and (at or writes):
            continue
        if writes and buffer:
            op.frame.write_buffer(place, buffer[1] + offset, op.bits(register, kind, wider=True))
        elif writes:
            _store(op, place + offset, op.bits(register, kind, wider=True), manner, alignment)
        elif buffer:
            op.write(register, op.frame.read_buffer(place, buffer[1] + offset, f"i{kind.bits}"), kind)
        else:
            op.write(register, value := _load(op, place + offset, kind.size, manner, alignment), kind)
            if manner != Manner.PLAIN and not at:
                threads.note_polled(op.c, op.site(), place, value.resized("i64"))


def _float_sum(old: Lane, value: Lane, kind: Type, is_global: Lane) -> Lane:
    """An `.f32` in global memory has its denormals flushed."""
    pairs = list(zip(unpacked(old, kind.kind), unpacked(value, kind.kind), strict=True))
    plain = packed([floats.arithmetic("fadd", "rn", a, b) for a, b in pairs])
    if kind.name != "f32":
        return plain
    return is_global.select(reals.flushed(floats.arithmetic("fadd", "rn", *map(reals.flushed, pairs[0]))), plain)


def _updated(name: str, kind: Type, old: Lane, value: Lane) -> Lane:
    match name:
        case "min" | "max":
            return integers.extreme(name, old, value, signed=kind.is_signed)
        case "inc":
            return old.ult(value).select(old + 1, 0)
        case "dec":
            return (old.equals(0) | value.ult(old)).select(value, old - 1)
        case "exch":
            return value
        case _:
            return old.op(name, value)


_ATOMIC_TYPES: Final = {
    **dict.fromkeys(("and", "or", "xor"), "b32 b64"),
    **dict.fromkeys(("min", "max"), "u32 u64 s32 s64"),
    **dict.fromkeys(("inc", "dec"), "u32"),
    **dict.fromkeys(("cas", "exch"), "b16 b32 b64 b128"),
    "add": f"u32 u64 s32 s64 {reals.FLOATS}",
}


@means("atom red")
def atomic(op: Op) -> None:
    name, space, c = op.one_of(*_ATOMIC_TYPES), space_of(op), op.c
    kind, writing = op.type(_ATOMIC_TYPES[name]), _writing(op.choice(*_STRONG))
    op.ignore(*_SCOPES, "noftz")
    _without_hints(op)
    first = op.opcode == "atom"
    op.arity(first + 2 + (name == "cas"))
    place, values = pointer(op, space, op.operands[first]), [op.bits(each, kind) for each in op.operands[first + 1 :]]
    polls = first and (name in ("cas", "exch") or values[0].known == 0)  # a lock, or a way to read a flag
    if polls:
        _poll(op)
    old = _load(op, place, kind.size, (_READS if name == "cas" else _READS | Manner.UPDATE).value, kind.size)
    if polls:
        threads.note_polled(c, op.site(), place, old.resized("i64"))
    elif first and name in ("add", "or") and not kind.is_float:
        with c.when(values[0].equals(0)):  # Triton keeps the zero in a register
            threads.note_polled(c, op.site(), place, old.resized("i64"))
    if name == "cas":
        with c.when(old.equals(values[0])):
            _store(op, place, values[1], writing, 1)
    elif kind.is_float:
        is_global = c.constant(space == "global", "i1") if space else ~op.target.is_in(c, "shared", place)
        _store(op, place, _float_sum(old, values[0], kind, is_global), writing, 1)
    else:
        _store(op, place, _updated(name, kind, old, values[0]), writing, 1)
    if first:
        op.give(old)


@means("membar fence")
def fence(op: Op) -> None:
    op.ignore(*_SCOPES, "gl", "sc", "acq_rel", "acquire", "release")
    op.arity(0)
    if op.target.is_checked:
        races.fence(op.c, op.site())


@means("prefetch prefetchu applypriority createpolicy")
def hint(op: Op) -> None:
    op.left.clear()
    if op.opcode == "createpolicy" and op.operands:
        op.give(op.c.constant(0))


@means("alloca")
def allocate(op: Op) -> None:
    op.arity(2, 3)
    op.give(op.target.local(op.c, op.site(), op.bits(op.operands[1], op.type("u64"))))


@means("stacksave stackrestore")
def keep_stack(op: Op) -> None:
    """What `alloca` gives lasts until the function returns."""
    op.arity(1)
    if op.type("u64") and op.opcode == "stacksave":
        op.give(op.c.constant(0))


@means("cp")
def copy_asynchronously(op: Op) -> None:
    op.one_of("async")
    if action := op.choice("commit_group", "wait_group", "wait_all"):
        op.arity(action == "wait_group")
        if op.target.is_checked and action != "wait_group":
            copies.commit_copies(op.c, op.site())
        if op.target.is_checked and action != "commit_group":
            copies.await_copies(op.c, op.site(), op.constant(op.operands[0]) if op.operands else 0)
        return
    op.one_of("ca", "cg")
    if (space_of(op), space_of(op)) != ("shared", "global"):
        raise Unsupported
    _without_hints(op)
    op.arity(3, 4)
    target, source, size, *rest = op.operands
    if (count := op.constant(size)) not in (4, 8, 16):
        raise op.malformed("`cp.async` copies 4, 8 or 16 bytes")
    if rest and isinstance(rest[0], Register) and rest[0].type is PRED:
        length = op.bits(rest[0], PRED).select(0, count)
    else:
        length = op.bits(rest[0], U32).word() if rest else op.c.constant(count)
    op.target.start_copy(op.c, op.site(), pointer(op, "shared", target), pointer(op, "global", source), count, length)
