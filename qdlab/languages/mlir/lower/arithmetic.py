"""`arith`, `math`, `index`, `ub` and `complex`: scalar operations, spread over vectors and tensors."""

from collections.abc import Callable
from typing import Final

from qdlab.languages.mlir.bindings import Operation
from qdlab.languages.mlir.lower import fast_math, tiles
from qdlab.languages.mlir.lower.reading import attribute, bit_patterns, keyword, number_of, type_of
from qdlab.languages.mlir.lower.scalars import CASTS, SCALARS, compare
from qdlab.languages.mlir.lower.tiles import Tile
from qdlab.languages.mlir.lower.translator import Meaning, Results, Table, Translator, flat
from qdlab.languages.mlir.lower.views import View, constant_data, sizes_of
from qdlab.languages.mlir.types import Unsupported
from qdlab.run.cpu.builder import Lane, Lanes
from qdlab.run.cpu.layout import Kind

MEANINGS: Final = Table()
_INTEGER_TESTS: Final = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_FLOAT_TESTS: Final = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split()  # noqa: SIM905
_INDEX: Final = (
    "add sub mul and or xor shl divs divu rems remu ceildivs ceildivu floordivs maxs maxu mins minu shrs shru"
)


def spread(t: Translator, op: Operation, compute: Callable[..., Lane | Lanes]) -> Results:
    def each(operands: Lanes) -> Lanes:
        return fast_math.apply(t, compute, operands)

    types = [type_of(result) for result in op.results]
    if types[0].family == "memref":
        raise Unsupported(f"`{op.name}` on a memref")
    if types[0].family == "tile":
        return [result.lanes for result in tiles.mapped(t, [Tile.of(t, value) for value in op.operands], types, each)]
    if types[0].family != "tensor":
        operands = [t[value] for value in op.operands]
        rows = [each([lanes[at % len(lanes)] for lanes in operands]) for at in range(len(types[0].lanes))]
        return [list(column) for column in zip(*rows, strict=True)]
    views = {value: View.of(t, value) for value in op.operands if type_of(value).is_buffer}
    sizes = next(iter(views.values())).sizes
    for view in views.values():
        view.demand_sizes(sizes)
    results = [View.new(t, shaped, sizes) for shaped in types]
    with t.nest(sizes) as indices:
        computed = each(flat(views[value].load(indices) if value in views else t[value] for value in op.operands))
        for view, lane in zip(results, computed, strict=True):
            view.store([lane], indices)
    return [view.lanes for view in results]


def scalar(name: str) -> Meaning:
    return lambda t, op: spread(t, op, SCALARS[name])


def cast(name: str) -> Meaning:
    def meaning(t: Translator, op: Operation) -> Results:
        def compute(t: Translator, lane: Lane) -> Lane:
            return CASTS[name](t, lane, type_of(op.result).element.lanes[0])

        return spread(t, op, compute)

    return meaning


MEANINGS.update({f"{dialect}.{name}": scalar(name) for name in SCALARS for dialect in ("arith", "math")})
MEANINGS.update({f"arith.{name}": cast(name) for name in CASTS})
MEANINGS.update({f"index.{name}": scalar(name + "i") for name in _INDEX.split()})
MEANINGS.update({"index.casts": cast("extsi"), "index.castu": cast("extui"), "tensor.bitcast": cast("bitcast")})


@MEANINGS("arith.cmpi", "arith.cmpf", "index.cmp", "llvm.icmp", "llvm.fcmp")
def comparison(t: Translator, op: Operation) -> Results:
    tests = _FLOAT_TESTS if op.name.endswith(("cmpf", "fcmp")) else _INTEGER_TESTS
    predicate = keyword(attribute(op, "pred")) if op.name == "index.cmp" else tests[number_of(op, "predicate")]

    def compute(t: Translator, a: Lane, b: Lane) -> Lane:
        return compare(t, predicate, a, b)

    return spread(t, op, compute)


@MEANINGS("arith.select", "llvm.select")
def select(t: Translator, op: Operation) -> Results:
    condition, *choices = op.operands
    if type_of(condition).family != "scalar":
        return spread(t, op, SCALARS["select"])
    return [[t[condition][0].select(a, b) for a, b in zip(*t.owned(op, choices), strict=True)]]


@MEANINGS("arith.constant", "index.constant", "index.bool.constant", "llvm.mlir.constant", "complex.constant")
def constant(t: Translator, op: Operation) -> Results:
    shaped, given = type_of(op.result), attribute(op, "value")
    if shaped.is_buffer:
        address = t.lasting(given, lambda: constant_data(t, given, shaped, Kind.CONSTANT))
        return [View.at(t, shaped.element, address, sizes_of(t, shaped, ())).lanes]
    return [[t.code.constant(bits, kind) for bits, kind in zip(bit_patterns(given, shaped), shaped.lanes, strict=True)]]


@MEANINGS("index.sizeof")
def index_width(t: Translator, _: Operation) -> Results:
    return [[t.code.constant(64)]]


@MEANINGS("ub.poison")
def poison(t: Translator, op: Operation) -> Results:
    shaped = type_of(op.result)
    if shaped.family == "tensor" and shaped.ranked:
        return [View.new(t, shaped, [t.code.constant(size) for size in shaped.dims]).lanes]
    zeros = [t.code.constant(0, kind) for kind in shaped.lanes]
    return [t.poisoned(zeros, t.true, f"uses the undefined value of `{op.name}` {{at}}", "filler")]


@MEANINGS("complex.create")
def pair(t: Translator, op: Operation) -> Results:
    return [t.scalars(op.operands)]


@MEANINGS("complex.re", "complex.im")
def part(t: Translator, op: Operation) -> Results:
    return [[t[op.operands[0]][op.name == "complex.im"]]]


@MEANINGS("builtin.unrealized_conversion_cast")
def half_converted(t: Translator, op: Operation) -> Results:
    """A value has the same lanes before and after its conversion to the LLVM dialect."""
    lanes, types = flat(t[value] for value in op.operands), [type_of(result) for result in op.results]
    kinds = [kind for each in types for kind in each.lanes]
    if len(types) == 1 and len(lanes) == len(kinds):
        pairs = list(zip(lanes, kinds, strict=True))
        narrowed = any(
            "index" in type_of(value).text or type_of(value).is_buffer for value in (*op.operands, op.result)
        )
        if all(lane.kind == kind or (narrowed and kind[0] == lane.kind[0] == "i") for lane, kind in pairs):
            return [[lane.resized(kind) for lane, kind in pairs]]
    raise Unsupported(f"an unrealized cast to `{types[0].text}`")
