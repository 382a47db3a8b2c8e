"""The stepping widget. It composes with ipywidgets, and gives the viewer graphs and steps on demand."""

import hashlib
import uuid
from functools import cache, lru_cache
from typing import Any, Final, cast

import anywidget
import msgspec
import traitlets

from qdlab.errors import QdlabError
from qdlab.trace import WORST_FIRST, Trace
from qdlab.views import drawing, excerpt, files, output, parcel

VIEW_MIME_TYPE: Final = "application/vnd.jupyter.widget-view+json"
Bundle = tuple[dict[str, Any], dict[str, Any]]
"""An output's data and metadata, by MIME type."""

# Jupyter keeps every widget alive, so a widget holds its trace packed, and only the latest few are held open.
# A trace that is too large for one output is held as it is: its kernels are packed already.
_opened: Final = lru_cache(maxsize=2)(parcel.unpack)


class _GraphRequest(msgspec.Struct):
    kernel: int
    step: int
    kind: drawing.GraphKind
    focus: int | None = None


class _Refused(QdlabError, traitlets.TraitError):
    """A trait was given a value that the trace does not have."""


class TraceWidget(anywidget.AnyWidget):
    """Steps through a trace. `kernel` (a label) and `step` (a number) can be set, linked and observed."""

    _esm = (files.FOLDER / "widget.js").read_text("utf-8")
    kernel = traitlets.Unicode().tag(sync=True)
    step = traitlets.Int().tag(sync=True)
    _summary = traitlets.Unicode().tag(sync=True)
    _token = traitlets.Unicode().tag(sync=True)

    def __init__(self, trace: Trace, shown: output.Output | None = None, **traits: Any) -> None:
        if not isinstance(trace, Trace):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise QdlabError(f"The widget shows a Trace, not a {type(trace).__name__}; qdlab.load opens a file.")
        self._take(trace, shown or output.of(trace))
        kernel, step = self._opening
        token = uuid.uuid4().hex
        traits = {"kernel": kernel, "step": step, "_summary": self._output.html, "_token": token} | traits
        super().__init__(model_id=token, **traits)
        self.on_msg(self._answer)  # pyright: ignore[reportUnknownMemberType]

    def renew(self, trace: Trace, shown: output.Output) -> None:
        """Show the same steps with their verdict, and go to the guilty one unless the reader has moved."""
        moved = (self.kernel, self.step) != self._opening
        self._take(trace, shown)
        with self.hold_sync(), self.hold_trait_notifications():
            self._summary = shown.html
            if not moved:
                self.kernel, self.step = self._opening

    def _take(self, trace: Trace, shown: output.Output) -> None:
        self._output = shown
        self._whole = trace if "absent" in shown.parcel else None
        self._lengths = {kernel.label: len(kernel.steps) for kernel in trace.kernels}
        first = min(trace.kernels, key=lambda each: (not each.steps, WORST_FIRST.index(each.verdict)), default=None)
        self._opening = (first.label, excerpt.opening(first)) if first else ("", 0)

    @traitlets.validate("kernel")
    def _known_kernel(self, proposal: Any) -> str:
        if self._lengths and proposal.value not in self._lengths:
            raise _Refused(f"The trace has no kernel called {proposal.value!r}; it has {', '.join(self._lengths)}.")
        return proposal.value

    @traitlets.validate("step")
    def _known_step(self, proposal: Any) -> int:
        if not 0 <= proposal.value <= self._last_step:
            raise _Refused(f"`{self.kernel}` has steps 0 to {self._last_step}, and no step {proposal.value}.")
        return proposal.value

    @traitlets.observe("kernel")
    def _stay_in_range(self, _: object) -> None:
        self.step = min(self.step, self._last_step)

    @property
    def _last_step(self) -> int:
        return max(self._lengths.get(self.kernel, 0) - 1, 0)

    def _answer(self, _: object, message: dict[str, Any], __: object) -> None:
        try:
            if message.get("type") == "open":
                reply = {"parcel": self._output.parcel, **_viewer()}
            else:
                trace = self._whole or _opened(self._output.parcel["trace"])
                if message.get("type") == "steps":
                    reply = {"parcel": output.with_steps_of(trace, msgspec.convert(message.get("kernel"), int))}
                else:
                    asked = msgspec.convert(message, _GraphRequest)
                    graph = drawing.draw(trace, asked.kernel, asked.step, asked.kind, asked.focus)
                    reply = {"graph": msgspec.to_builtins(graph)}
        except Exception as error:  # the viewer is waiting, and a traceback would only reach Jupyter's log
            reply = {"error": f"The kernel could not draw it ({type(error).__name__}: {error})."}
        self.send({"type": message.get("type"), "id": message.get("id"), **reply})  # pyright: ignore[reportUnknownMemberType]

    def _repr_mimebundle_(self, **_: Any) -> Bundle:
        data, metadata = cast(Bundle, super()._repr_mimebundle_())  # pyright: ignore[reportUnknownMemberType]
        linked = self._output._replace(parcel={**self._output.parcel, "widget": self._token})
        return data | linked.bundle(), metadata

    def bundle(self) -> Bundle:
        """The widget, with all that a reader needs once its kernel is gone."""
        return self._repr_mimebundle_()


@cache
def _viewer() -> dict[str, Any]:
    modules = files.modules()
    version = hashlib.sha256("".join(modules.values()).encode()).hexdigest()
    return {"version": version, "modules": modules, "css": files.stylesheet()}
