"""Give the user what the compiled program computes: in the trace, on standard output, and in the notebook."""

from collections.abc import Callable
from typing import Final

from qdlab.errors import CannotRun
from qdlab.execute import faults, recorded
from qdlab.execute.arguments import on_one_line
from qdlab.execute.module import ModuleExecutor
from qdlab.options import Options
from qdlab.run.cpu import output
from qdlab.run.values import Values
from qdlab.trace import Array, Kernel, Launch, Value

_KEPT_BYTES: Final = 32 << 20
_SIMULATED: Final = ("dataflow", "publish")
"""The phases whose steps may hold a token graph, which does not run on the machine."""


def record(kernel: Kernel, executor: ModuleExecutor, options: Options, say: Callable[[str], None]) -> str:
    """With no run on a GPU, the last executable step stands for it. Gives the output on the first set of inputs."""
    steps = [executor.steps[number] for number in executor.info.steps]
    step = steps[-2] if executor.is_invalid(steps[-1]) else steps[-1]
    launches = list(executor.on_gpu or executor.info.launches)
    kernel.launch_count, shown, kept = len(launches), "", 0
    kernel.setup = _setup(executor, options)
    telling = recorded.telling(kernel)
    for launch in launches:
        if launch > 1 and (options.no_check or kept > _KEPT_BYTES) and launch not in telling:
            continue
        try:
            run = executor.on_gpu.get(launch) or executor.plain_run(step, launch)
        except CannotRun:
            break
        inputs = executor.inputs(launch)
        results = {name: run.values[name] for name in executor.runner.results if name in run.values}
        after = {name: run.values.get(name, each) for name, each in inputs.items()}
        changed = {name: each for name, each in after.items() if each.tobytes() != inputs[name].tobytes()}
        values = [
            Value(name, Array.of(each), Array.of(changed[name]) if name in changed else None)
            for name, each in inputs.items()
        ]
        values += [Value(name, None, Array.of(each)) for name, each in results.items()]
        printed = output.text(run.printed)
        kernel.launches.append(
            Launch(launch, run.seconds, values, printed, recorded.views_of(executor.sets[launch - 1]))
        )
        kept += sum(each.nbytes for group in (inputs, changed, results) for each in group.values())
        if launch == 1:
            shown = _shown(printed, changed, results)
            if not run.trap:
                executor.exchange.hand_back(inputs if options.args is not None else {}, changed, results)
            elif options.no_check:
                subject = "" if run.trap.cause == "limit" else "it "
                say(f"The run of `{kernel.label}` stopped: {subject}{faults.worded(executor.runner, step, run.trap)}.")
    return shown


def _setup(executor: ModuleExecutor, options: Options) -> str:
    setup = recorded.Setup(
        entry=executor.runner.entry.removeprefix("@").strip('"'),
        steps=[number for number in executor.info.steps if executor.steps[number].phase not in _SIMULATED],
        is_made_up=executor.is_made_up,
        is_doubtful=executor.info.doubtful_inputs,
    )
    if options.grid is not None:
        setup.grid = options.shape("grid")
    if options.block is not None:
        setup.block = options.shape("block")
    if options.get("shared") is not None:
        setup.shared = int(str(options.get("shared")))
    return recorded.encoded(setup)


def _shown(printed: str, changed: Values, results: Values) -> str:
    """What was printed, each buffer that changed, and a last line with the returned values."""
    lines = [f"{name} = {on_one_line(values)}\n" for name, values in changed.items()]
    if results:
        lines.append(" ".join(map(on_one_line, results.values())) + "\n")
    if printed and lines and not printed.endswith("\n"):
        printed += "\n"
    return printed + "".join(lines)
