"""Judge a module that became a graph: choose inputs that the simulator can afford and that take each branch."""

import contextlib
from collections.abc import Iterator
from typing import Final

from qdlab.compilers.adapter import CannotRun, Variation
from qdlab.compilers.exchange import Exchange
from qdlab.compilers.mlir.dataflow import reading, steering
from qdlab.compilers.mlir.dataflow.simulating import GraphStepper
from qdlab.compilers.mlir.dataflow.stage import Publication
from qdlab.compilers.mlir.engine import Engine
from qdlab.compilers.mlir.execute import arguments
from qdlab.compilers.mlir.execute.arguments import Inputs
from qdlab.compilers.mlir.execute.executor import ModuleExecutor, signature_of
from qdlab.compilers.mlir.execute.running import Run
from qdlab.compilers.mlir.steps import Module
from qdlab.dataflow import contract
from qdlab.dataflow.actors import Choice
from qdlab.dataflow.model import Node
from qdlab.dataflow.simulator import Simulation

_ONE_SET: Final = 40_000
_ALL_SETS: Final = 50_000
_SEARCH: Final = 120_000
"""In firings: for a made-up set, for all that are kept, and for the search for more."""
_TRIES_FOR_LOOPS: Final = 24
"""Most loops cannot be made to run both no turn and some, so the search does not wait for that."""


class GraphExecutor(ModuleExecutor):
    def __init__(
        self, module: Module, process: Engine, main: str, exchange: Exchange, publication: Publication
    ) -> None:
        super().__init__(module, process, main, exchange)
        self._publication, self._graph = publication, publication.proof.graph
        self.stepper = self._simulator = GraphStepper(process, module, main, self._graph)
        self._branches = sorted({node.line for node in self._graph.nodes if node.kind == "dataflow.mux"})
        self._patience = max(_ONE_SET, 8 * len(self._graph.nodes))

    def _one_way(self, choices: set[Choice]) -> list[int]:
        return [
            line for line in self._branches if any(("dataflow.mux", line, way) not in choices for way in (False, True))
        ]

    def _invent(self) -> None:
        super()._invent()
        screened = [(inputs, self.plain_run(self._first, at)) for at, inputs in enumerate(self._sets, 1)]
        defined = [trial for trial in screened if self._is_defined(*trial)]
        kept, seen, spent = list[tuple[Inputs, Run]](), set[Choice](), 0
        for inputs, run in sorted(defined, key=lambda trial: trial[1].work):
            outcome = self._simulator.probe(inputs, self._patience)
            if _is_cut_short(outcome):
                break
            if spent < _ALL_SETS or not outcome.choices <= seen:
                kept.append((inputs, run))
                seen, spent = seen | outcome.choices, spent + outcome.firings
        kept.sort(key=lambda trial: [inputs is trial[0] for inputs in self._sets].index(True))
        kept += self._search(seen, is_needed=len(kept) < max(min(len(defined), 3), 1))
        if not defined and kept:
            inputs, run = screened[0]
            fault = self.stepper.fault(self._first, run.stopped, run.details).message if run.stopped else "is undefined"
            self.subject.gaps = [f"Other sets were left out: with {self._described(inputs)}, the program {fault}."]
            self.subject.invented_inputs = False
        elif defined and len(kept) < len(defined):
            self.subject.gaps = [
                *self.subject.gaps,
                "The larger made-up sets take too long to simulate, and were left out.",
            ]
        kept = kept or sorted(defined, key=lambda trial: trial[1].work)[:1] or screened
        self._sets = [inputs for inputs, _ in kept]
        self._plain = {(self._first.parts[0], launch): run for launch, (_, run) in enumerate(kept, 1)}

    def _cost(self, inputs: Inputs, outcome: Simulation) -> int:
        """In firings, with the wiring of the graph and the copying of the arrays."""
        return outcome.firings + 4 * len(self._graph.nodes) + sum(each.size for each in inputs) // 8

    def _is_defined(self, inputs: Inputs, run: Run) -> bool:
        return not run.stopped and self.stepper.culprit(self._first, inputs, run, [0]) is None

    def _search(self, seen: set[Choice], *, is_needed: bool) -> list[tuple[Inputs, Run]]:
        """Sets on which the program is defined, and on which the graph goes a new way or goes wrong."""
        found, promising, spent = list[tuple[Inputs, Run]](), list[Inputs](), 0
        types = list(self.stepper.signature.parameters.values())
        for turn, inputs in enumerate(steering.candidates(self._graph, types, promising)):
            is_needed = is_needed and len(found) < 4
            if spent > _SEARCH or (turn >= _TRIES_FOR_LOOPS and not is_needed and not self._one_way(seen)):
                break
            outcome = self._simulator.probe(inputs, self._patience)
            spent += self._cost(inputs, outcome)
            if _is_cut_short(outcome) or not (is_needed or outcome.stop or outcome.choices - seen):
                continue
            run = self.stepper.run(self._first, inputs, Variation(most_work=100 * self._patience))
            if self._is_defined(inputs, run):
                found.append((inputs, run))
                promising.append(inputs)
                seen |= outcome.choices
                if outcome.stop:
                    break
        return found

    def qualify(self) -> None:
        kernel, simulator = self._kernel, self._simulator
        super().qualify()
        races = (run.race for (part, _), run in self._plain.items() if part is self._first.parts[0] and run.race)
        if kernel.steps[-1].check in ("differs", "undefined") and (race := next(races, None)):
            # Lanes that ran one after another may give the same in any order, and still not when they interleave.
            text = "has a data race {at}: parallel iterations use memory that others write"
            self._blame_program(self.stepper.fault(self._first, race._replace(text=text)).message, race.line, "kernel")
        elif simulator.flaw and reading.has_graph(self._first):
            inputs, site = simulator.flaw
            given = f", with {self._described(inputs)}" * bool(inputs)
            self._blame_program(self.stepper.fault(kernel.steps[-1], site).message + given, site.line, "graph")
        elif kernel.verdict == "agrees":
            kernel.message = " ".join([kernel.message, *self._assurances()])

    def _blame_program(self, deed: str, row: int, subject: str) -> None:
        kernel = self._kernel
        step = self._first if subject == "kernel" else kernel.steps[-1]
        op, step.check = step.parts[0].ops[row - 1], "undefined"
        kernel.verdict, kernel.message = "user-error", f"The {subject} {deed}."
        kernel.guilty, kernel.mismatch, kernel.findings = None, None, []
        kernel.evidence, kernel.locations = (op.id,), (op.where,) if op.where else ()

    def _assurances(self) -> list[str]:
        count, orders = len(self._graph.complete.operands), self._simulator.fewest_orders
        witnesses = "its completion witness is" if count == 1 else f"its {count} completion witnesses are"
        said = [f"The graph is published: {witnesses} proved one-shot, and {orders} firing orders left no token over."]
        if lines := self._one_way(self._simulator.choices):
            shown = ", ".join([*map(str, lines[:6]), *["…"] * (len(lines) > 6)])
            said.append(
                f"The inputs did not take the branch{'es at lines' if lines[1:] else ' at line'} {shown} both ways."
            )
        return said

    def counterexample(self, given: object) -> str | None:
        """A sentence with an input on which the rejected witness fires other than once, or else tokens are left."""
        witness, function = self._publication.witness, self._module.function or ""
        if witness is None or not all(map(_can_fire, self._graph.nodes)):
            return None
        with contextlib.suppress(CannotRun):
            signature = signature_of(self.stepper.lowered(self._kernel.steps[-1]), self._module.text, function)
            self.stepper.signature, lesser = signature, None
            own = [] if given is None else [arguments.read(given, self.exchange, function, signature.parameters)]
            for inputs, outcome in self._trials(own):
                lead = f"With {self._described(inputs)}," if inputs else "When run,"
                if outcome.miscounts(witness):
                    count, at_least = len(outcome.witnesses[witness - 1]), "at least " * _is_cut_short(outcome)
                    return f"{lead} it fires {at_least}{count:,} times" if count else f"{lead} it never fires"
                if outcome.stop and outcome.stop.kind == "tokens" and not lesser:
                    lesser = f"{lead} the graph {outcome.stop.message.format(at=f'at line {outcome.stop.node.line}')}"
            return lesser or "The simulator found no input that shows it"
        return None

    def _trials(self, first: list[Inputs]) -> Iterator[tuple[Inputs, Simulation]]:
        for inputs in first:
            yield inputs, self._simulator.probe(inputs, _SEARCH)
        promising, seen, spent = list[Inputs](), set[Choice](), 0
        for inputs in steering.candidates(self._graph, list(self.stepper.signature.parameters.values()), promising):
            yield inputs, (outcome := self._simulator.probe(inputs, self._patience))
            promising += [inputs] * bool(outcome.choices - seen)
            seen, spent = seen | outcome.choices, spent + self._cost(inputs, outcome)
            if spent > _SEARCH:
                return


def _is_cut_short(outcome: Simulation) -> bool:
    return outcome.stop is not None and outcome.stop.kind == "limit"


def _can_fire(node: Node) -> bool:
    return contract.lacks_an_arm(node) or not contract.malformed(node)
