"""Join the stepper to a running kernel: its values, its edits and its runs without a pass."""

from typing import TYPE_CHECKING

from qdlab import api, debugger, tools
from qdlab.trace import Trace

if TYPE_CHECKING:
    from qdlab.hunt.comparison import Comparison
    from qdlab.views.widget import TraceWidget


class Debugger:
    runnable_steps = staticmethod(debugger.runnable_steps)
    snapshot = staticmethod(debugger.snapshot)
    last_write = staticmethod(debugger.last_write)
    edit = staticmethod(debugger.edit)
    skip = staticmethod(tools.skip)


def widget(trace: "Trace | Comparison | None" = None) -> "TraceWidget":
    """The stepping widget for a trace, or for the latest one. Its `step` trait can be linked and observed."""
    from qdlab.views.widget import TraceWidget

    return TraceWidget(api.shareable(api.last() if trace is None else trace, "qdlab.widget"), debugger=Debugger())
