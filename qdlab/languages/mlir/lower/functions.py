"""Functions and calls. Arguments are passed as lanes, and results come back through one buffer."""

from collections.abc import Sequence
from typing import Final

from qdlab.languages.mlir.bindings import Operation, ir
from qdlab.languages.mlir.lower import externals
from qdlab.languages.mlir.lower.reading import attribute, read_type, symbol, type_of
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, body_of, flat, split
from qdlab.languages.mlir.types import Type
from qdlab.run.cpu.builder import Builder, Lane, Lanes, stored

MEANINGS: Final = Table()


def is_defined(function: Operation) -> bool:
    return len(function.regions[0].blocks) > 0


def parameter_types(function: Operation) -> list[Type]:
    return [type_of(value) for value in body_of(function).arguments]


def result_types(function: Operation) -> list[Type]:
    signature = attribute(function, "function_type").value
    given = signature.results if isinstance(signature, ir.FunctionType) else [signature.return_type]
    return [each for each in map(read_type, given) if each.text != "!llvm.void"]


def name_of(t: Translator, function: Operation) -> str:
    """Only what the entry can reach is translated."""
    if function not in t.functions:
        t.functions[function] = f"f{len(t.functions)}"
        t.pending.append(function)
    return f"@{t.functions[function]}"


def _result_place(at: int) -> str:
    return f"ptr getelementptr (i128, ptr @results, i64 {at})"


def define(t: Translator, function: Operation) -> None:
    t.op, types = function, parameter_types(function)
    t.code = Builder(t.functions[function], [kind for each in types for kind in each.lanes], t.declarations)
    with t.frame():
        results = flat(t.evaluate(function.regions[0], split(t.code.parameters, types)))
    for at, lane in enumerate(results):
        t.code.do(f"store {lane}, {_result_place(at)}")
    t.widest_result = max(t.widest_result, len(results))
    t.definitions.append(t.code.text())


def define_pending(t: Translator) -> None:
    while t.pending:
        define(t, t.pending.pop())


def invoke(t: Translator, callee: str, arguments: Lanes, types: Sequence[Type]) -> list[Lanes]:
    t.code.do(f"call void {callee}({', '.join(map(str, arguments))})")
    kinds = [kind for each in types for kind in each.lanes]
    t.widest_result = max(t.widest_result, len(kinds))
    results = [t.code.emit(kind, f"load {stored(kind)}, {_result_place(at)}") for at, kind in enumerate(kinds)]
    return split(results, types)


@MEANINGS("func.call", "func.call_indirect")
def call(t: Translator, op: Operation) -> Results:
    arguments, types, given = t.owned(op, op.operands), list(map(type_of, op.results)), attribute(op, "callee")
    if given is None:
        return invoke(t, t.code.pointer(arguments[0][0]).text, flat(arguments[1:]), types)
    function = t.lookup(symbol(given))
    if is_defined(function):
        return invoke(t, name_of(t, function), flat(arguments), types)
    return split(
        externals.call(t, symbol(given)[-1], flat(arguments), [k for each in types for k in each.lanes]), types
    )


def address_of(t: Translator, function: Operation) -> Lane:
    if not is_defined(function):
        raise externals.unknown(attribute(function, "sym_name").value)
    return t.code.address_of(name_of(t, function))


@MEANINGS("func.constant")
def constant(t: Translator, op: Operation) -> Results:
    return [[address_of(t, t.lookup(symbol(attribute(op, "value"))))]]
