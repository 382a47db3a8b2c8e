"""Give the user what the compiled program computes: in the trace, on standard output, and in the notebook."""

import keyword
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.adapter import CannotRun, Values
from qdlab.compilers.mlir.execute.executor import ModuleExecutor
from qdlab.errors import QdlabError
from qdlab.options import Options
from qdlab.trace import Array, Kernel, Launch, Value

_KEPT_BYTES: Final = 32 << 20


def record(kernel: Kernel, executor: ModuleExecutor, options: Options, variables: dict[str, Any] | None) -> str:
    """The last executable step stands for the real run. Gives its output on the first set of inputs."""
    steps = [kernel.steps[number] for number in executor.subject.steps]
    step = steps[-2] if executor.is_invalid(steps[-1]) else steps[-1]
    kernel.launch_count, output, kept = len(executor.subject.launches), "", 0
    for launch in executor.subject.launches:
        if launch > 1 and (options.no_check or kept > _KEPT_BYTES):
            break
        try:
            run = executor.plain_run(step, launch)
        except CannotRun:
            break
        inputs = executor.inputs(launch)
        results = {name: run.values[name] for name in executor.stepper.signature.results if name in run.values}
        changed = {
            name: run.values[name]
            for name in inputs
            if run.values.get(name, inputs[name]).tobytes() != inputs[name].tobytes()
        }
        values = [
            Value(name, Array.of(each), Array.of(changed[name]) if name in changed else None)
            for name, each in inputs.items()
        ]
        values += [Value(name, None, Array.of(each)) for name, each in results.items()]
        kernel.launches.append(Launch(launch, 0.0, values))
        kept += sum(each.nbytes for group in (inputs, changed, results) for each in group.values())
        if launch == 1:
            output = _output(executor.stepper.printed(step, run), changed, results)
            if not run.stopped:
                _hand_back(inputs if options.args is not None else {}, changed, results, options.out, variables)
    return output


def _line(values: NDArray[Any]) -> str:
    if values.dtype.kind == "b":
        values = values.astype(np.int8)
    if not values.ndim:
        return str(values[()])
    return " ".join(np.array2string(values, threshold=64, edgeitems=2, formatter={"all": str}).split())


def _output(printed: str, changed: Values, results: Values) -> str:
    lines = [f"{name} = {_line(values)}" for name, values in changed.items()]
    lines += [" ".join(map(_line, results.values()))] * bool(results)
    return (
        printed + "\n" * bool(printed and lines and not printed.endswith("\n")) + "".join(f"{line}\n" for line in lines)
    )


def _hand_back(
    given: Values, changed: Values, results: Values, out: str | None, variables: dict[str, Any] | None
) -> None:
    names = [name.strip() for name in out.split(",")] if out is not None else []
    if names and (len(names) != len(results) or not all(n.isidentifier() and not keyword.iskeyword(n) for n in names)):
        raise QdlabError(f"--out must be {len(results)} variable name(s), one for each result, not {out!r}.")
    for name in given.keys() & changed.keys():
        if given[name].flags.writeable:
            given[name][...] = changed[name]
    if variables is not None:
        variables.update((name, values.copy()[()]) for name, values in zip(names, results.values(), strict=False))
