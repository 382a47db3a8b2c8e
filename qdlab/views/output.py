"""What a notebook keeps of a trace: one copy of it for the viewer, a static summary, and plain text."""

from typing import Any, Final, NamedTuple

from qdlab.trace import Trace
from qdlab.views import drawing, files, parcel, report, sharing, summary

MIME_TYPE: Final = "application/vnd.qdlab.trace+json"
_LEAST_ARRAY_BYTES: Final = 40_000
_MOST_ARRAY_BYTES: Final = 600_000
_CHECKING: Final = "The steps are ready, and the verdict follows."


class Output(NamedTuple):
    parcel: parcel.Parcel
    html: str
    text: str

    def bundle(self) -> dict[str, Any]:
        return {MIME_TYPE: self.parcel, "text/html": self.html, "text/plain": self.text}


def of(trace: Trace, *, spare: bool = False) -> Output:
    # Previews grow with the kernel, so that a small kernel stays a small output.
    lines = sum(max((sum(map(len, step.parts)) for step in kernel.steps), default=0) for kernel in trace.kernels)
    shared = sharing.with_previews(trace, min(max(40 * lines, _LEAST_ARRAY_BYTES), _MOST_ARRAY_BYTES))
    graphs = drawing.saved(shared)
    text = "\n".join(line.plain for line in report.verdict(trace))
    return Output(parcel.pack(shared, graphs), summary.render(shared, graphs, spare=spare), text)


def before_verdict(trace: Trace) -> Output:
    """The steps alone, made as quickly as can be."""
    packed = parcel.pack(sharing.without_arrays(trace))
    packed["checking"] = True
    return Output(packed, files.template("progress.html").render(text=_CHECKING), _CHECKING)
