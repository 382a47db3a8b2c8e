"""What a notebook keeps of a trace: one copy of it for the viewer, a static summary, and plain text."""

from typing import Any, Final, NamedTuple

from qdlab.trace import Trace
from qdlab.views import files, parcel, report, sharing, summary

MIME_TYPE: Final = "application/vnd.qdlab.trace+json"
MOST_LINES: Final = 1_000_000
"""Of IR, over all steps. They take about 1.5 MB of a notebook."""
_LEAST_ARRAY_BYTES: Final = 40_000
_MOST_ARRAY_BYTES: Final = 600_000
_CHECKING: Final = "The steps are ready, and the verdict follows."


class Output(NamedTuple):
    parcel: parcel.Parcel
    html: str
    text: str

    def bundle(self) -> dict[str, Any]:
        return {MIME_TYPE: self.parcel, "text/html": self.html, "text/plain": self.text}


def of(trace: Trace) -> Output:
    shared = _with_previews(trace)
    kept, absent = sharing.abridged(shared, MOST_LINES)
    text = "\n".join(line.plain for line in report.verdict(trace))
    return Output(parcel.pack(kept, absent), summary.render(shared), text)


def _with_previews(trace: Trace) -> Trace:
    """Previews grow with the kernel, so that a small kernel stays a small output."""
    lines = sum(map(sharing.largest_step, trace.kernels))
    return sharing.with_previews(trace, min(max(40 * lines, _LEAST_ARRAY_BYTES), _MOST_ARRAY_BYTES))


def before_verdict(trace: Trace) -> Output:
    """The steps alone, made as quickly as can be."""
    kept, absent = sharing.abridged(sharing.without_arrays(trace), MOST_LINES)
    packed = parcel.pack(kept, absent=absent)
    packed["checking"] = True
    return Output(packed, files.template("progress.html").render(text=_CHECKING), _CHECKING)


def packed(trace: Trace, kernel: int | None = None) -> parcel.Parcel:
    """For a viewer that is open already: a new run, or the steps of a kernel that its output left out."""
    kept, absent = sharing.abridged(_with_previews(trace), MOST_LINES, kernel)
    return parcel.pack(kept, absent=absent)
