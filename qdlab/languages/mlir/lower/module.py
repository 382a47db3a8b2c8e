"""Lower one step to an LLVM module with one public function, which runs the entry on the machine's words."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Final

from qdlab.languages.mlir.bindings import Operation, passmanager
from qdlab.languages.mlir.lower import (
    affine,
    arithmetic,
    asynchrony,
    externals,
    functions,
    gpu,
    linalg,
    llvm,
    loops,
    memrefs,
    nvvm,
    tensors,
    transfers,
    vectors,
)
from qdlab.languages.mlir.lower.reading import attribute, read_type
from qdlab.languages.mlir.lower.translator import Meaning, Results, Translator, body_of, flat
from qdlab.languages.mlir.messages import BORROWED, EXPORTED, Lowered, Mode
from qdlab.languages.mlir.types import BYTE_FLOATS, Type, Unsupported
from qdlab.run.cpu import control
from qdlab.run.cpu.builder import Builder, Lane, bits_of

_TOPICS: Final = (
    arithmetic,
    loops,
    affine,
    memrefs,
    tensors,
    linalg,
    vectors,
    transfers,
    functions,
    externals,
    llvm,
    gpu,
    nvvm,
    asynchrony,
)
MEANINGS: Final = {name: meaning for topic in _TOPICS for name, meaning in topic.MEANINGS.items()}


def lower(module: Operation, text: str, entry: str, name: str, mode: Mode) -> Lowered:
    """Raises Unsupported, with the step's line as its second argument."""
    for dialect, pipeline in BORROWED.items():
        if f" {dialect}." in text:
            passmanager.PassManager.parse(f"builtin.module({pipeline})").run(module)
    meanings = MEANINGS
    if any(name in text for name in BYTE_FLOATS):
        meanings = {name: _without_byte_floats(meaning) for name, meaning in MEANINGS.items()}
    t = Translator(module, meanings, mode)
    try:
        return _lower(t, find_function(module, entry), name)
    except Unsupported as error:
        raise Unsupported(error.args[0], t.line) from None


def _without_byte_floats(meaning: Meaning) -> Meaning:
    """Upstream's operations would take them for integers."""

    def guarded(t: Translator, op: Operation) -> Results:
        for value in (*op.operands, *op.results):
            if name := next((name for name in BYTE_FLOATS if name in str(value.type)), None):
                raise Unsupported(f"the type `{name}`")
        return meaning(t, op)

    return guarded


def find_function(module: Operation, entry: str) -> Operation:
    inner: list[Operation] = []
    for op in body_of(module).operations:
        name = attribute(op, "sym_name")
        if op.name in ("func.func", "llvm.func", "tt.func") and name.value == entry and functions.is_defined(op):
            return op.operation
        if op.name == "builtin.module":
            inner.append(op)
    for op in inner:
        try:
            return find_function(op, entry)
        except Unsupported:
            continue
    raise Unsupported(f"a module that has no function `@{entry}`")


def _lower(t: Translator, function: Operation, name: str) -> Lowered:
    t.op = function
    parameters, results = functions.parameter_types(function), functions.result_types(function)
    kinds = [kind for each in (*parameters, *results) for kind in each.lanes]
    if len(kinds) > EXPORTED or any(bits_of(kind) > 64 for kind in kinds):
        raise Unsupported("an entry function with arguments or results this wide")
    t.code = main = Builder(name, ["i64"], t.declarations)
    main.do("call void @prologue()")
    words = control.words(main)
    kinds = [kind for each in parameters for kind in each.lanes]
    arguments = [main.load("i64", words + 8 * at).from_bits(kind) for at, kind in enumerate(kinds)]
    for at, lane in enumerate(flat(functions.invoke(t, functions.name_of(t, function), arguments, results))):
        main.store(lane.word(), words + 8 * at)
    exported: dict[str, Type] = {}
    for at, (op, shaped, pointer) in enumerate(itertools.islice(_exported(t, function), EXPORTED), EXPORTED):
        main.store(pointer, words + 8 * at)
        exported[f"@{attribute(op, 'sym_name').value}"] = shaped
    functions.define_pending(t)
    return Lowered(
        entry=name,
        module=text_of(t, main),
        sites=t.sites.listed,
        parameters=parameters,
        results=results,
        unobserved=_unobserved(function),
        handovers=t.handovers,
        exported=exported,
    )


def _exported(t: Translator, function: Operation) -> Iterator[tuple[Operation, Type, Lane]]:
    """The public variables beside the entry. After `main`, nobody looks."""
    if attribute(function, "sym_name").value == "main":
        return
    for op in (each.operation for each in body_of(function.parent).operations):
        is_own = "private" in str(attribute(op, "sym_visibility")) or "private" in str(attribute(op, "linkage"))
        if is_own or attribute(op, "constant") is not None:
            continue
        with contextlib.suppress(Unsupported):
            if op.name == "memref.global" and not memrefs.IN_WORKGROUP.search(str(attribute(op, "type"))):
                yield op, read_type(attribute(op, "type").value), memrefs.view_of_global(t, op).lanes[1]
            elif op.name == "llvm.mlir.global" and not gpu.is_shared(op):
                yield op, read_type(attribute(op, "global_type").value), llvm.address_of_global(t, op)


def text_of(t: Translator, main: Builder) -> str:
    buffer = f"@results = internal global [{t.widest_result} x i128] zeroinitializer"
    return "\n".join([main.text(linkage=""), *t.definitions, t.prologue.text(), buffer, *t.declarations.values()])


def _unobserved(function: Operation) -> frozenset[int]:
    def lent(users: list[Operation]) -> bool:
        writable = any(op.name == "bufferization.to_tensor" and attribute(op, "writable") is not None for op in users)
        return writable and all(op.name != "bufferization.materialize_in_destination" for op in users)

    arguments = enumerate(body_of(function).arguments)
    return frozenset(at for at, value in arguments if lent([use.owner for use in value.uses]))
