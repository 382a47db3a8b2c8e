"""The `llvm` dialect, as far as MLIR's own conversions produce it. A pointer is one of the machine's, in an `i64`."""

import functools
from typing import Final

from qdlab.languages.mlir.bindings import Operation
from qdlab.languages.mlir.lower import arithmetic, functions, memrefs, transfers, vectors
from qdlab.languages.mlir.lower.gpu import dynamic_shared, is_shared
from qdlab.languages.mlir.lower.reading import attribute, integers, read_type, symbol, type_of
from qdlab.languages.mlir.lower.scalars import combine
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, flat
from qdlab.languages.mlir.lower.views import constant_data
from qdlab.languages.mlir.types import Type, Unsupported
from qdlab.run.cpu import objects
from qdlab.run.cpu.builder import Lane
from qdlab.run.cpu.layout import Kind, Manner

MEANINGS: Final = Table()
_ORDERINGS: Final = {
    0: Manner.PLAIN,
    4: Manner.ATOMIC | Manner.ACQUIRE,
    5: Manner.ATOMIC | Manner.RELEASE,
    **dict.fromkeys((1, 2), Manner.ATOMIC),
    **dict.fromkeys((6, 7), Manner.ATOMIC | Manner.ACQUIRE | Manner.RELEASE),
}
"""By the numbers of LLVM's `AtomicOrdering`."""
_DYNAMIC_INDEX: Final = -(1 << 31)


def _pairs(text: str) -> dict[str, str]:
    """`a:b` gives LLVM's name and ours; a single word is both."""
    return {word.partition(":")[0]: word.rpartition(":")[2] for word in text.split()}


_INSTRUCTIONS: Final = _pairs(
    "add:addi sub:subi mul:muli sdiv:divsi udiv:divui srem:remsi urem:remui and:andi or:ori xor:xori shl:shli "
    "ashr:shrsi lshr:shrui fadd:addf fsub:subf fmul:mulf fdiv:divf frem:remf fneg:negf"
)
_INTRINSICS: Final = _pairs(
    "smax:maxsi smin:minsi umax:maxui umin:minui abs:absi fabs:absf maximum:maximumf minimum:minimumf maxnum:maxnumf "
    "minnum:minnumf pow:powf powi:fpowi fmuladd:fma rint:roundeven nearbyint:roundeven fma copysign ctlz cttz ctpop "
    "ceil floor round roundeven trunc sqrt exp exp2 log log2 log10 sin cos tan sinh cosh tanh asin acos atan atan2"
)
_CASTS: Final = _pairs(
    "sext:extsi zext:extui trunc:trunci ptrtoint:extui inttoptr:extui fpext:extf fptrunc:truncf sitofp uitofp fptosi "
    "fptoui"
)
_REDUCTIONS: Final = _pairs(
    "add mul and or xor fadd:add fmul:mul smax:maxsi smin:minsi umax:maxui umin:minui fmax:maxnumf fmin:minnumf "
    "fmaximum:maximumf fminimum:minimumf"
)
_ATOMICS: Final = {
    **dict(enumerate(("assign", "addi", "subi", "andi", "", "ori", "xori", "maxsi", "minsi", "maxui", "minui"))),
    11: "addf",
    12: "subf",
    13: "maxnumf",
    14: "minnumf",
    19: "maximumf",
    20: "minimumf",
}

MEANINGS.update({f"llvm.{name}": arithmetic.scalar(ours) for name, ours in _INSTRUCTIONS.items()})
MEANINGS.update({f"llvm.intr.{name}": arithmetic.scalar(ours) for name, ours in _INTRINSICS.items()})
MEANINGS.update({f"llvm.{name}": arithmetic.cast(ours) for name, ours in _CASTS.items()})
MEANINGS("llvm.intr.stackrestore", "llvm.intr.prefetch")(memrefs.no_effect)


@MEANINGS("llvm.intr.lifetime.start", "llvm.intr.lifetime.end")
def lifetime(t: Translator, op: Operation) -> Results:
    objects.set_in_scope(t.code, t[op.operands[0]][0], op.name.endswith("start"))


@MEANINGS("llvm.intr.assume")
def assume(t: Translator, op: Operation) -> Results:
    t.require(t[op.operands[0]][0], "assumes what is false {at}", cause="precondition")


@MEANINGS("llvm.mlir.zero", "llvm.intr.stacksave")
def zero(t: Translator, op: Operation) -> Results:
    return [[t.code.constant(0, kind) for kind in type_of(op.result).lanes]]


@MEANINGS("llvm.mlir.poison", "llvm.mlir.undef")
def blank(t: Translator, op: Operation) -> Results:
    """Every descriptor starts as poison. Where it is filled at once, that saves the runs that would follow it."""
    whole, value = type_of(op.result), op.result
    unset = set(range(len(whole.lanes)))
    while unset and len(uses := list(value.uses)) == 1:
        if (user := uses[0].owner).name != "llvm.insertvalue" or uses[0].operand_number:
            break
        first, member = _member(whole, integers(attribute(user, "position")))
        unset, value = unset.difference(range(first, first + len(member.lanes))), user.results[0]
    return arithmetic.poison(t, op) if unset else zero(t, op)


@MEANINGS(*(f"llvm.intr.vector.reduce.{name}" for name in _REDUCTIONS))
def reduce(t: Translator, op: Operation) -> Results:
    return [[vectors.reduced(t, _REDUCTIONS[op.name.rpartition(".")[2]], flat(t[value] for value in op.operands))]]


@MEANINGS(*(f"llvm.intr.vp.reduce.{name}" for name in _REDUCTIONS))
def masked_reduce(t: Translator, op: Operation) -> Results:
    (total,), lanes, mask, (length,) = (t[value] for value in op.operands)
    for at, (lane, on) in enumerate(zip(lanes, mask, strict=True)):
        total = (on & (length > at)).select(combine(t, _REDUCTIONS[op.name.rpartition(".")[2]], total, lane), total)
    return [[total]]


@MEANINGS(*(f"llvm.intr.{sign}{name}.with.overflow" for sign in "su" for name in ("add", "sub", "mul")))
def with_overflow(t: Translator, op: Operation) -> Results:
    name, lanes, flags = op.name.split(".")[2], list[Lane](), list[Lane]()
    for a, b in zip(t[op.operands[0]], t[op.operands[1]], strict=True):
        wide = functools.partial(Lane.resized, kind=f"i{2 * a.bits}", signed=name[0] == "s")
        lanes.append(a.op(name[1:], b))
        flags.append(~wide(a).op(name[1:], wide(b)).equals(wide(lanes[-1])))
    return [lanes + flags]


def _member(aggregate: Type, position: list[int]) -> tuple[int, Type]:
    """The number of a member's first lane, and its type."""
    first = 0
    for index in position:
        first += sum(len(member.lanes) for member in aggregate.members[:index])
        aggregate = aggregate.members[index]
    return first, aggregate


@MEANINGS("llvm.extractvalue")
def extract_value(t: Translator, op: Operation) -> Results:
    first, member = _member(type_of(op.operands[0]), integers(attribute(op, "position")))
    return [t[op.operands[0]][first : first + len(member.lanes)]]


@MEANINGS("llvm.insertvalue")
def insert_value(t: Translator, op: Operation) -> Results:
    whole, part = (t[value] for value in op.operands)
    first, _ = _member(type_of(op.result), integers(attribute(op, "position")))
    return [[*whole[:first], *part, *whole[first + len(part) :]]]


@MEANINGS("llvm.extractelement")
def extract_element(t: Translator, op: Operation) -> Results:
    lanes, position = (t[value] for value in op.operands)
    return [vectors.extracted(t, lanes, [len(lanes)], position)]


@MEANINGS("llvm.insertelement")
def insert_element(t: Translator, op: Operation) -> Results:
    lanes, part, position = (t[value] for value in op.operands)
    return [vectors.inserted(t, lanes, [len(lanes)], position, part)]


@MEANINGS("llvm.getelementptr")
def element_pointer(t: Translator, op: Operation) -> Results:
    (base, *dynamic), addresses = op.operands, list[Lane]()
    for at in range(len(type_of(op.result).lanes)):
        rest, address = iter(dynamic), t[base][at % len(t[base])]
        pointee = read_type(attribute(op, "elem_type").value)
        for depth, static in enumerate(integers(attribute(op, "rawConstantIndices"))):
            lanes = t[next(rest)] if static == _DYNAMIC_INDEX else [t.code.constant(static)]
            if depth and pointee.text.startswith("!llvm.struct"):
                first, member = _member(pointee, [static])
                address, pointee = address + (*pointee.places, pointee.size)[first], member
            else:
                pointee = pointee.members[0] if depth else pointee
                address += lanes[at % len(lanes)].resized("i64") * pointee.size
        addresses.append(address)
    return [addresses]


@MEANINGS("llvm.alloca")
def alloca(t: Translator, op: Operation) -> Results:
    size = t[op.operands[0]][0].resized("i64") * read_type(attribute(op, "elem_type").value).size
    return [[t.allocate(size, Kind.STACK)]]


def _manner(t: Translator, op: Operation, pointer: Lane) -> Manner:
    """A pass may state a vector's alignment for rows that are only as aligned as their elements."""
    if t.mode.as_written and (alignment := attribute(op, "alignment")) is not None:
        objects.require_aligned(t.code, t.site(), pointer, alignment.value)
    ordering = attribute(op, "ordering", "success_ordering")
    return _ORDERINGS[0 if ordering is None else ordering.value]


@MEANINGS("llvm.load")
def load(t: Translator, op: Operation) -> Results:
    stored, (pointer,) = type_of(op.result), t[op.operands[0]]
    manner = _manner(t, op, pointer)
    if stored.family == "vector" and not t.mode.as_written:  # as `vector.load` is
        manner |= Manner.LENIENT
    return [t.load(stored, pointer, manner=manner)]


@MEANINGS("llvm.store")
def store(t: Translator, op: Operation) -> Results:
    value, (pointer,) = op.operands[0], t[op.operands[1]]
    t.store(t[value], type_of(value), pointer, manner=_manner(t, op, pointer))


@MEANINGS("llvm.atomicrmw")
def atomic(t: Translator, op: Operation) -> Results:
    stored = type_of(op.result)
    if not (kind := _ATOMICS.get(attribute(op, "bin_op").value)) or stored.family != "scalar":
        raise Unsupported("this kind of `llvm.atomicrmw`")
    pointer, value = t.scalars(op.operands)
    manner = _manner(t, op, pointer)
    old = t.load(stored, pointer, manner=manner | Manner.UPDATE)
    t.store([value if kind == "assign" else combine(t, kind, old[0], value)], stored, pointer, manner=manner)
    return [old]


@MEANINGS("llvm.cmpxchg")
def exchange(t: Translator, op: Operation) -> Results:
    (pointer, expected, new), stored = t.scalars(op.operands), type_of(op.operands[1])
    manner = _manner(t, op, pointer)
    (old,) = t.load(stored, pointer, manner=manner)
    swaps = old.equals(expected)
    t.store([new], stored, pointer, swaps, manner)
    return [[old, swaps]]


@MEANINGS("llvm.intr.memcpy", "llvm.intr.memmove")
def copy(t: Translator, op: Operation) -> Results:
    """The lowering of `memref.copy` takes `memcpy` even for views that overlap."""
    target, source, size = t.scalars(op.operands)
    is_strict = t.mode.as_written and op.name == "llvm.intr.memcpy"
    (objects.copy_disjoint if is_strict else objects.copy)(t.code, t.site(), target, source, size.word())


@MEANINGS("llvm.intr.memset")
def fill(t: Translator, op: Operation) -> Results:
    target, byte, size = t.scalars(op.operands)
    objects.fill(t.code, t.site(), target, byte.word(), size.word())


def _addresses(op: Operation, pointers: list[Lane], mask: list[Lane], size: int) -> list[Lane]:
    if op.name.endswith(("gather", "scatter")):
        return pointers
    if op.name.endswith(("expandload", "compressstore")):
        return transfers.packed(pointers[0], mask, size)
    return [pointers[0] + at * size for at in range(len(mask))]


@MEANINGS(*(f"llvm.intr.masked.{name}" for name in ("load", "gather", "expandload")))
def masked_load(t: Translator, op: Operation) -> Results:
    (pointers, mask, *rest), element = (t[value] for value in op.operands), type_of(op.result).element
    otherwise = rest or arithmetic.poison(t, op) or []
    return [transfers.load_lanes(t, element, _addresses(op, pointers, mask, element.size), mask, otherwise[0])]


@MEANINGS(*(f"llvm.intr.masked.{name}" for name in ("store", "scatter", "compressstore")))
def masked_store(t: Translator, op: Operation) -> Results:
    (lanes, pointers, mask), element = (t[value] for value in op.operands), type_of(op.operands[0]).element
    transfers.store_lanes(t, element, _addresses(op, pointers, mask, element.size), mask, lanes)


@MEANINGS("llvm.mlir.addressof")
def address_of(t: Translator, op: Operation) -> Results:
    definition = t.lookup(symbol(attribute(op, "global_name")))
    if definition.name == "llvm.func":
        return [[functions.address_of(t, definition)]]
    return [[address_of_global(t, definition)]]


def address_of_global(t: Translator, definition: Operation) -> Lane:
    stored, initial = read_type(attribute(definition, "global_type").value), attribute(definition, "value")
    if is_shared(definition) and not stored.size:
        return dynamic_shared(t)[0]

    def make() -> Lane:
        if is_shared(definition):
            return t.allocate(stored.size, Kind.SHARED)
        if initial is not None:
            return constant_data(t, initial, stored, memrefs.kind_of_global(definition))
        address, region = t.allocate(stored.size), definition.regions[0]
        if not len(region.blocks):
            raise Unsupported(f"the external global @{attribute(definition, 'sym_name').value}")
        if len(region.blocks[0].operations) > 2 or region.blocks[0].operations[0].name != "llvm.mlir.undef":
            t.store(t.evaluate(region)[0], stored, address)
        return address

    return t.lasting(definition, make)
