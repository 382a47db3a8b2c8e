"""What a program promises. That is checked in the first step, or a false promise would look like a pass's fault."""

from typing import Final

from qdlab.languages.mlir import kernels
from qdlab.languages.mlir.bindings import Operation, Value, ir
from qdlab.languages.mlir.lower import tiles
from qdlab.languages.mlir.lower.reading import attribute, integers, symbol, type_of
from qdlab.languages.mlir.lower.tiles import Tile
from qdlab.languages.mlir.lower.translator import Translator, body_of
from qdlab.languages.mlir.triton import causes
from qdlab.languages.mlir.types import row_major
from qdlab.run.cpu.builder import Lane

OFFSET: Final = "offset"
"""Among the flags of an operation that computes one."""
_SPECIALISED: Final = "an argument's `tt.divisibility`"
_WIDEST_ACCESS: Final = 16
"""In elements. Kernels commonly promise longer runs than they have, and no access relies on more."""
_HINTS: Final = {"tt.divisibility": "multiple_of", "tt.contiguity": "max_contiguous", "tt.constancy": "max_constancy"}
_INDEX_ARITHMETIC: Final = frozenset(
    {f"arith.{name}" for name in ("addi", "muli", "divsi", "extsi", "minsi", "maxsi", "select")}
    | {f"tt.{name}" for name in ("splat", "broadcast", "expand_dims", "reshape", "trans")}
    | {"ttg.convert_layout"}
)
"""An overflow is meant before a remainder or a mask of bits, as in a hash, and may cancel in a difference."""


def offsets(module: Operation) -> set[Operation]:
    """The operations whose results go on to be added to a pointer."""
    every = kernels.every(module)
    functions = {attribute(op, "sym_name").value: op for op in every if op.name == "tt.func"}
    sources: dict[Value, list[Value]] = {}
    for op in every:
        pairs: list[tuple[Value, Value]] = []
        if op.name in _INDEX_ARITHMETIC:
            pairs = [(op.results[0], value) for value in op.operands]
        elif op.name == "tt.call" and len((callee := functions[symbol(attribute(op, "callee"))[-1]]).regions[0].blocks):
            pairs = list(zip(body_of(callee).arguments, op.operands, strict=True))
            pairs += zip(op.results, list(body_of(callee).operations)[-1].operands, strict=False)
        elif op.name == "scf.for":
            carried, yielded = list(body_of(op).arguments)[1:], list(body_of(op).operations)[-1].operands
            pairs = [*zip(carried, list(op.operands)[3:], strict=True), *zip(carried, yielded, strict=True)]
        for value, source in pairs:
            sources.setdefault(value, []).append(source)
    waiting, found = [op.operands[1] for op in every if op.name == "tt.addptr"], set[Value]()
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += sources.get(value, ())
    return {value.owner.operation for value in found if not isinstance(value.owner, ir.Block)}


def _hints(value: Value) -> dict[str, list[int]]:
    """For each axis. The front end leaves one for a loop's index on a placeholder, which nothing uses."""
    if not any(True for _ in value.uses):
        return {}
    owner = value.owner
    if isinstance(owner, ir.Block):
        listed = attribute(owner.owner, "arg_attrs") if owner.owner.name == "tt.func" else None
        if listed is None or owner != body_of(owner.owner):
            return {}
        attributes = listed[ir.BlockArgument(value).arg_number]
    elif len(owner.results) > 1 or owner.name == "ub.poison":
        return {}
    else:
        attributes = owner.attributes
    return {name: integers(attributes[name]) for name in _HINTS if name in attributes}


def check_hints(t: Translator, value: Value) -> None:
    for name, numbers in _hints(value).items():
        shaped = type_of(value)
        if shaped.family == "aggregate" or not shaped.element.lanes[0].startswith("i"):
            continue
        tile = Tile.of(t, value)
        step = shaped.element.members[0].size if shaped.is_address else 1
        for axis, number in enumerate(numbers[: len(tile.shape) or 1]):
            if number > 1 and name == "tt.divisibility":
                source = _SPECIALISED if isinstance(value.owner, ir.Block) else "`tl.multiple_of`"
                found = "the pointer is not aligned to that many bytes" if shaped.is_address else "the value is {0}"
                said = f"promises {{at}} a multiple of {number} ({source}), and {found}"
                _check_multiples(t, tile, axis, number, step, said)
            elif number > 1 and tile.shape:
                _check_runs(t, tile, axis, number, name, step if name == "tt.contiguity" else 0)


def _follows_on(tile: Tile, number: Lane, axis: int, step: int) -> Lane:
    """Whether an element is `step` more than the one before it."""
    is_first = tiles.index(number, tile.shape, axis).equals(0)
    before = is_first.select(number, number - row_major(tile.shape)[axis])
    return ~is_first & tile[number].equals(tile[before] + step)


def _check_multiples(t: Translator, tile: Tile, axis: int, factor: int, step: int, said: str) -> None:
    """The promise is about the first of each run of consecutive values. The compiler uses its power of two alone.

    Along one axis of several, it is commonly made for the rows' starts, so an element that is in any run is let pass.
    """
    with tiles.each_lane(t, tile.count) as number:
        own = tile[number].resized("i64")
        holds = (own & ((factor & -factor) - 1)).equals(0)
        for each in range(len(tile.shape)):
            holds |= _follows_on(tile, number, each, step)
        t.require(holds, said, own)


def _check_runs(t: Translator, tile: Tile, axis: int, length: int, name: str, step: int) -> None:
    kind = "consecutive" if step else "equal"
    said = f"promises {{at}} runs of {length} {kind} values (`tl.{_HINTS[name]}`), and one breaks off"
    with tiles.each_lane(t, tile.count) as number:
        place = tiles.index(number, tile.shape, axis)
        follows = _follows_on(tile, number, axis, step)
        t.require(follows | place.op("urem", min(length, _WIDEST_ACCESS)).equals(0), said)
        t.poisoned([], ~(follows | place.op("urem", length).equals(0)), causes.LOOSE_PROMISE + said, "filler")
