"""What branches, loops and offloaded tasks mean. A parallel loop runs one iteration at a time, in a chosen order."""

import re
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from typing import Final, NamedTuple

from qdlab.errors import CannotRun, IllFormed
from qdlab.ir.model import NOWHERE, USE, Op, Role
from qdlab.languages.quadrants.kernel import Node
from qdlab.languages.quadrants.lower import journaling, launching, pointers, runtime, simt, storage, trees
from qdlab.languages.quadrants.lower.arithmetic import bits_of, convert, index_of
from qdlab.languages.quadrants.lower.datatypes import I32, I64, U1, Type
from qdlab.languages.quadrants.lower.function import Function, Loop, Meaning, Number, Tensor
from qdlab.languages.quadrants.reader import parts_of
from qdlab.run.cpu.layout import PORTS, port


class Unsupported(CannotRun):
    """Names the statement. The executor adds its text and its line."""

    def __init__(self, op: Op, reason: CannotRun) -> None:
        super().__init__(reason)
        self.op: Final = op
        self.kind: Final = type(reason)


class Indices(NamedTuple):
    """The value of a loop: its indices, by axis."""

    along: dict[int, str]


def lower(f: Function, op: Op) -> None:
    meaning = f.meanings.get(op.form.kind)
    f.op = op.id if f.site is None else f.site
    try:
        if meaning is None:
            raise CannotRun("qdlab does not execute it")
        if op.form.role & Role.DANGLING and op.form.kind not in ("while control", "continue", "decorate"):
            raise CannotRun("it uses a value that nothing defines")
        if f.mode.observes:
            _observe(f, op, enumerate(map(f.values.get, op.operands)))
        journaling.before(f, op)
        f.values[op.id] = meaning(f, op, parts_of(op.form)[1])
        journaling.after(f, op)
        if f.mode.observes:
            _observe(f, op, [(PORTS, f.values[op.id])])
    except Unsupported:
        raise
    except CannotRun as reason:
        raise Unsupported(op, reason) from None
    except (LookupError, ValueError, TypeError, AttributeError, AssertionError, StopIteration):
        if not f.setting.is_edited:
            raise
        raise Unsupported(op, IllFormed(f"Quadrants does not print a `{op.form.kind}` like that")) from None


def _observe(f: Function, op: Op, values: Iterable[tuple[int, object]]) -> None:
    if not op.form.role & Role.CONSTANT:
        key = f.setting.observed.setdefault(op.id, len(f.setting.observed))
        for place, value in values:
            for lane in value.lanes if isinstance(value, Tensor) else ():
                f.do(f"call void @qd.observe(i64 {port(key, place)}, i64 {bits_of(f, lane)})")


def block(f: Function, parent: Op) -> None:
    statements = [op for op in f.children.get(parent.id, ()) if not op.form.role & (Role.DECOR | Role.SECTION)]
    for op in statements:
        lower(f, op)
    for op in statements:
        del f.values[op.id]


def _sections(f: Function, parent: Op, kinds: Iterable[str]) -> None:
    for op in f.children.get(parent.id, ()):
        if op.form.role & Role.SECTION and op.form.kind in kinds:
            block(f, op)


def _if(f: Function, op: Op, _: str) -> None:
    otherwise, end = f.fresh(), f.fresh()
    f.leave_unless(convert(f, f.scalar(op, 0), U1).text, otherwise)
    block(f, op)
    f.jump(end)
    f.start(otherwise)
    _sections(f, op, ["else"])
    f.start(end)


@contextmanager
def repeating(f: Function, op: int) -> Generator[Loop]:
    """A loop that goes on until its body leaves it."""
    loop = Loop(op, f.fresh(), f.fresh())
    f.start(loop.again)
    yield loop
    f.jump(loop.again)
    f.start(loop.out)


def tick(f: Function, loop: Loop) -> None:
    f.do(f"call void @qd.tick(i64 {loop.op if f.site is None else f.site})")


@contextmanager
def _counting(f: Function, op: Op, count: str, *, ticks: bool = True) -> Generator[tuple[Loop, str]]:
    counter = f.variable("i64")
    f.do(f"store i64 0, ptr {counter}")
    with repeating(f, op.id) as loop:
        turn = f.let(f"load i64, ptr {counter}")
        f.leave_unless(f.let(f"icmp slt i64 {turn}, {count}"), loop.out)
        if ticks:
            tick(f, loop)
        f.do(f"store i64 {f.add(turn, 1)}, ptr {counter}")
        yield loop, turn


def _body(f: Function, op: Op, loop: Loop, indices: dict[int, str], turn: str | None = None) -> None:
    """`turn` is its number, where threads share the turns."""
    journaling.turn(f, op.id, [indices[axis] for axis in sorted(indices)], turn)
    f.values[op.id] = Indices(indices)
    f.loops.append(loop)
    block(f, op)
    f.loops.pop()


@contextmanager
def _parallel(f: Function, op: Op, count: str) -> Generator[tuple[Loop, str]]:
    mark, is_serial = f.let("call i64 @quadrants.heap_mark()"), op.id in f.serial_loops
    if not is_serial:
        f.do(f"call void @qd.fork(i64 {op.id})")
    with _counting(f, op, count, ticks=is_serial) as (loop, turn):
        f.do(f"call void @quadrants.heap_release(i64 {mark})")
        if not is_serial:
            turn = f.let(f"call i64 @quadrants.iteration(i64 {op.id}, i64 {turn}, i64 {count})")
        yield loop, turn
    if not is_serial:
        f.do(f"call void @quadrants.join(i64 {op.id})")


def _is_threaded(f: Function, op: Op) -> bool:
    return op.parent == NOWHERE and op.id not in f.serial_loops and launching.needs_threads(f, op)


@contextmanager
def _striding(f: Function, op: Op, first: str, stride: str, count: str) -> Generator[tuple[Loop, str]]:
    """One thread's share of a loop."""
    turns = f.let(f"sdiv i64 {f.add(f.let(f'sub i64 {count}, {first}'), f.add(stride, -1))}, {stride}")
    with _counting(f, op, turns, ticks=False) as (loop, turn):
        index = f.add(f.multiply(turn, stride), first)
        f.do(f"call void @quadrants.stride_to(i64 {op.id}, i64 {index})")
        yield loop, index


def _over_the_grid(
    f: Function, op: Op, threads: int, count: str, begin: str, indices: Callable[[Function, str], dict[int, str]]
) -> None:
    """As `gpu_parallel_range_for`. The blocks that it would leave with nothing to do are not run."""
    most = launching.printed_size(op.form.text, "grid_dim", f.setting.compiling.grid.most_blocks)
    blocks = f.let(
        f"call i64 @llvm.smin.i64(i64 {f.let(f'sdiv i64 {f.add(count, threads - 1)}, {threads}')}, i64 {most})"
    )

    def thread(f: Function, given: list[str]) -> None:
        assert f.threads
        count, begin = given
        first = f.add(f.multiply(simt.register(f, "ctaid"), threads), simt.register(f, "tid"))
        # Threads that have no second turn end early, and so write a reduction's result early.
        has_epilogue = any(each.form.kind == "tls epilogue" for each in f.children[op.id])
        f.threads.must_all_meet = "false" if has_epilogue else f.let(f"icmp sle i64 {count}, {most * threads}")
        f.do("call void @quadrants.enter_thread()")
        _sections(f, op, ["tls prologue"])
        with _striding(f, op, first, str(most * threads), count) as (loop, turn):
            _body(f, op, loop, indices(f, f.add(begin, turn)), turn)
        _sections(f, op, ["tls epilogue"])

    launching.launch(f, op, launching.Shape(blocks, threads), [count, begin], thread)


def _over_containers(f: Function, op: Op, node: Node, threads: int) -> None:
    """As `parallel_struct_for`: a block takes one container of the node, and its threads stride over the cells."""
    cells, is_sparse = f.setting.trees.cells(node), f.setting.trees.is_sparse(node)

    def is_listed(f: Function, cell: str) -> str:
        return pointers.read(f, U1, f.at(f.add(cell, runtime.LIST))).text if is_sparse else "true"

    def block_local(f: Function, section: str) -> None:
        if any(each.form.kind == section for each in f.children[op.id]):
            simt.wait_for_block(f)
            _sections(f, op, [section])
            simt.wait_for_block(f)

    def thread(f: Function, _: list[str]) -> None:
        assert f.threads
        container, parent = simt.register(f, "ctaid"), f.setting.trees.nodes[node.parent]
        first = f.multiply(container, cells)
        f.threads.must_all_meet, f.threads.knows_its_block = "false", False
        f.threads.corner, f.values[op.id] = trees.coordinates(f, node, first), Indices({})
        f.do("call void @quadrants.enter_thread()")
        with f.when(is_listed(f, first) if node.kind == "dense" else trees.is_listed(f, parent, container)):
            _sections(f, op, ["tls prologue"])
            block_local(f, "bls prologue")
            with _striding(f, op, simt.register(f, "tid"), str(threads), str(cells)) as (loop, cell):
                f.leave_unless(is_listed(f, turn := f.add(first, cell)), loop.again)
                _body(f, op, loop, trees.coordinates(f, node, turn), turn)
            block_local(f, "bls epilogue")
            _sections(f, op, ["tls epilogue"])

    launching.launch(f, op, launching.Shape(str(f.setting.trees.total(node) // max(cells, 1)), threads), [], thread)


def _range(f: Function, op: Op, begin: str, end: str, *, backwards: bool = False) -> None:
    count = f.let(f"call i64 @llvm.smax.i64(i64 {f.let(f'sub i64 {end}, {begin}')}, i64 0)")
    if _is_threaded(f, op):
        threads = launching.printed_size(op.form.text, "block_dim", f.setting.compiling.grid.threads)
        _over_the_grid(f, op, threads, count, begin, lambda _, index: {0: index})
        return
    parallel = op.parent == NOWHERE and op.id not in f.serial_loops
    with (_parallel if parallel else _counting)(f, op, count) as (loop, turn):
        # A task does not print `reversed`, and in a parallel loop it means nothing.
        index = f.add(f.let(f"sub i64 {end}, {turn}"), -1) if backwards and not parallel else f.add(begin, turn)
        _body(f, op, loop, {0: index})


def _for(f: Function, op: Op, text: str) -> None:
    begin, end = (convert(f, convert(f, f.scalar(op, at), I32), I64).text for at in (0, 1))
    _range(f, op, begin, end, backwards=text.startswith("reversed"))


def _struct_for(f: Function, op: Op, text: str) -> None:
    node = named = trees.node_named(f, text)
    if node.id in f.setting.by_words:
        node = f.setting.trees.nodes[node.parent]
        if node.kind != "dense" or not f.setting.trees.is_sparse(node):
            raise CannotRun("it is bit-vectorized, and not over a dense node in a sparse one")
    count, sparse = f.setting.trees.total(node), f.setting.trees.is_sparse(node)
    if sparse:
        if count > runtime.LIST_SIZE:
            raise CannotRun("its layout has too many cells")
        with _counting(f, op, str(count)) as (_, turn):
            pointers.write(f, Number(U1, trees.is_listed(f, node, turn)), f.at(f.add(turn, runtime.LIST)))
    if named == node and _is_threaded(f, op):
        wanted = launching.printed_size(op.form.text, "block_dim", f.setting.compiling.grid.threads)
        threads = max(min(wanted, f.setting.trees.cells(node)), 1)
        if sparse or f.setting.compiling.options.get("demote_dense_struct_fors") == "False":
            _over_containers(f, op, node, threads)
        else:
            _over_the_grid(f, op, threads, str(count), "0", lambda f, turn: trees.coordinates(f, node, turn))
        return
    with _parallel(f, op, str(count)) as (loop, turn):
        if sparse:
            f.leave_unless(pointers.read(f, U1, f.at(f.add(turn, runtime.LIST))).text, loop.again)
        indices = trees.coordinates(f, node, turn)
        if named != node:
            indices = {a: f.multiply(indices.get(a, "0"), count) for a, count in f.setting.trees.shape(named).items()}
        _body(f, op, loop, indices)


def _while(f: Function, op: Op, _: str) -> None:
    with repeating(f, op.id) as loop:
        tick(f, loop)
        _body(f, op, loop, {})


def _continue(f: Function, op: Op, _: str) -> None:
    """The code generator goes by the scope only if that is a task."""
    named = [loop for loop in f.loops if loop.op in op.operands and f.ops[loop.op].form.role & Role.TASK]
    f.jump((named or f.loops)[-1].again)


def _bound(f: Function, task: Op, text: str) -> str:
    if USE in text:  # an array's extent, which is defined inside the task
        definition = f.ops[task.operands[-1]]
        if definition.operands:
            raise CannotRun("its bound is computed inside it")
        lower(f, definition)
        return index_of(f, task, -1)
    if offset := re.fullmatch(r"tmp\(offset=(\d+)B\)", text):
        return convert(f, pointers.load(f, storage.temporary(f, int(offset[1]), Type(I32))).lanes[0], I64).text
    return str(int(text))


def _task(f: Function, op: Op, text: str) -> None:
    """Unless it needs a GPU's threads, one runs the whole task, and the thread-local prologue and epilogue run once."""
    sections = {child.form.kind for child in f.children.get(op.id, ()) if child.form.role & Role.SECTION}
    is_threaded = bool(op.form.role & Role.LOOP) and _is_threaded(f, op)
    if "mesh_for" in text or any(not each.startswith(("tls", "bls") if is_threaded else "tls") for each in sections):
        raise CannotRun("qdlab does not execute it")
    _sections(f, op, [] if is_threaded else ["tls prologue"])
    if bounds := re.match(r"offloaded range_for\((.*?), (.*?)\) grid_dim", text):
        begin, end = (_bound(f, op, bound) for bound in bounds.groups())
        journaling.bounds(f, op, begin, end)
        _range(f, op, begin, end)
    elif text.startswith("offloaded struct_for"):
        _struct_for(f, op, text)
    else:
        block(f, op)
    _sections(f, op, [] if is_threaded else ["tls epilogue"])


def _loop_index(f: Function, op: Op, text: str) -> Tensor:
    axis = text.split(" index ")[1]
    if f.threads and (axis == "linear" or "block corner" in text):
        index = simt.register(f, "tid") if axis == "linear" else f.threads.corner[int(axis)]
    else:
        index = f.operand(op, 0, Indices).along[int(axis)]
    return Tensor((convert(f, Number(I64, index), I32),))


def _assert(f: Function, op: Op, _: str) -> None:
    f.fail_if(f.let(f"xor {convert(f, f.scalar(op, 0), U1)}, true"), runtime.Trap.ASSERTION)


MEANINGS: Final[dict[str, Meaning]] = {
    "if": _if,
    "for": _for,
    "struct for": _struct_for,
    "while": _while,
    "while control": lambda f, op, _: f.leave_unless(convert(f, f.scalar(op, -1), U1).text, f.loops[-1].out),
    "continue": _continue,
    "loop": _loop_index,
    "assert": _assert,
    "offloaded": _task,
}
