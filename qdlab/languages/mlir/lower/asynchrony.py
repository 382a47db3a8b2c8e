"""`async`. Running each task at the moment that it is started is one of the orders that the dialect allows."""

from typing import Final

from qdlab.languages.mlir.bindings import Operation
from qdlab.languages.mlir.lower import memrefs
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, segments

MEANINGS: Final = Table()
MEANINGS("async.create_group", "async.await_all")(memrefs.no_effect)


@MEANINGS("async.execute")
def execute(t: Translator, op: Operation) -> Results:
    return [[], *t.evaluate(op.regions[0], [t[value] for value in segments(op)[1]])]


@MEANINGS("async.await")
def wait(t: Translator, op: Operation) -> Results:
    return [t[op.operands[0]]] * len(op.results)


@MEANINGS("async.add_to_group", "async.runtime.num_worker_threads")
def count(t: Translator, _: Operation) -> Results:
    return [[t.code.constant(1)]]
