"""Where a program runs: on a GPU, on the virtual one or on the CPU, and what the trace says about that."""

from collections.abc import Mapping

from qdlab.compilers.quadrants.messages import Started
from qdlab.options import Options
from qdlab.run.cuda import device, ptx


class NeedsCpu(Exception):
    """The program failed on the virtual GPU, which lacks something."""

    def __init__(self, lack: str, printed: Mapping[str, str]) -> None:
        super().__init__(lack)
        self.lack, self.printed = lack, printed


class Destination:
    def __init__(self, options: Options, after: NeedsCpu | None = None) -> None:
        """`after` is what became of a first run."""
        self._options, self._after = options, after
        is_moved = options.print == "ptx" or (options.sm is not None and options.arch == "auto")
        self.arch = "cuda" if is_moved else options.arch
        is_virtual = self.arch != "cpu" and after is None and (options.arch == "cpu" or device.here() is None)
        self.virtual_sm = (options.sm or ptx.DEFAULT_SM) if is_virtual else None
        self.gap: str | None = None
        """What the verdicts of the kernels since the latest `qd.init` must add."""

    def shown(self, stream: str) -> str:
        """What the user has seen already."""
        return self._after.printed[stream] if self._after else ""

    def notes_on(self, started: Started) -> list[str]:
        wanted, self.gap = self._options.sm, None
        if started.sm and wanted not in (None, started.sm):
            return [f"--sm {wanted} has no effect: Quadrants makes PTX for its GPU, which is sm_{started.sm}."]
        if wanted and self.arch == "cpu":
            return [f"--sm {wanted} has no effect with --arch cpu, which makes no PTX."]
        if not started.lacks_cuda:
            lacked = f"The program asked for {started.lacks}, which this machine lacks, so it ran on the CPU."
            return [lacked] if started.lacks else []
        self.gap = f"The program ran on the CPU, and its CUDA code was not checked: {self._why_no_cuda(started)}."
        again = "It first failed on the virtual GPU, so its own Python up to there has run twice."
        return [self.gap, again] if self._after else [self.gap]

    def _why_no_cuda(self, started: Started) -> str:
        if self._after:
            return f"this machine has no GPU, and on the virtual one, {self._after.lack}"
        if gpu := device.here():
            return f"Quadrants cannot use the {gpu.name}" if gpu.has_plain_name else device.LINK_DRIVER
        return f"this machine has no GPU, and {started.obstacle or 'Quadrants will not use the virtual one'}"
