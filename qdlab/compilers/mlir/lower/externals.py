"""`vector.print`, and the functions that a test program expects from libc and MLIR's runner libraries."""

import re
from collections.abc import Callable, Sequence
from typing import Final

from qdlab.compilers.mlir.arena import Owner, SiteKind
from qdlab.compilers.mlir.bindings import Operation
from qdlab.compilers.mlir.lower import memrefs
from qdlab.compilers.mlir.lower.code import Int, Lane, Lanes
from qdlab.compilers.mlir.lower.reading import attribute, keyword, type_of
from qdlab.compilers.mlir.lower.scalars import SCALARS, combine, widened
from qdlab.compilers.mlir.lower.translator import Results, Table, Translator
from qdlab.compilers.mlir.types import Type, Unsupported, bytes_of

MEANINGS: Final = Table()
_PUNCTUATION: Final = {"newline": "\n", "comma": ", ", "open": "( ", "close": " )", "no_punctuation": ""}
_FLOATS: Final = {"F16": "f16", "BF16": "bf16", "F32": "float", "F64": "double"}
_C_NAMES: Final = {
    "pow": "powf",
    "fmod": "remf",
    "fabs": "absf",
    "fmax": "maxnumf",
    "fmin": "minnumf",
    "rint": "roundeven",
}


def output(t: Translator, kind: SiteKind, text: str, value: Int = 0) -> None:
    bits = value.as_bits().resized("i64", signed=False) if isinstance(value, Lane) else value
    t.runtime("void", "output", t.site(kind, text), bits)


def _print_lanes(t: Translator, lanes: Lanes, shape: Sequence[int], element: Type) -> None:
    if not shape:
        (lane,) = lanes
        if lane.bits > 64:
            raise Unsupported(f"printing an `{element.text}`")
        unsigned = element.text.startswith(("u", "index")) or lane.kind == "i1"
        wide = lane if lane.is_float else lane.resized("i64", signed=not unsigned)
        output(t, "number", "u64" if unsigned else wide.kind, wide)
        return
    width = len(lanes) // shape[0]
    for at in range(shape[0]):
        output(t, "text", ", " if at else "( ")
        _print_lanes(t, lanes[at * width : (at + 1) * width], shape[1:], element)
    output(t, "text", " )")


@MEANINGS("vector.print")
def print_value(t: Translator, op: Operation) -> Results:
    if (literal := attribute(op, "stringLiteral")) is not None:
        output(t, "string", literal.value_bytes.decode(errors="replace"))
        return
    for value in op.operands:
        shaped = type_of(value)
        _print_lanes(t, t[value], shaped.dims or (1,) * (shaped.family == "vector"), shaped.element)
    output(t, "text", _PUNCTUATION[keyword(attribute(op, "punctuation") or "newline")])


@MEANINGS("gpu.printf")
def print_formatted(t: Translator, op: Operation) -> Results:
    print_with_format(t, attribute(op, "format").value_bytes, t.scalars(op.operands))


def print_with_format(t: Translator, template: bytes, lanes: Lanes) -> None:
    """Floats are widened, as lowering does."""
    output(t, "format", template.decode(errors="replace"), len(lanes))
    for lane in lanes:
        wide = widened(t, lane) if lane.is_float else lane.resized("i64", signed=lane.kind != "i1")
        output(t, "number", wide.kind, wide)


def _scalar(kind: str) -> Type:
    return Type(kind, "scalar", (kind,), (0,), bytes_of(kind))


def _print_string(t: Translator, address: Lane) -> None:
    after = t.code.label()
    with t.code.repeat(1 << 40) as at:
        (character,) = t.load(_scalar("i8"), address + at)
        t.code.jump_if(character.equals(0), after)
        output(t, "number", "char", character)
    t.code.start(after)


def _print_memref(t: Translator, element: str, rank: Lane, descriptor: Lane) -> None:
    kind = _FLOATS.get(element) or ("i64" if element == "Ind" else element.lower())
    output(t, "memref", kind, rank)
    with t.code.repeat(rank * 2 + 1) as at:
        output(t, "number", "layout", t.load(_scalar("i64"), descriptor + 16 + at * 8)[0])
    with t.loop(t.runtime("i64", "elements", rank, descriptor)) as number:
        (lane,) = t.load(_scalar(kind), t.runtime("i64", "element", rank, descriptor, number, bytes_of(kind)))
        output(t, "number", kind if lane.is_float else "i64", lane if lane.is_float else lane.resized("i64"))


def _pair_at(t: Translator, address: Lane) -> Lanes:
    return [t.load(_scalar("i64"), address + place)[0] for place in (0, 8)]


def _copy(t: Translator, size: Lane, source: Lane, target: Lane) -> None:
    (rank, read), (_, written) = _pair_at(t, source), _pair_at(t, target)
    memrefs.copy_unranked(t, rank, read, written, size)


def _puts(t: Translator, address: Lane) -> None:
    _print_string(t, address)
    output(t, "string", "\n")


def _punctuation(name: str) -> Callable[[Translator, Lanes], None]:
    return lambda t, _: output(t, "text", _PUNCTUATION[name])


def _number(kind: str) -> Callable[[Translator, Lanes], None]:
    return lambda t, lanes: output(t, "number", kind, lanes[0])


_FUNCTIONS: Final[dict[str, Callable[[Translator, Lanes], Lane | None]]] = {
    "malloc": lambda t, lanes: t.allocate(lanes[0].resized("i64"), Owner.HEAP),
    "aligned_alloc": lambda t, lanes: t.allocate(lanes[1].resized("i64"), Owner.HEAP, lanes[0].resized("i64")),
    "free": lambda t, lanes: t.runtime("void", "release", t.site("access"), lanes[0]),
    "abort": lambda t, _: t.require(~t.true, "aborts {at}", kind="assertion"),
    "memrefCopy": lambda t, lanes: _copy(t, *lanes),
    "puts": lambda t, lanes: _puts(t, lanes[0]),
    "putchar": _number("char"),
    "printString": lambda t, lanes: _print_string(t, lanes[0]),
    "printI64": _number("i64"),
    "printU64": _number("u64"),
    **{f"print{name}": _number(kind) for name, kind in _FLOATS.items()},
    **{f"print{name.title()}": _punctuation(name) for name in ("newline", "comma", "open", "close")},
    # A clock that stands still makes a program that times itself repeatable.
    **dict.fromkeys(("rtclock", "nanoTime", "printFlops"), lambda _, __: None),
}


def unknown(name: str) -> Unsupported:
    return Unsupported(f"a call of `@{name}`, which has no body")


def call(t: Translator, name: str, lanes: Lanes, kinds: Sequence[str]) -> Lanes:
    plain, result = name.removeprefix("_mlir_ciface_"), None
    stem = plain.removesuffix("f") if kinds == ["float"] and plain != "erf" else plain
    if plain in _FUNCTIONS:
        result = _FUNCTIONS[plain](t, lanes)
    elif found := re.fullmatch(r"printMemref(\dd)?(I8|I16|I32|I64|Ind|B?F16|F32|F64)", plain):
        if len(lanes) > 2:
            descriptor = t.allocate(8 * len(lanes))
            for at, lane in enumerate(lanes):
                t.store([lane], _scalar("i64"), descriptor + 8 * at)
            lanes = [t.code.constant((len(lanes) - 3) // 2), descriptor]
        elif len(lanes) == 1:
            lanes = [t.code.constant(int(found[1][0])), lanes[0]] if found[1] else _pair_at(t, lanes[0])
        _print_memref(t, found[2], *lanes)
    elif _C_NAMES.get(stem, stem) in SCALARS and len(kinds) == 1 and lanes and all(lane.is_float for lane in lanes):
        result = combine(t, _C_NAMES.get(stem, stem), *lanes)
    else:
        raise unknown(name)
    return [result if result and result.kind == kind else t.code.constant(0, kind) for kind in kinds]
