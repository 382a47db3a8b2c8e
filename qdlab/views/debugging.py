"""What the viewer asks of a running kernel that takes running something. The layer above the views does that."""

import threading
import uuid
from typing import Any, Final, Protocol

from qdlab.errors import QdlabError
from qdlab.trace import Trace
from qdlab.views import held, output

REQUESTS: Final = ("edit", "skip")
_one_at_a_time: Final = threading.Lock()
"""JupyterLab may deliver each widget's messages in a thread of its own."""


class Debugger(Protocol):
    """Each call raises a `QdlabError` that says why, where it cannot be done. `kernel` is a label."""

    def edit(self, trace: Trace, kernel: str, step: int, text: str) -> Trace:
        """For a mistake in the text, the error has that `line`, and a `reason`."""
        ...

    def skip(self, trace: Trace, name: str) -> Trace:
        """The comparison with a run that leaves that pass out."""
        ...


def answer(debugger: Debugger | None, token: str, message: dict[str, Any]) -> object:
    if debugger is None:
        raise QdlabError("This view cannot run anything; show the trace with qdlab.widget.")
    trace = held.whole(token)
    with _one_at_a_time:
        match message:
            case {"type": "edit", "kernel": int(kernel), "step": int(step), "text": str(text)}:
                return _new_run(debugger.edit(trace, trace.kernels[kernel].label, step, text))
            case _:
                return _new_run(debugger.skip(trace, message["name"]))


def _new_run(trace: Trace) -> dict[str, Any]:
    token = uuid.uuid4().hex
    held.hold(token, trace)
    return {"run": token, "parcel": output.packed(trace)}
