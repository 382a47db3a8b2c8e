"""Lower one step of a Triton kernel to an LLVM module, whose one public function runs a grid. See `triton.words`."""

import re
from typing import Final

from qdlab.languages.mlir import kernels, server
from qdlab.languages.mlir.bindings import Operation
from qdlab.languages.mlir.lower import functions, tiles
from qdlab.languages.mlir.lower import module as upstream
from qdlab.languages.mlir.lower.reading import attribute, integers
from qdlab.languages.mlir.lower.translator import Meaning, Table, Translator
from qdlab.languages.mlir.lower.triton import (
    control,
    elementwise,
    memory,
    products,
    reductions,
    shapes,
    shared,
    threads,
)
from qdlab.languages.mlir.lower.triton.programs import Programs
from qdlab.languages.mlir.lower.triton.state import grid_size, program_id, word
from qdlab.languages.mlir.messages import Lowered, Mode
from qdlab.languages.mlir.triton import words
from qdlab.languages.mlir.types import Type, Unsupported
from qdlab.run.cpu import scheduler
from qdlab.run.cpu.builder import Builder, Lanes
from qdlab.run.cpu.journal import routines
from qdlab.run.cpu.layout import WARP, Kind


def _joined(*tables: Table) -> dict[str, Meaning]:
    return upstream.MEANINGS | {name: meaning for table in tables for name, meaning in table.items()}


_TOPICS: Final = (elementwise, shapes, reductions, products, memory, shared, control)
_ON_TILES: Final = _joined(elementwise.LIKE_A_GPU, *(topic.MEANINGS for topic in _TOPICS))
_ON_THREADS: Final = _joined(elementwise.LIKE_A_GPU, threads.MEANINGS)
_MOST_ROOM: Final = 200 << 20
"""The machine's stack has a little more."""
_RESPELLINGS: Final = {
    r"(tensor<(?:\d+x)*(?:\w+|!tt\.ptr<(?:!tt\.ptr<[^<>]*>)?[^<>]*>))>": r"\1, #ttg.any>",  # a layout marks a tile
    r"#nvvm<redux_kind ": "#nvvm<reduction_kind ",  # Triton 3.5
    r'"nvvm\.barrier0"': '"ttg.barrier"',
    r'"nvgpu\.': '"nvg.',  # upstream has another dialect of that name
}


def lower(text: str, entry: str, name: str, mode: Mode, given: int | None) -> Lowered:
    """`text` is in generic form, and `given` is how many arguments the launch has. Raises Unsupported or Refused."""
    for pattern, spelling in _RESPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    parsed = server.parse(text)
    module = parsed.operation
    function = upstream.find_function(module, entry)
    on_tiles = function.name == "tt.func"
    if on_tiles and not (mode.observes or mode.journals):
        _drop_unused(module)
    t = Programs(module, _ON_TILES, mode, function) if on_tiles else Translator(module, _ON_THREADS, mode)
    try:
        return _lower(t, function, name, given)
    except Unsupported as error:
        raise Unsupported(error.args[0], t.line) from None


def _drop_unused(module: Operation) -> None:
    """The front end checks each integer operation for overflow, in 64 bits, and uses the answer only to debug."""
    for op in reversed(kernels.every(module)):
        if op.name.startswith("arith.") and not any(True for result in op.results for _ in result.uses):
            op.erase()


def _lower(t: Translator, function: Operation, name: str, given: int | None) -> Lowered:
    t.op, parameters = function, functions.parameter_types(function)
    t.code = grid = Builder("grid", (), t.declarations)
    (_run_programs if function.name == "tt.func" else _run_threads)(t, function, given)
    t.definitions.append(grid.text())
    functions.define_pending(t)
    if sum(key.size for key in t.globals if isinstance(key, tiles.Room)) > _MOST_ROOM:
        t.op = function
        raise Unsupported(f"a kernel whose tensors take more than {_MOST_ROOM >> 20} MiB")
    t.prologue.do("call void @grid()")
    main = Builder(name, ["i64"], t.declarations)
    main.do("call void @prologue()")
    return Lowered(name, upstream.text_of(t, main), t.sites.listed, parameters, [], frozenset(), {})


def _arguments(t: Translator, types: list[Type], given: int | None) -> Lanes:
    """A descriptor is passed as its lanes, of which older releases lack the last. What is not given is 0."""
    descriptors = [each for each in types if each.text.startswith("!tt.tensordesc")]
    count = sum(len(each.lanes) for each in types)
    lacking = (count - given) // len(descriptors) if descriptors and given is not None else 0
    if not 0 <= lacking <= 2 or any(each.family == "tile" for each in types):
        raise Unsupported("a kernel with these parameters")
    lanes, at = Lanes(), words.ARGUMENTS
    for each in types:
        passed = len(each.lanes) - (lacking if each in descriptors else 0)
        lanes += [t.code.load("i64", word(t, at + n)).from_bits(kind) for n, kind in enumerate(each.lanes[:passed])]
        lanes += [t.code.constant(0, kind) for kind in each.lanes[passed:]]
        at += passed
    return lanes


def _call(t: Translator, function: Operation, given: int | None) -> None:
    arguments = _arguments(t, functions.parameter_types(function), given)
    functions.invoke(t, functions.name_of(t, function), arguments, functions.result_types(function))


def _run_programs(t: Translator, function: Operation, given: int | None) -> None:
    turn, is_in_order = t.code.variable(0), t.code.load("i1", word(t, words.IS_IN_ORDER))
    with t.loop(grid_size(t, 0) * grid_size(t, 1) * grid_size(t, 2), parallel=True) as number:
        t.code.store(is_in_order.select(turn.get(), number), word(t, words.PROGRAM))
        turn.set(turn.get() + 1)
        for axis in range(3) if t.journal else ():
            is_used = t.true if axis == 0 else grid_size(t, axis) * grid_size(t, 2) > 1
            with t.code.when(is_used):
                routines.index(t.code, program_id(t, axis))
        _call(t, function, given)


def _run_threads(t: Translator, function: Operation, given: int | None) -> None:
    def stated(*names: str) -> int:
        return max(integers(attribute(t.module, *names)), default=0)

    if stated("ttg.num-ctas") > 1:
        raise Unsupported("a program of several blocks")
    host, t.code = t.code, Builder("thread", (), t.declarations)
    _call(t, function, given)
    t.definitions.append(t.code.text())
    t.code, size = host, host.constant(stated("ttg.shared"))
    for at, lane in enumerate((t.allocate(size, Kind.SHARED), size)):
        host.do(f"store {lane}, ptr {t.variable(('dynamic shared', at))}")
    block = WARP * stated("ttg.total-num-warps", "ttg.num-warps"), 1, 1
    scheduler.launch(host, t.site(), host.address_of("@thread"), *(grid_size(t, axis) for axis in range(3)), *block)
