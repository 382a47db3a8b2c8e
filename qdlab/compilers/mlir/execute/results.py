"""Give the user what the compiled program computes: in the trace, on standard output, and in the notebook."""

from typing import Final

from qdlab.compilers import exchange
from qdlab.compilers.adapter import CannotRun
from qdlab.compilers.mlir.execute.executor import ModuleExecutor
from qdlab.options import Options
from qdlab.trace import Array, Kernel, Launch, Value

_KEPT_BYTES: Final = 32 << 20


def record(kernel: Kernel, executor: ModuleExecutor, options: Options) -> str:
    """With no run on a GPU, the last executable step stands for it. Gives the output on the first set of inputs."""
    steps = [kernel.steps[number] for number in executor.subject.steps]
    step = steps[-2] if executor.is_invalid(steps[-1]) else steps[-1]
    launches = list(executor.on_gpu or executor.subject.launches)
    kernel.launch_count, output, kept = len(launches), "", 0
    for launch in launches:
        if launch > 1 and (options.no_check or kept > _KEPT_BYTES):
            break
        try:
            run = executor.on_gpu.get(launch) or executor.plain_run(step, launch)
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
        printed = executor.stepper.printed(step, run)
        kernel.launches.append(Launch(launch, run.seconds, values, printed))
        kept += sum(each.nbytes for group in (inputs, changed, results) for each in group.values())
        if launch == 1:
            output = exchange.output(printed, changed, results)
            if not run.stopped:
                executor.exchange.hand_back(inputs if options.args is not None else {}, changed, results)
    return output
