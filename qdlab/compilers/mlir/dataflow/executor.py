"""Judge a module that became a graph: choose inputs that the simulator can afford and that take each branch."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from qdlab.compilers.mlir.dataflow import reading, steering
from qdlab.compilers.mlir.dataflow.simulating import GraphRunner
from qdlab.compilers.mlir.dataflow.stage import Publication
from qdlab.compilers.mlir.module import Module
from qdlab.dataflow import contract
from qdlab.dataflow.actors import Choice
from qdlab.dataflow.model import Node
from qdlab.dataflow.simulator import Simulation
from qdlab.errors import CannotRun
from qdlab.execute import arguments, screening
from qdlab.execute.exchange import Exchange
from qdlab.execute.module import ModuleExecutor
from qdlab.execute.protocol import Fault, Leave
from qdlab.execute.screening import Trial
from qdlab.run.cpu.variation import Variation
from qdlab.run.values import Inputs
from qdlab.trace import Omission, Step

_ONE_SET: Final = 40_000
_ALL_SETS: Final = 50_000
_SEARCH: Final = 120_000
"""In firings: for a made-up set, for all that are kept, and for the search for more."""
_TRIES_FOR_LOOPS: Final = 24
"""Most loops cannot be made to run both no turn and some, so the search does not wait for that."""


class GraphExecutor(ModuleExecutor):
    def __init__(
        self, module: Module, publication: Publication, main: str, deadline: float, exchange: Exchange
    ) -> None:
        self._publication, self._graph = publication, publication.proof.graph
        self._simulator = GraphRunner(module, main, deadline, self._graph)
        super().__init__(module.kernel.steps, self._simulator, exchange)
        self._is_written = reading.has_graph(self.first)
        self.info.noun = "graph" if self._is_written else "kernel"
        self._branches = sorted({node.line for node in self._graph.nodes if node.kind == "dataflow.mux"})
        self._patience = max(_ONE_SET, 8 * len(self._graph.nodes))

    def _one_way(self, choices: set[Choice]) -> list[int]:
        return [
            line for line in self._branches if any(("dataflow.mux", line, way) not in choices for way in (False, True))
        ]

    def _invent(self) -> None:
        super()._invent()
        self._search = None  # the simulator is too slow for it, and has its own
        screened = [Trial(inputs, self.plain_run(self.first, at)) for at, inputs in enumerate(self.sets, 1)]
        defined = [trial for trial in screened if screening.is_defined(self.runner, self.first, trial)]
        if not self.info.doubtful_inputs and all(
            trial.run.trap and trial.run.trap.cause == "race" for trial in screened
        ):
            return
        by_work = sorted(defined, key=lambda trial: trial.run.work)
        affordable, seen, spent = set[int](), set[Choice](), 0
        for trial in by_work:
            outcome = self._simulator.probe(trial.inputs, self._patience)
            if _is_cut_short(outcome):
                break
            if spent < _ALL_SETS or not outcome.choices <= seen:
                affordable.add(id(trial))
                seen, spent = seen | outcome.choices, spent + outcome.firings
        kept = [trial for trial in defined if id(trial) in affordable]
        kept += self._steered(seen, is_needed=len(kept) < max(min(len(defined), 3), 1))
        if self._is_written and self._simulator.flaw:  # a graph must leave no token over, on any input
            kept, self.info.doubtful_inputs = [self._simulator.flaw], False
        elif kept and not defined:
            self._omissions = [Omission("inputs", f"Other sets were left out: {self._why_undefined(screened[0])}.")]
            self.info.doubtful_inputs = False
        elif len(kept) < len(defined):
            said = "The larger made-up sets take too long to simulate, and were left out."
            self._omissions.append(Omission("inputs", said))
        self._keep(kept or by_work[:1] or screened)

    def _cost(self, inputs: Inputs, outcome: Simulation) -> int:
        """In firings, with the wiring of the graph and the copying of the arrays."""
        return outcome.firings + 4 * len(self._graph.nodes) + sum(each.size for each in inputs) // 8

    def _steered(self, seen: set[Choice], *, is_needed: bool) -> list[Trial]:
        """Sets on which the program is defined, and on which the graph goes a new way or goes wrong."""
        found, promising, spent = list[Trial](), list[Inputs](), 0
        types = list(self._simulator.signature.parameters.values())
        for turn, inputs in enumerate(steering.candidates(self._graph, types, promising)):
            is_needed = is_needed and len(found) < 4
            if spent > _SEARCH or (turn >= _TRIES_FOR_LOOPS and not is_needed and not self._one_way(seen)):
                break
            outcome = self._simulator.probe(inputs, self._patience)
            spent += self._cost(inputs, outcome)
            if _is_cut_short(outcome) or not (is_needed or outcome.stop or outcome.choices - seen):
                continue
            trial = Trial(inputs, self.runner.run(self.first, inputs, Variation(most_work=100 * self._patience)))
            if screening.is_defined(self.runner, self.first, trial):
                found.append(trial)
                promising.append(inputs)
                seen |= outcome.choices
                if outcome.stop:
                    break
        return found

    def explain(self, step: Step, launch: int, fault: Fault) -> Fault:
        fault, given = super().explain(step, launch, fault), self.made_up(launch)
        return replace(fault, message=f"{fault.message}, with {given}") if given and self._is_written else fault

    def leave_to_differ(self, step: Step | None, launch: int) -> Leave | None:
        """Iterations that give the same in any order, one after another, need not when they interleave."""
        if overlap := self.run(self.first, launch, Variation()).overlap:
            return Leave(f", but the program as written {overlap.message}", overlap)
        return super().leave_to_differ(step, launch)

    def remarks(self) -> list[str]:
        count, orders = len(self._graph.complete.operands), self._simulator.fewest_orders
        witnesses = "its completion witness is" if count == 1 else f"its {count} completion witnesses are"
        said = [f"The graph is published: {witnesses} proved one-shot, and {orders} firing orders left no token over."]
        if lines := self._one_way(self._simulator.choices):
            shown = ", ".join(map(str, lines if len(lines) <= 6 else [*lines[:6], "…"]))
            said.append(
                f"The inputs did not take the branch{'es at lines' if lines[1:] else ' at line'} {shown} both ways."
            )
        return said

    def counterexample(self, given: object) -> str | None:
        """A sentence with an input on which the rejected witness fires other than once, or else tokens are left."""
        witness, function = self._publication.witness, self.runner.function
        if witness is None or not all(map(_can_fire, self._graph.nodes)):
            return None
        with contextlib.suppress(CannotRun):
            self.runner.bind(self.steps[-1])
            parameters, lesser = self.runner.parameters, None
            own = [] if given is None else [arguments.read(given, self.exchange, function, parameters)]
            for inputs, outcome in self._trials(own):
                lead = f"With {arguments.described(parameters, inputs)}," if inputs else "When run,"
                if outcome.miscounts(witness):
                    count, at_least = len(outcome.witnesses[witness - 1]), "at least " if _is_cut_short(outcome) else ""
                    return f"{lead} it fires {at_least}{count:,} times" if count else f"{lead} it never fires"
                if outcome.stop and outcome.stop.kind == "tokens" and not lesser:
                    lesser = f"{lead} the graph {outcome.stop.message.format(at=f'at line {outcome.stop.node.line}')}"
            return lesser or "The simulator found no input that shows it"
        return None

    def _trials(self, first: list[Inputs]) -> Iterator[tuple[Inputs, Simulation]]:
        for inputs in first:
            yield inputs, self._simulator.probe(inputs, _SEARCH)
        promising, seen, spent = list[Inputs](), set[Choice](), 0
        for inputs in steering.candidates(self._graph, list(self._simulator.signature.parameters.values()), promising):
            yield inputs, (outcome := self._simulator.probe(inputs, self._patience))
            if outcome.choices - seen:
                promising.append(inputs)
            seen, spent = seen | outcome.choices, spent + self._cost(inputs, outcome)
            if spent > _SEARCH:
                return


def _is_cut_short(outcome: Simulation) -> bool:
    return outcome.stop is not None and outcome.stop.kind == "limit"


def _can_fire(node: Node) -> bool:
    return contract.lacks_an_arm(node) or not contract.malformed(node)
