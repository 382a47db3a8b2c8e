"""Lower a module's steps as they are needed, run them, and say in the user's lines what went wrong."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Final

import numpy as np

from qdlab.compilers.adapter import CannotRun, Fault, OutOfTime, Values, Variation
from qdlab.compilers.mlir import source
from qdlab.compilers.mlir.arena import Lowered, Request, Site
from qdlab.compilers.mlir.engine import Engine
from qdlab.compilers.mlir.execute import printing
from qdlab.compilers.mlir.execute.arguments import Inputs
from qdlab.compilers.mlir.execute.running import UNSET_RESULT, Run, Runner, Signature
from qdlab.compilers.mlir.messages import Crashed, Refused
from qdlab.compilers.mlir.types import Unsupported
from qdlab.ir.model import Listing, Role, at_line
from qdlab.run.launch import Device
from qdlab.trace import Step

_RESOURCE: Final = re.compile(r'dense_resource<"?([^">]*)"?>')
_BARE: Final = re.compile(r" *[\w.]+")
_names = (f"step{number}" for number in itertools.count())


class Stepper:
    def __init__(self, process: Engine, written: Step, text: str, function: str, main: str) -> None:
        self.signature = Signature({}, {}, frozenset())
        self._engine, self._written, self._function, self._main = process, written, function, main
        self._resources = source.resources(text)
        self._runner = Runner()
        self._code: dict[tuple[Listing, bool, bool], tuple[str, Lowered] | str] = {}
        self.loose_library = False
        """To be set before the first run with jitter."""

    def close(self) -> None:
        self._runner.close()

    def lowered(self, step: Step) -> Lowered:
        return self._named(step, jitter=False)[1]

    def host_of(self, step: Step) -> Lowered:
        """The step without its kernels."""
        return self._named(step, jitter=False, hands_over=True)[1]

    def _named(self, step: Step, *, jitter: bool, hands_over: bool = False) -> tuple[str, Lowered]:
        key = step.parts[0], jitter, hands_over
        if key not in self._code:
            as_written = step.parts == self._written.parts
            request = Request(self._function, next(_names), jitter, as_written, hands_over, self.loose_library)
            self._code[key] = self._lower(step, request)
        if isinstance(found := self._code[key], str):
            raise CannotRun(found)
        return found

    def _lower(self, step: Step, request: Request) -> tuple[str, Lowered] | str:
        # A bare `vector.print` would take the next line's result for its operand. A location ends it.
        lines = [f'{line} loc("-":{at}:1)' if _BARE.fullmatch(line) else line for at, line in enumerate(step.lines, 1)]
        text = _RESOURCE.sub(lambda found: self._resources.get(found[1], found[0]), "\n".join(lines))
        try:
            return request.name, self._engine.ask("upstream", "lower", text, request)
        except Unsupported as error:
            what, *line = error.args
            return f"it cannot execute {what}{self._place(step, sum(line))}"
        except Refused as refusal:
            first = refusal.diagnostics[0]
            return f"qdlab's own MLIR cannot read the IR{self._place(step, first.line)} ({first.message[:200]})"
        except Crashed as crash:
            return f"qdlab's own MLIR {crash.args[0]} on reading the IR"
        except TimeoutError:
            raise OutOfTime("the time limit (--timeout) ran out") from None

    def run(self, step: Step, inputs: Inputs, variation: Variation, focus: int = 0) -> Run:
        name, code = self._named(step, jitter=bool(variation.jitter))
        return self._runner.run(name, code, self.signature, inputs, variation, self._engine.deadline, focus)

    def run_with(self, device: Device, step: Step, inputs: Inputs) -> Run:
        """Run the step's host code, and give its launches to the device."""
        name, code = self._named(step, jitter=False, hands_over=True)
        return self._runner.run(name, code, self.signature, inputs, Variation(), self._engine.deadline, device=device)

    def printed(self, step: Step, run: Run) -> str:
        return printing.text(run.printed, run.sites or self.lowered(step).sites)

    def _place(self, step: Step, line: int) -> str:
        ops = step.parts[0].ops
        return at_line(ops[line - 1].where, self._main) if 0 < line <= len(ops) else ""

    def fault(self, step: Step, site: Site, details: Sequence[int] = ()) -> Fault:
        message = site.text.replace(" {at}", "{at}").format(*details, at=self._place(step, site.line))
        ops = (step.parts[0].ops[site.line - 1].id,) if site.line else ()
        return Fault("assertion" if site.kind == "assertion" else "undefined", message, ops)

    def undefined_value(self, step: Step, number: int) -> Fault:
        if number == UNSET_RESULT:
            returns = [at for at, op in enumerate(step.ops, 1) if op.form.role & Role.RETURN]
            line = returns[0] if len(returns) == 1 else 0
            return self.fault(step, Site(line, "poison", "ends {at} with results in memory that was never set"))
        site = self.lowered(step).sites[number]
        text = site.text or "reads memory {at} that was never set"
        return self.fault(step, site._replace(text=f"{text}, and that undefined value reaches the results"))

    def culprit(self, step: Step, inputs: Inputs, plain: Run, suspects: Iterable[int]) -> int | None:
        """The first of these sites whose junk changes the results. Site 0 stands for all at once."""
        for suspect, junk in itertools.product(suspects, (1, 2)) if plain.undefined else ():
            run = self.run(step, inputs, Variation(poison=junk, most_work=2 * plain.work + 1000), suspect)
            if run.stopped or not alike(plain.values, run.values, 0):
                return suspect
        return None


def alike(a: Values, b: Values, tolerance: float) -> bool:
    """With a tolerance, what was printed may come in any order."""

    def same(name: str) -> bool:
        x, y = (np.sort(each[name]) if tolerance and name.startswith("printed") else each[name] for each in (a, b))
        if x.shape != y.shape or x.dtype.kind != "f":
            return np.array_equal(x, y)
        scale = float(np.abs(x[np.isfinite(x)]).max(initial=0))
        return bool(np.allclose(x, y, rtol=0, atol=tolerance * scale, equal_nan=True))

    return a.keys() == b.keys() and all(map(same, a))
