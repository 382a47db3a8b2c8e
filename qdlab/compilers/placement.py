"""Where a module's kernels run, which GPU their PTX is made for, and what the trace says about both."""

import math
import time
from collections.abc import Callable

from qdlab.errors import CannotRun
from qdlab.options import SMS, Options
from qdlab.run.child import Child
from qdlab.run.cuda import cuda_errors, device, ptx, ptx_text, runner
from qdlab.run.cuda.device import EMULATED
from qdlab.trace import Failure, Kernel, Trace


def sm_for(options: Options) -> int:
    """A driver compiles PTX for any GPU at least as new as its target."""
    gpu = None if options.sm or options.arch == "cpu" else device.here()
    return options.sm or (max((sm for sm in SMS if sm <= gpu.sm), default=SMS[0]) if gpu else ptx.DEFAULT_SM)


def make_ptx(child: Child, text: str, options: Options, *, located: bool = False) -> tuple[str | None, str]:
    """The PTX of LLVM IR, or why there is none. LLVM may abort on it, so that is done in a child process."""
    return child.call("qdlab.run.cuda.ptx.compile_or_explain", text, sm_for(options), located)


class Placement:
    def __init__(self, trace: Trace, options: Options) -> None:
        self._trace, self._options = trace, options
        self._places: set[str] = set()
        self.failures: dict[str, str] = {}
        """By the kernel's label, what went wrong on the GPU."""

    def on_gpu(self, kernel: Kernel, run: Callable[[runner.Session], None]) -> bool:
        """Have `run` launch the kernel's PTX, if it should and can. Gives whether there are results from the GPU."""
        text = next((step.text for step in kernel.steps if step.language == "ptx"), "")
        arch, trace = self._options.arch, self._trace
        if arch == "cpu":
            return False
        has_kernels = bool(ptx_text.entries(text))
        gpu = device.here() if has_kernels else None
        if gpu is None:
            if arch == "cuda":
                self._excuse(kernel, "no GPU was found" if has_kernels else "it has no PTX with a kernel")
            return False
        try:
            if not runner.has_cupy():
                raise runner.Unavailable(f"that needs CuPy ({runner.install_command(gpu.driver)})")
            if obstacle := cuda_errors.obstacle(text, gpu):
                raise runner.Unavailable(obstacle)
            with runner.session(text, time.monotonic() + self._options.timeout) as session:
                run(session)
        except (runner.Unavailable, CannotRun) as reason:
            self._excuse(kernel, str(reason))
            return False
        except runner.LaunchFailed as error:
            self.failures[kernel.label] = str(error)
            trace.failure = trace.failure or Failure("crash", str(error))
            return False
        for name, (block, shared, measured) in session.firsts.items():
            function = kernel.function(name)
            function.target, function.threads, function.dynamic_shared = f"sm_{gpu.sm}", math.prod(block), shared
            function.seconds, function.registers, function.shared, function.occupancy = measured
        if session.firsts:
            self._ran(gpu.label)
        return bool(session.firsts)

    def on_cpu(self, *, emulating: bool) -> None:
        self._ran(EMULATED if emulating else "cpu")

    def _ran(self, place: str) -> None:
        self._places.add(place)
        self._trace.ran_on = " and ".join(sorted(self._places - {"cpu"} if EMULATED in self._places else self._places))

    def _excuse(self, kernel: Kernel, reason: str) -> None:
        self._trace.notes.append(f"`{kernel.label}` did not run on a GPU: {reason}.")
