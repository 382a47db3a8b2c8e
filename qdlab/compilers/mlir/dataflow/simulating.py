"""Run the steps that hold a graph on the token simulator, and the others as usual."""

import time
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.adapter import CannotRun, OutOfTime, Values, Variation
from qdlab.compilers.mlir.arena import Lowered, Site
from qdlab.compilers.mlir.dataflow import reading
from qdlab.compilers.mlir.engine import Engine
from qdlab.compilers.mlir.execute import numbers
from qdlab.compilers.mlir.execute.arguments import Inputs, is_same_view
from qdlab.compilers.mlir.execute.running import Run
from qdlab.compilers.mlir.execute.stepping import Stepper, alike
from qdlab.compilers.mlir.messages import Crashed, Refused
from qdlab.compilers.mlir.steps import Module
from qdlab.compilers.mlir.types import Type, Unsupported, bits_of
from qdlab.dataflow import scalars
from qdlab.dataflow.actors import Buffer, Choice
from qdlab.dataflow.model import Graph, graph_of
from qdlab.dataflow.simulator import Simulation, Stop, simulate
from qdlab.ir.model import Listing
from qdlab.trace import Step

MOST_FIRINGS: Final = 5_000_000
ORDERS: Final = (0, 1, 2, 3)
_SHORT_RUN: Final = 200_000
"""A longer run is repeated in one other order only, and not on the steps that still hold `scf`."""
_FIRING_IN_ITERATIONS: Final = 50
"""What a firing costs, in the loop iterations of compiled code by which the checks budget their work."""
_OUT_OF_TIME: Final = "the time limit (--timeout) ran out"


class GraphStepper(Stepper):
    def __init__(self, process: Engine, module: Module, main: str, published: Graph) -> None:
        steps = module.kernel.steps
        super().__init__(process, steps[0], module.text, module.function or "", main)
        self.choices: set[Choice] = set()
        """The ways that the published graph went, in the runs that count."""
        self.fewest_orders = len(ORDERS)
        self.flaw: tuple[Inputs, Site] | None = None
        """The first run in which the published graph itself was at fault."""
        self._published = published
        self._graphs: dict[Listing, Graph | None] = {step.parts[0]: published for step in steps[-2:]}

    def _graph(self, step: Step) -> Graph | None:
        if step.parts[0] not in self._graphs:
            try:
                function = reading.has_graph(step) and reading.function_of(self._engine, step, self._function)
            except TimeoutError:
                raise OutOfTime(_OUT_OF_TIME) from None
            except (Unsupported, Refused, Crashed):
                raise CannotRun("qdlab's own MLIR cannot read the graph") from None
            self._graphs[step.parts[0]] = graph_of(function) if function else None
        return self._graphs[step.parts[0]]

    def lowered(self, step: Step) -> Lowered:
        if self._graph(step) is None:
            return super().lowered(step)
        try:
            parameters, results = self._engine.ask("upstream", "signature", step.text, self._function)
        except TimeoutError:
            raise OutOfTime(_OUT_OF_TIME) from None
        except (Unsupported, Refused, Crashed):
            raise CannotRun(f"it cannot pass arguments of the types that `@{self._function}` has") from None
        return Lowered("", [], parameters, results, frozenset(), {})

    def printed(self, step: Step, run: Run) -> str:
        return super().printed(step, run) if len(run.printed) else ""

    def probe(self, inputs: Inputs, most_firings: int) -> Simulation:
        """A run of the published graph that counts for nothing."""
        return self._simulate(self._published, inputs, 0, most_firings)[0]

    def _simulate(self, graph: Graph, inputs: Inputs, order: int, most_firings: int) -> tuple[Simulation, Values]:
        types, arguments = list(self.signature.parameters.values()), list[Any]()
        for at, (shaped, values) in enumerate(zip(types, inputs, strict=True)):
            twins = (
                n for n in range(at) if shaped.is_buffer and types[n] == shaped and is_same_view(values, inputs[n])
            )
            twin = next(twins, None)
            arguments.append(_as_token(shaped, values) if twin is None else arguments[twin])
        try:
            outcome = simulate(graph, arguments, order, most_firings, self._engine.deadline)
        except scalars.Unknown as unknown:
            raise CannotRun(f"the token simulator cannot execute {unknown}") from None
        if time.monotonic() > self._engine.deadline:
            raise OutOfTime(_OUT_OF_TIME)
        if outcome.stop:
            return outcome, {}
        results = zip(self.signature.results.items(), outcome.witnesses, strict=False)
        values = {name: _as_array(shaped, tokens[0]) for (name, shaped), tokens in results}
        buffers = zip(self.signature.parameters.items(), arguments, strict=True)
        return outcome, values | {name: _as_array(shaped, each) for (name, shaped), each in buffers if shaped.is_buffer}

    def run(self, step: Step, inputs: Inputs, variation: Variation, focus: int = 0) -> Run:
        if (graph := self._graph(step)) is None:
            return super().run(step, inputs, variation, focus)
        is_published, is_written = graph is self._published, step is self._written
        most = MOST_FIRINGS if is_published or is_written else _SHORT_RUN
        if is_written and variation.most_work:
            most = min(most, variation.most_work // _FIRING_IN_ITERATIONS)
        outcome, values = self._simulate(graph, inputs, ORDERS[0], most)
        orders, stop = ORDERS if is_published and outcome.firings <= _SHORT_RUN else ORDERS[:2], outcome.stop
        for order in orders[1:]:
            if stop is None:
                other, other_values = self._simulate(graph, inputs, order, most)
                differs = Stop("tokens", graph.complete, "ends {at} with results that depend on the firing order")
                stop = other.stop or (None if alike(values, other_values, 0) else differs)
        run = Run(np.zeros((0, 2), np.uint64), outcome.firings * _FIRING_IN_ITERATIONS, values)
        if stop and stop.kind == "limit" and not is_written:
            raise CannotRun(f"the token simulator stops at {most:,} firings; give smaller arguments with --args")
        if stop:
            run.stopped, run.endless = Site(stop.node.row, "undefined", stop.message), stop.kind == "limit"
            if stop.kind == "tokens" and is_published:
                self.flaw = self.flaw or (inputs, run.stopped)
        elif is_published and not is_written:
            self.choices |= outcome.choices
            self.fewest_orders = min(self.fewest_orders, len(orders))
        return run


def _as_token(shaped: Type, values: NDArray[Any]) -> Any:
    if shaped.is_buffer and (0 in shaped.strides and values.size > 1):
        raise CannotRun(f"the token simulator cannot hold a `{shaped.text}`, whose elements overlap")
    lane = shaped.element.lanes[0]
    bits = numbers.encode(values, lane)
    if values.dtype.kind == "f":
        elements = numbers.decode(bits, lane, values.dtype).ravel().tolist()
    else:
        elements = (bits.astype("u8").ravel() & np.uint64((1 << bits_of(lane)) - 1)).tolist()
    return Buffer(values.shape, elements) if shaped.is_buffer else elements[0]


def _as_array(shaped: Type, token: Any) -> NDArray[Any]:
    dtype = numbers.dtype_of(shaped)
    elements, shape = (token.elements, token.shape) if shaped.is_buffer else ([token], ())
    if dtype.kind == "f":
        return np.array(elements, dtype).reshape(shape)
    return numbers.decode(np.array(elements, "u8").reshape(shape), shaped.element.lanes[0], dtype)
