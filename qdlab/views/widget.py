"""The stepping widget. It composes with ipywidgets, and answers the viewer for what its parcel lacks."""

import hashlib
import uuid
from functools import cache
from typing import Any, Final, cast

import anywidget
import IPython.display
import msgspec
import traitlets

from qdlab.errors import EditError, QdlabError
from qdlab.trace import WORST_FIRST, Trace
from qdlab.views import debugging, drawing, elements, excerpt, files, held, output

VIEW_MIME_TYPE: Final = "application/vnd.jupyter.widget-view+json"
SPARE_MIME_TYPE: Final = "application/vnd.qdlab.widget+json"
"""Has the JupyterLab extension, which draws the trace itself, show nothing for an output."""
Bundle = tuple[dict[str, Any], dict[str, Any]]
"""An output's data and metadata, by MIME type."""


class _Refused(QdlabError, traitlets.TraitError):
    """A trait was given a value that the trace does not have."""


class TraceWidget(anywidget.AnyWidget):
    """Steps through a trace. `kernel` (a label) and `step` (a number) can be set, linked and observed."""

    _esm = (files.FOLDER / "widget.js").read_text("utf-8")
    kernel = traitlets.Unicode().tag(sync=True)
    step = traitlets.Int().tag(sync=True)
    _summary = traitlets.Unicode().tag(sync=True)
    _token = traitlets.Unicode().tag(sync=True)

    def __init__(
        self,
        trace: Trace,
        shown: output.Output | None = None,
        debugger: debugging.Debugger | None = None,
        **traits: Any,
    ) -> None:
        self._debugger = debugger
        token = uuid.uuid4().hex
        self._take(trace, shown or output.of(trace), token)
        kernel, step = self._opening
        traits = {"kernel": kernel, "step": step, "_summary": self._output.html, "_token": token} | traits
        super().__init__(model_id=token, **traits)
        self.on_msg(self._answer)  # pyright: ignore[reportUnknownMemberType]

    def renew(self, trace: Trace, shown: output.Output) -> None:
        """Show the same steps with their verdict, and go to the guilty one unless the reader has moved."""
        moved = (self.kernel, self.step) != self._opening
        self._take(trace, shown, self._token)
        with self.hold_sync(), self.hold_trait_notifications():
            self._summary = shown.html
            if not moved:
                self.kernel, self.step = self._opening

    def _take(self, trace: Trace, shown: output.Output, token: str) -> None:
        """Jupyter keeps every widget alive, so it holds its trace packed, and whole only for a while.

        A trace that is too large for one output is held as it is: its kernels are packed already.
        """
        held.hold(token, trace)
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
            reply = {"answer": self._answer_to(message)}
        except EditError as error:
            reply = {"error": error.reason, "line": error.line}
        except QdlabError as error:
            reply = {"error": str(error)}
        except KeyboardInterrupt:
            reply = {"error": "The kernel was interrupted."}
        except Exception as error:  # the viewer is waiting, and a traceback would only reach Jupyter's log
            reply = {"error": f"The kernel could not answer ({type(error).__name__}: {error})."}
        self.send({"type": message.get("type"), "id": message.get("id"), **reply})  # pyright: ignore[reportUnknownMemberType]

    def _answer_to(self, message: dict[str, Any]) -> object:
        token = str(message.get("run") or self._token)
        match message:
            case {"type": "open"}:
                return {"parcel": self._output.parcel, **_viewer()}
            case {"type": "steps", "kernel": int(kernel)}:
                return output.packed(self._whole if self._whole and token == self._token else held.whole(token), kernel)
            case {"type": "layout", "dot": str(dot)}:
                return drawing.run_graphviz(dot)
            case {"type": "elements"}:
                return elements.answer(held.with_arrays(token), msgspec.convert(message, elements.Request))
            case {"type": kind} if kind in debugging.REQUESTS:
                return debugging.answer(self._debugger, token, message)
            case {"type": "close", "run": str()}:
                return held.release(token)
            case _:
                raise QdlabError("The kernel has another release of qdlab than this page; reload the page.")

    def own_output(self) -> Bundle:
        """The widget alone. JupyterLab draws one whose kernel is gone as an error, whatever else its output holds."""
        data, metadata = cast(Bundle, super()._repr_mimebundle_())  # pyright: ignore[reportUnknownMemberType]
        return {VIEW_MIME_TYPE: data[VIEW_MIME_TYPE], SPARE_MIME_TYPE: {}, "text/plain": ""}, metadata

    def lasting_output(self) -> dict[str, Any]:
        """All that a reader needs once the kernel is gone. Nothing here can tell whether they have the extension."""
        html = files.template("spare.html").render(token=self._token, html=self._output.html)
        return self._output._replace(parcel={**self._output.parcel, "widget": self._token}, html=html).bundle()

    def _ipython_display_(self) -> None:
        display: Any = IPython.display.display  # pyright: ignore[reportUnknownMemberType, reportUnknownVariableType]
        data, metadata = self.own_output()
        display(data, metadata=metadata, raw=True)
        display(self.lasting_output(), raw=True)

    def _repr_mimebundle_(self, **_: Any) -> Bundle:
        """For front ends that take one output, and are not IPython's."""
        data, metadata = self.own_output()
        return {VIEW_MIME_TYPE: data[VIEW_MIME_TYPE], **self.lasting_output()}, metadata


@cache
def _viewer() -> dict[str, Any]:
    modules = files.modules()
    version = hashlib.sha256("".join(modules.values()).encode()).hexdigest()
    return {"version": version, "modules": modules, "css": files.stylesheet()}
