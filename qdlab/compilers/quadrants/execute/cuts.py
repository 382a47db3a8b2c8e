"""Find where a gradient is cut: one kernel stores a varying value with no gradient, and one needs that gradient."""

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from qdlab.compilers.quadrants.contents import array_name
from qdlab.compilers.quadrants.execute.duals import Duals, Vector, in_a_row, weighed
from qdlab.compilers.quadrants.execute.faults import Faults
from qdlab.errors import CannotRun, OutOfTime
from qdlab.execute.protocol import Fault
from qdlab.ir.model import Op, Role
from qdlab.run.values import Values
from qdlab.trace import Step


class Cuts:
    """For one reverse-mode kernel. `peers` has those of all, this one included."""

    def __init__(self, duals: Duals, primal: Step, inputs: Callable[[int], Values], peers: Sequence["Cuts"]) -> None:
        self._duals, self._primal, self._inputs, self._peers = duals, primal, inputs, peers
        self._recording, self._faults = duals.recording, Faults(duals.recording, primal)
        self._accesses = {
            role: {self._faults.storage(op).strip("`"): op for op in reversed(primal.ops) if op.form.role & role}
            for role in (Role.READS, Role.WRITES)
        }
        self._needed: set[Hashable] = set()

    def _plain(self, launch: int, inputs: Values, role: int) -> Iterator[tuple[str, Hashable, Op]]:
        """The floats with no gradient that it accesses so, each with what any kernel knows it by."""
        compiling = self._recording.compiling
        arrays = self._recording.records[launch].before.arrays.items()
        keys: dict[str, Hashable] = {field.name: field.places for field in compiling.fields}
        keys |= {array_name(compiling, *key): array.address for key, array in arrays}
        for name, op in self._accesses[role].items():
            if name in keys and name in inputs and inputs[name].dtype.kind == "f" and f"{name}.grad" not in inputs:
                yield name, keys[name], op

    def _tangents(self, launch: int, inputs: Values, varied: Sequence[str], seen: Sequence[str]) -> Vector:
        sizes = [sum(inputs[name].size for name in names) for names in (varied, seen)]
        direction = np.concatenate([np.random.default_rng(0).uniform(0.5, 1, sizes[0]), np.zeros(sizes[1])])
        try:
            return self._duals.run(self._primal, launch, [*varied, *seen], direction).tangents[sizes[0] :]
        except OutOfTime:
            raise
        except CannotRun:
            return direction[sizes[0] :]

    def _needs(self, key: Hashable) -> bool:
        """Whether some launch that is held would give this memory a gradient, if it had one."""
        for launch in list(self._recording.records)[:2] if key not in self._needed else ():
            inputs = self._inputs(launch)
            names = [name for name in inputs if f"{name}.grad" in inputs]
            for name, its_key, _ in self._plain(launch, inputs, Role.READS) if names else ():
                adjoints = in_a_row(inputs, [f"{each}.grad" for each in names])
                if its_key == key and weighed(adjoints, self._tangents(launch, inputs, [name], names)).any():
                    self._needed.add(key)
        return key in self._needed

    def found(self, launch: int, inputs: Values, names: Sequence[str]) -> list[Fault]:
        """`names` have gradients."""
        advice = "Make it with `needs_grad=True`, or use `qd.stop_grad` if that is meant."
        return [
            Fault(
                "defined", f"cuts a gradient{self._faults.at(op.id)}: `{name}` has none to carry it", (op.id,), advice
            )
            for name, key, op in self._plain(launch, inputs, Role.WRITES)
            if self._tangents(launch, inputs, names, [name]).any() and any(peer._needs(key) for peer in self._peers)
        ]
