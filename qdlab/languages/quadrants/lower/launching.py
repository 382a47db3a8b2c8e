"""Run a parallel loop on a GPU's threads, where its iterations can tell that they are threads."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple

from qdlab.errors import CannotRun
from qdlab.ir.model import Op
from qdlab.languages.quadrants.kernel import Compiling
from qdlab.languages.quadrants.lower import datatypes
from qdlab.languages.quadrants.lower.function import Function, Number, Threads
from qdlab.languages.quadrants.lower.pointers import Pointer
from qdlab.languages.quadrants.reader import parts_of
from qdlab.run.cpu.layout import Kind

_OF_THREADS: Final = re.compile(r"alloca\(shared\)|internal call (?!insert_triplet)|bls prologue|global load volatile")
_WIDEST_SCALAR: Final = 8


class Shape(NamedTuple):
    blocks: str
    threads: int


def may_have_threads(compiling: Compiling, typed: str) -> bool:
    """In any step, given the text of the first."""
    texts = (typed, *(callee.text for callee in compiling.callees.values()))
    return compiling.options.get("arch") == "cuda" and ("block_local" in typed or any(map(_OF_THREADS.search, texts)))


def _inside(f: Function, op: Op) -> Iterator[Op]:
    for child in f.children.get(op.id, ()):
        yield child
        yield from _inside(f, child)


def needs_threads(f: Function, loop: Op) -> bool:
    if not f.setting.has_threads or f.mode.dual:
        return False
    texts = [op.form.text for op in _inside(f, loop)]
    called = [
        callee.text for name, callee in f.setting.compiling.callees.items() if any(name in each for each in texts)
    ]
    return any(map(_OF_THREADS.search, (*texts, *called)))


def printed_size(text: str, name: str, default: int) -> int:
    """Its `grid_dim` or `block_dim`."""
    found = re.search(rf"{name}=(\d+)", text)
    return int(found[1]) if found else default


class _Carrier:
    """Takes values from the function that launches to the one that each thread runs."""

    def __init__(self, outer: Function, inner: Function, prefix: str) -> None:
        self._outer, self._inner, self._prefix = outer, inner, prefix

    def text(self, text: str, kind: str) -> str:
        if not text.startswith("%"):
            return text
        variable = f"@{self._prefix}.{text[1:]}"
        if (definition := f"{variable} = internal global {kind} zeroinitializer") not in self._inner.appendices:
            self._inner.appendices.append(definition)
            self._outer.do(f"store {kind} {text}, ptr {variable}")
        return self._inner.once(f"load {kind}, ptr {variable}")

    def value(self, value: Any, kind: str = "i64") -> Any:
        if isinstance(value, str):
            return self.text(value, kind)
        if isinstance(value, Number):
            return Number(value.scalar, self.text(value.text, value.scalar.llvm))
        if isinstance(value, tuple):
            return self._members(value)
        if not dataclasses.is_dataclass(value) or isinstance(value, type):
            return value
        kinds = {"inside": "i1", "address": "ptr" if isinstance(value, Pointer) and value.space == "private" else "i64"}
        members = {name: self.value(member, kinds.get(name, "i64")) for name, member in vars(value).items()}
        return dataclasses.replace(value, **members)

    def _members(self, value: Any) -> object:
        if "top" in getattr(value, "_fields", ()):
            raise CannotRun("its threads share an autodiff stack")
        members = [self.value(each) for each in value]
        return type(value)(*members) if hasattr(value, "_fields") else tuple(members)


def _shared_sizes(f: Function, loop: Op, threads: int) -> dict[int, int]:
    """By the statement that declares each. A task has block-local storage, and does not print its size."""
    sizes: dict[int, int] = {}
    for op in _inside(f, loop):
        if op.form.kind == "alloca" and "shared" in op.form.text:
            sizes[op.id] = datatypes.parse(parts_of(op.form)[0]).size
        elif op.form.kind == "bls prologue":
            fills = sum(each.form.kind == "global store" for each in _inside(f, op))
            sizes[loop.id] = fills * threads * _WIDEST_SCALAR
    return sizes


def launch(
    f: Function, loop: Op, shape: Shape, given: list[str], thread: Callable[[Function, list[str]], None]
) -> None:
    """`thread` lowers what each thread does, with the words that are `given` as it sees them."""
    name, ops = f"thread{next(f.setting.symbols)}", list(_inside(f, loop))
    inner = Function(f.setting, f.mode, [loop, *ops], f.meanings)
    inner.ops.update(f.ops)
    inner.callees, inner.op = f.callees, loop.id
    carrier = _Carrier(f, inner, name)
    for identity in {operand for op in ops for operand in op.operands} & f.values.keys():
        inner.values[identity] = carrier.value(f.values[identity])
    sizes = _shared_sizes(f, loop, shape.threads)
    arrays = {
        at: f.let(f"call i64 @qd.allocate(i64 {at}, i64 {size}, i64 {Kind.SHARED})") for at, size in sizes.items()
    }
    inner.threads = Threads({at: carrier.text(pointer, "i64") for at, pointer in arrays.items()})
    thread(inner, [carrier.text(each, "i64") for each in given])
    f.do(f"store ptr %arena, ptr @{name}.arena")
    definitions = [
        inner.text(f"{name}.body"),
        f"@{name}.arena = internal global ptr null",
        f"define void @{name}() {{ %arena = load ptr, ptr @{name}.arena call void @{name}.body(ptr %arena) ret void }}",
    ]
    f.appendices.extend(definitions)
    extents = f"i64 {shape.blocks}, i64 1, i64 1, i64 {shape.threads}, i64 1, i64 1"
    f.do(f"call void @qd.launch(i64 {loop.id}, i64 ptrtoint (ptr @{name} to i64), {extents})")
    f.do("call void @quadrants.leave_loop()")
    for _ in arrays:
        f.do("call void @qd.free_shared()")
