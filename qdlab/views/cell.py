"""A notebook cell's view: progress while the program runs, then the steps, then the same output with its verdict."""

import sys
import time
from typing import Any, Final, Literal, Self

import IPython.display
from IPython.core.getipython import get_ipython

from qdlab.observer import Observer
from qdlab.trace import Trace
from qdlab.views import files, output, terminal
from qdlab.views.debugging import Debugger
from qdlab.views.output import Output
from qdlab.views.widget import TraceWidget

_BETWEEN_UPDATES: Final = 0.15


def bundle(trace: Trace, debugger: Debugger | None = None) -> dict[str, Any]:
    """How a Trace is displayed. Its widget goes first, into an output of its own."""
    if not _watched():
        return output.of(trace).bundle()
    widget = TraceWidget(trace, debugger=debugger)
    _Slot().show(*widget.own_output())
    return widget.lasting_output()


def show_comparison(paired: Trace, text: str) -> None:
    if _kernel() is None:
        print(text)
        return
    with Live(quiet=False) as live:
        live.finish(paired)


def _kernel() -> Any:
    return getattr(get_ipython(), "kernel", None)


def _watched() -> bool:
    """Whether a person is at the front end. Under nbconvert or papermill, a widget would hide the saved summary."""
    request = getattr(_kernel(), "get_parent", dict[str, Any])()
    return _kernel() is not None and bool(request.get("content", {}).get("allow_stdin", True))


class _Slot:
    """One output of the cell, which is replaced in place."""

    def __init__(self) -> None:
        self.used = False
        self._handle: Any = IPython.display.DisplayHandle()

    def show(self, data: dict[str, Any], metadata: dict[str, Any] | None = None) -> None:
        (self._handle.update if self.used else self._handle.display)(data, metadata=metadata, raw=True)
        self.used = True


class Live(Observer):
    """Shows nothing if `quiet`. In IPython's own terminal, it prints what the command line does."""

    def __init__(self, quiet: bool, debugger: Debugger | None = None) -> None:
        self._debugger = debugger
        self._quiet = quiet
        self._watched = not quiet and _watched()
        self._progress, self._steps = _Slot(), _Slot()
        self._updated = 0.0
        self._doing = ""
        self._widget: TraceWidget | None = None
        self._unjudged: Trace | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._progress.used:
            self._progress.show({"text/html": "", "text/plain": ""})
        if self._unjudged is not None:  # the check was cut short, and the output must not go on saying that it runs
            self._unjudged.message = self._unjudged.message or "The check did not finish."
            self.finish(self._unjudged)

    def output(self, text: str, stream: Literal["stdout", "stderr"]) -> None:
        if not self._quiet:
            file = getattr(sys, stream)
            file.write(text)
            file.flush()

    def progress(self, text: str) -> None:
        # Only more of the same is dropped: a new activity may be the last word for a long time.
        doing = text.partition(" ")[0]
        if self._watched and (doing != self._doing or time.monotonic() - self._updated > _BETWEEN_UPDATES):
            self._doing, self._updated = doing, time.monotonic()
            words = text.replace("`", "")
            html = files.template("progress.html").render(text=words)
            self._progress.show({"text/html": html, "text/plain": words})

    def steps(self, trace: Trace) -> None:
        if self._watched and trace.kernels:
            self._unjudged = trace
            self._show(trace, output.before_verdict(trace))

    def finish(self, trace: Trace) -> None:
        self._unjudged = None
        if self._quiet or (trace.failure and not trace.kernels and trace.failure.kind != "no-launch"):
            return  # with no steps, the cell's error says all that there is
        if self._watched:
            self._show(trace, output.of(trace))
        elif _kernel() is not None:
            self._steps.show(output.of(trace).bundle())
        else:
            terminal.show(trace, output=False)

    def _show(self, trace: Trace, shown: Output) -> None:
        if self._widget is None:
            self._widget = TraceWidget(trace, shown, self._debugger)
            _Slot().show(*self._widget.own_output())
        else:
            self._widget.renew(trace, shown)
        self._steps.show(self._widget.lasting_output())
