"""`vector.print`, and the functions that a test program expects from libc and MLIR's runner libraries."""

import re
from collections.abc import Callable, Sequence
from typing import Final

from qdlab.languages.mlir.bindings import Operation
from qdlab.languages.mlir.lower import memrefs
from qdlab.languages.mlir.lower.reading import attribute, keyword, type_of
from qdlab.languages.mlir.lower.scalars import SCALARS, combine, widened
from qdlab.languages.mlir.lower.translator import Results, Table, Translator
from qdlab.languages.mlir.types import Type, Unsupported
from qdlab.run.cpu import printing
from qdlab.run.cpu.builder import Int, Lane, Lanes, bytes_of
from qdlab.run.cpu.layout import Kind, Record
from qdlab.run.cpu.output import FLOATS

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


def _print_decor(t: Translator, text: str) -> None:
    for character in text.encode():
        printing.output(t.code, t.site(), Record.DECOR, character)


def _print_number(t: Translator, lane: Lane, *, unsigned: bool = False) -> None:
    if lane.is_float:
        printing.output(t.code, t.site(), FLOATS[lane.kind], lane.word())
    else:
        record = Record.UNSIGNED if unsigned else Record.SIGNED
        printing.output(t.code, t.site(), record, lane.resized("i64", signed=not unsigned))


def _print_lanes(t: Translator, lanes: Lanes, shape: Sequence[int], element: Type) -> None:
    if not shape:
        (lane,) = lanes
        if lane.bits > 64:
            raise Unsupported(f"printing an `{element.text}`")
        _print_number(t, lane, unsigned=element.text.startswith(("u", "index")) or lane.kind == "i1")
        return
    width = len(lanes) // shape[0]
    for at in range(shape[0]):
        _print_decor(t, ", " if at else "( ")
        _print_lanes(t, lanes[at * width : (at + 1) * width], shape[1:], element)
    _print_decor(t, " )")


@MEANINGS("vector.print")
def print_value(t: Translator, op: Operation) -> Results:
    if (literal := attribute(op, "stringLiteral")) is not None:
        _print_string(t, t.string(literal.value_bytes))
        return
    for value in op.operands:
        shaped = type_of(value)
        shape = (shaped.dims or (1,)) if shaped.family == "vector" else ()
        _print_lanes(t, t[value], shape, shaped.element)
    _print_decor(t, _PUNCTUATION[keyword(attribute(op, "punctuation") or "newline")])


@MEANINGS("gpu.printf")
def print_formatted(t: Translator, op: Operation) -> Results:
    printf(t, [t.string(attribute(op, "format").value_bytes), *t.scalars(op.operands)])


def printf(t: Translator, lanes: Lanes) -> Lane:
    """Each argument gets a whole word, so that `%d` of an `index` prints the same at any width."""
    template, *arguments = lanes
    with t.frame():
        buffer = t.allocate(8 * len(arguments), Kind.STACK)
        for at, lane in enumerate(arguments):
            wide = widened(t, lane) if lane.is_float else lane.resized("i64", signed=lane.kind != "i1")
            t.store_word(wide, buffer + 8 * at)
        return printing.printf(t.code, t.site(), template, buffer, 8).resized("i32")


def _print_string(t: Translator, pointer: Lane) -> None:
    printing.print_string(t.code, t.site(), pointer)


def _print_character(t: Translator, character: Int) -> None:
    printing.output(t.code, t.site(), Record.TEXT, character)


def _print_memref(t: Translator, element: str, rank: Lane, descriptor: Lane) -> None:
    kind = _FLOATS.get(element) or ("i64" if element == "Ind" else element.lower())
    scalar = Type(kind, "scalar", (kind,), (0,), bytes_of(kind))
    printing.output(t.code, t.site(), Record.ARRAY, rank)
    with t.code.repeat(rank * 2 + 1) as at:
        printing.output(t.code, t.site(), Record.LAYOUT, t.load_word(descriptor + memrefs.OFFSET + at * 8))
    with t.loop(memrefs.count_elements(t, rank, descriptor)) as number:
        _print_number(t, t.load(scalar, memrefs.element_address(t, rank, descriptor, number, scalar.size))[0])


def _pair_at(t: Translator, address: Lane) -> Lanes:
    return [t.load_word(address), t.load_word(address + 8)]


def _copy(t: Translator, size: Lane, source: Lane, target: Lane) -> None:
    (rank, read), (_, written) = _pair_at(t, source), _pair_at(t, target)
    memrefs.copy_unranked(t, rank, read, written, size)


def _puts(t: Translator, address: Lane) -> None:
    _print_string(t, address)
    _print_character(t, ord("\n"))


def _punctuation(name: str) -> Callable[[Translator, Lanes], None]:
    return lambda t, _: _print_decor(t, _PUNCTUATION[name])


_FUNCTIONS: Final[dict[str, Callable[[Translator, Lanes], Lane | None]]] = {
    "malloc": lambda t, lanes: t.allocate(lanes[0].resized("i64"), Kind.HEAP),
    "aligned_alloc": lambda t, lanes: t.allocate(lanes[1].resized("i64"), Kind.HEAP),
    "free": lambda t, lanes: t.free(lanes[0]),
    "abort": lambda t, _: t.require(t.false, "aborts {at}", cause="assertion"),
    "memrefCopy": lambda t, lanes: _copy(t, *lanes),
    "puts": lambda t, lanes: _puts(t, lanes[0]),
    "putchar": lambda t, lanes: _print_character(t, lanes[0].word()),
    "printf": printf,
    "printString": lambda t, lanes: _print_string(t, lanes[0]),
    "printU64": lambda t, lanes: _print_number(t, lanes[0], unsigned=True),
    **{f"print{name}": lambda t, lanes: _print_number(t, lanes[0]) for name in ("I64", *_FLOATS)},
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
                t.store_word(lane, descriptor + 8 * at)
            lanes = [t.code.constant((len(lanes) - 3) // 2), descriptor]
        elif len(lanes) == 1:
            lanes = [t.code.constant(int(found[1][0])), lanes[0]] if found[1] else _pair_at(t, lanes[0])
        _print_memref(t, found[2], *lanes)
    elif _C_NAMES.get(stem, stem) in SCALARS and len(kinds) == 1 and lanes and all(lane.is_float for lane in lanes):
        result = combine(t, _C_NAMES.get(stem, stem), *lanes)
    else:
        raise unknown(name)
    return [result if result and result.kind == kind else t.code.constant(0, kind) for kind in kinds]
