"""The steps from a structured function to a published graph."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from qdlab.compilers.mlir.compiler import Compiler
from qdlab.compilers.mlir.dataflow import reading
from qdlab.compilers.mlir.module import Module
from qdlab.dataflow import lowering, printing
from qdlab.dataflow.model import MOST_DEPTH, TOO_DEEP, graph_of
from qdlab.dataflow.one_shot import Fault, Proof
from qdlab.errors import SourceError
from qdlab.languages.mlir import source
from qdlab.options import Options
from qdlab.trace import Step

_UNQUOTED: Final = r'"(?:[^"\\\n]|\\.)*"|//.*'
_OWN_OPERATION: Final = re.compile(
    rf'("(?:dataflow\.graph|loom\.spatial_region)"\s*\(|\bdataflow\.thread\s)|{_UNQUOTED}'
)
_BRACE: Final = re.compile(rf"{_UNQUOTED}|[{{}}]")
_AROUND_THE_BODY: Final = 8
"""Braces that are no nesting: modules, the function, the graph, attributes."""


def is_wanted(text: str, options: Options) -> bool:
    if options.get("target") or options.passes is not None:
        return options.get("target") == "dataflow"
    return any(found[1] for found in _OWN_OPERATION.finditer(text))


def readable(text: str, options: Options) -> str:
    """The text as MLIR can parse it. Raises SourceError."""
    wanted, depth = is_wanted(text, options), 0
    for found in _BRACE.finditer(text) if wanted else ():  # MLIR's parser recurses, and would crash
        depth += {"{": 1, "}": -1}.get(found[0], 0)
        if depth > MOST_DEPTH + _AROUND_THE_BODY:
            raise SourceError(TOO_DEEP, text.count("\n", 0, found.start()) + 1)
    if "dataflow.thread" not in text or (options.get("mlir_opt") and not wanted):
        return text
    from qdlab.dataflow import thread  # xdsl is slow to import

    return thread.as_functions(text)


@dataclass(frozen=True)
class Publication:
    proof: Proof
    seconds: float
    """Of CPU time, so that other work on the machine does not count."""
    witness: int | None
    """The first that is rejected."""
    fault: Fault | None

    @property
    def objection(self) -> str:
        assert self.fault
        said = f"the `{self.fault.node.kind}` at line {self.fault.node.line} {self.fault.reason}"
        if self.witness is None:
            return f"The graph is not published: {said}"
        is_last = self.witness == len(self.proof.graph.complete.operands)
        what = "the memory token" if is_last else "a result"
        return f"Completion witness #{self.witness} ({what}) is not statically one-shot: {said}"


def publish(
    module: Module, compiler: Compiler, doing: Callable[[str], None], give_command: Callable[[Step], None]
) -> Publication:
    """Add the lowering's steps, and one with the proof. Raises SourceError, and what the compiler raises."""
    steps, name = module.steps, module.function or ""
    doing("reading the function")
    function, before = reading.function_of(compiler.process, steps.steps[-1], name), len(steps.steps)
    for each in lowering.lower(function):
        doing(f"running `{each}`")
        give_command(steps.add(compiler.open(printing.text_of(function)).text, "lowering", "dataflow", each))
    doing("proving that the graph is one-shot")
    graph = graph_of(reading.function_of(compiler.process, steps.steps[-1], name) if steps.steps[before:] else function)
    assert graph
    for value, spelled in zip(
        graph.parameters, source.parameter_names(module.text, name, len(graph.parameters)), strict=True
    ):
        value.spelled = f"%{spelled}"
    started = time.thread_time()
    proof = Proof(graph)
    witness, fault = next(iter(proof.rejections().items()), (None, proof.malformed()))
    publication = Publication(proof, time.thread_time() - started, witness, fault)
    remarks = {node.row: proof.conclusion(node) for node in graph.nodes}
    numbers = range(1, len(graph.complete.operands) + 1)
    verdicts = (f"#{number} {'rejected' if proof.rejection(number) else 'one-shot'}" for number in numbers)
    remarks[graph.complete.row] = f"witness {', '.join(verdicts)}"
    if fault:
        remarks[fault.node.row] = f"REJECTED: it {fault.reason}"
    give_command(steps.add_remarks(remarks, "publish", "one-shot"))
    return publication
