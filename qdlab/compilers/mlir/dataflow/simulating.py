"""Run the steps that hold a graph on the token simulator, and the others as usual."""

import time
from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.mlir.dataflow import reading
from qdlab.compilers.mlir.module import Module
from qdlab.dataflow import scalars
from qdlab.dataflow.actors import Buffer, Choice
from qdlab.dataflow.model import Graph, graph_of
from qdlab.dataflow.simulator import Simulation, Stop, simulate
from qdlab.errors import CannotRun, OutOfTime
from qdlab.execute.screening import Trial
from qdlab.ir.model import Listing
from qdlab.languages.mlir import process
from qdlab.languages.mlir.messages import Lowered, Mode
from qdlab.languages.mlir.runner import Runner
from qdlab.languages.mlir.types import Type
from qdlab.languages.runner import Run
from qdlab.run.cpu.builder import bits_of
from qdlab.run.cpu.sites import Trap
from qdlab.run.cpu.variation import Variation
from qdlab.run.launch import Device
from qdlab.run.values import Inputs, Values, are_identical, decode, encode, same_view
from qdlab.trace import Step

MOST_FIRINGS: Final = 5_000_000
ORDERS: Final = (0, 1, 2, 3)
_SHORT_RUN: Final = 200_000
"""A longer run is repeated in one other order only, and not on the steps that still hold `scf`."""
_FIRING_IN_ITERATIONS: Final = 50
"""What a firing costs, in the loop iterations of compiled code by which the checks budget their work."""


class GraphRunner(Runner):
    def __init__(self, module: Module, main: str, deadline: float, published: Graph) -> None:
        steps = module.kernel.steps
        super().__init__(steps[0], module.text, module.function or "", main, deadline)
        self.choices: set[Choice] = set()
        """The ways that the published graph went, in the runs that count."""
        self.fewest_orders = len(ORDERS)
        self.flaw: Trial | None = None
        """The first run in which the published graph itself was at fault."""
        self._published = published
        self._graphs: dict[Listing, Graph | None] = {step.parts[0]: published for step in steps[-2:]}

    def _graph(self, step: Step) -> Graph | None:
        if step.parts[0] not in self._graphs:
            with self.reading(step):
                function = reading.has_graph(step) and reading.function_of(self.process, step, self.function)
            self._graphs[step.parts[0]] = graph_of(function) if function else None
        return self._graphs[step.parts[0]]

    def lowered(self, step: Step, mode: Mode) -> Lowered:
        if self._graph(step) is None:
            return super().lowered(step, mode)
        with self.reading(step):
            parameters, results = self.process.call(process.SERVER + "signature", step.text, self.function)
        return Lowered("", "", [], parameters, results, frozenset(), {})

    def expect(self, steps: Sequence[Step]) -> None:
        """A graph is read and not lowered."""

    def probe(self, inputs: Inputs, most_firings: int) -> Simulation:
        """A run of the published graph that counts for nothing."""
        return self._simulate(self._published, inputs, 0, most_firings)[0]

    def _simulate(self, graph: Graph, inputs: Inputs, order: int, most_firings: int) -> tuple[Simulation, Values]:
        types, arguments = list(self.signature.parameters.values()), list[Any]()
        for at, (shaped, values) in enumerate(zip(types, inputs, strict=True)):
            aliases = (n for n in range(at) if shaped.is_buffer and types[n] == shaped and same_view(values, inputs[n]))
            alias = next(aliases, None)
            arguments.append(_as_token(shaped, values) if alias is None else arguments[alias])
        try:
            outcome = simulate(graph, arguments, order, most_firings, self.deadline)
        except scalars.Unknown as unknown:
            raise CannotRun(f"the token simulator cannot execute {unknown}") from None
        if time.monotonic() > self.deadline:
            raise OutOfTime
        if outcome.stop:
            return outcome, {}
        results = zip(self.signature.results.items(), outcome.witnesses, strict=False)
        values = {name: _as_array(shaped, tokens[0]) for (name, shaped), tokens in results}
        buffers = zip(self.signature.parameters.items(), arguments, strict=True)
        return outcome, values | {name: _as_array(shaped, each) for (name, shaped), each in buffers if shaped.is_buffer}

    def run(
        self, step: Step, inputs: Inputs, variation: Variation, *, device: Device | None = None, observes: bool = False
    ) -> Run:
        if (graph := self._graph(step)) is None:
            return super().run(step, inputs, variation, device=device, observes=observes)
        is_published, is_written = graph is self._published, step is self.written
        most = MOST_FIRINGS if is_published or is_written else _SHORT_RUN
        if is_written and variation.most_work:
            most = min(most, variation.most_work // _FIRING_IN_ITERATIONS)
        outcome, values = self._simulate(graph, inputs, ORDERS[0], most)
        orders, stop = ORDERS if is_published and outcome.firings <= _SHORT_RUN else ORDERS[:2], outcome.stop
        for order in orders[1:]:
            if stop is None:
                other, other_values = self._simulate(graph, inputs, order, most)
                differs = Stop("tokens", graph.complete, "ends {at} with results that depend on the firing order")
                stop = other.stop or (None if are_identical(values, other_values) else differs)
        run = Run(outcome.firings * _FIRING_IN_ITERATIONS, values)
        if stop and stop.kind == "limit" and not is_written:
            raise CannotRun(f"the token simulator stops at {most:,} firings; give smaller arguments with --args")
        if stop:
            cause = "endless" if stop.kind == "limit" else "undefined"
            run.trap = Trap(cause, stop.message.replace(" {at}", "{at}"), stop.node.row - 1)
            if stop.kind == "tokens" and is_published:
                self.flaw = self.flaw or Trial(inputs, run)
        elif is_published and not is_written:
            self.choices |= outcome.choices
            self.fewest_orders = min(self.fewest_orders, len(orders))
        return run


def _as_token(shaped: Type, values: NDArray[Any]) -> Any:
    if shaped.is_buffer and (0 in shaped.strides and values.size > 1):
        raise CannotRun(f"the token simulator cannot hold a `{shaped.text}`, whose elements overlap")
    lane = shaped.element.lanes[0]
    bits = encode(values, lane)
    elements: list[Any]
    if values.dtype.kind == "f":
        elements = decode(bits, lane, values.dtype).ravel().tolist()
    else:
        elements = (bits.astype("u8").ravel() & np.uint64((1 << bits_of(lane)) - 1)).tolist()
    return Buffer(values.shape, elements) if shaped.is_buffer else elements[0]


def _as_array(shaped: Type, token: Any) -> NDArray[Any]:
    dtype = shaped.dtype
    elements, shape = (token.elements, token.shape) if shaped.is_buffer else ([token], ())
    if dtype.kind == "f":
        return np.array(elements, dtype).reshape(shape)
    return decode(np.array(elements, "u8").reshape(shape), shaped.element.lanes[0], dtype)
