"""What the viewer asks of a running kernel that takes running something. The layer above the views does that."""

import base64
import threading
import uuid
from collections.abc import Sequence
from typing import Any, Final, Protocol

import msgspec

from qdlab.errors import QdlabError
from qdlab.trace import Blob, Kernel, Snapshot, Trace, Turn
from qdlab.views import excerpt, held, output, sharing

_TENSOR_BYTES: Final = 2 << 20
_one_at_a_time: Final = threading.Lock()
"""JupyterLab may deliver each widget's messages in a thread of its own."""


class Write(Protocol):
    @property
    def op(self) -> int: ...

    @property
    def turns(self) -> Sequence[Turn]: ...


class Debugger(Protocol):
    """Each call raises a `QdlabError` that says why, where it cannot be done. `kernel` is a label."""

    def runnable_steps(self, trace: Trace, kernel: str) -> Sequence[int]: ...

    def snapshot(
        self, trace: Trace, step: int, *, kernel: str, launch: int | None, at: Sequence[Turn] | None
    ) -> Snapshot: ...

    def last_write(
        self, trace: Trace, step: int, name: str, index: tuple[int, ...], *, kernel: str, launch: int
    ) -> Write | None: ...

    def edit(self, trace: Trace, step: int, text: str, *, kernel: str) -> Trace:
        """A mistake in the text is an `EditError`."""
        ...

    def skip(self, trace: Trace, name: str) -> Trace:
        """The comparison with a run that leaves that pass out."""
        ...


class _Values(msgspec.Struct, tag="values"):
    kernel: int
    steps: tuple[int | None, int]
    """The two sides of a diff."""
    launch: int | None
    turns: list[Turn] | None


class _Writer(msgspec.Struct, tag="writer"):
    kernel: int
    step: int
    launch: int
    name: str
    index: tuple[int, ...]
    is_expected: bool
    """Whether the element is a mismatch's right one, which the step before wrote."""


class _Edit(msgspec.Struct, tag="edit"):
    kernel: int
    step: int
    text: str


class _Skip(msgspec.Struct, tag="skip"):
    name: str


REQUESTS: Final = ("values", "writer", "edit", "skip")


def answer(debugger: Debugger | None, token: str, message: dict[str, Any]) -> object:
    if debugger is None:
        raise QdlabError("This view cannot run anything; show the trace with qdlab.widget.")
    trace = held.whole(token)
    request: _Values | _Writer | _Edit | _Skip = msgspec.convert(message, _Values | _Writer | _Edit | _Skip)
    with _one_at_a_time:
        if isinstance(request, _Skip):
            return _new_run(debugger.skip(trace, request.name))
        kernel = trace.kernels[request.kernel]
        if isinstance(request, _Edit):
            return _new_run(debugger.edit(trace, request.step, request.text, kernel=kernel.label))
        if isinstance(request, _Writer):
            return _writer(debugger, trace, kernel, request)
        return _values(debugger, trace, kernel, request)


def _new_run(trace: Trace) -> dict[str, Any]:
    token = uuid.uuid4().hex
    held.hold(token, trace)
    return {"run": token, "parcel": output.packed(trace)}


def _values(debugger: Debugger, trace: Trace, kernel: Kernel, request: _Values) -> dict[str, Any]:
    """One side's values are worth having where the other cannot be run."""
    before, after = request.steps
    is_unchanged = before is not None and kernel.steps[before].parts == kernel.steps[after].parts
    taken: dict[int | None, Snapshot] = {}
    refusals: dict[int, str] = {}

    def take(step: int, at: Sequence[Turn] | None) -> None:
        try:
            taken[step] = debugger.snapshot(trace, step, kernel=kernel.label, launch=request.launch, at=at)
            refusals.pop(step, None)
        except QdlabError as error:
            refusals.setdefault(step, str(error))

    for step in [after] if before is None or is_unchanged else [after, before]:
        take(step, request.turns)
    if not taken:
        raise QdlabError(refusals[after])
    if any(turn.number < 0 for turn in request.turns or ()):
        # The reader gave indices that only one side reaches. The other is shown at that turn, with its lines idle.
        for step in list(refusals):
            take(step, next(iter(taken.values())).turns)
    thinned = dict(zip(taken, sharing.thinned_snapshots(list(taken.values()), _TENSOR_BYTES), strict=True))
    sides = [thinned.get(after if is_unchanged else before), thinned.get(after)]
    blobs: dict[bytes, int] = {}

    def index_of(blob: Blob) -> int:
        return blobs.setdefault(blob.data, len(blobs))

    return {
        "snapshots": msgspec.to_builtins(sides, enc_hook=index_of),
        "blobs": [base64.b64encode(data).decode() for data in blobs],
        "lack": "".join(refusals.values()),
        "launches": [each.number for each in kernel.launches],
    }


def _writer(debugger: Debugger, trace: Trace, kernel: Kernel, request: _Writer) -> dict[str, Any]:
    """At the step, or the nearest that can be run. Where that has lost the store, the step before it has it."""
    runnable = debugger.runnable_steps(trace, kernel.label)
    step = min(runnable, key=lambda number: (number > request.step, abs(number - request.step)), default=request.step)
    base = excerpt.baseline(kernel, kernel.steps[step])
    sides = [step, base.number] if base and base.number in runnable else [step]
    for side in reversed(sides) if request.is_expected else sides:
        found = debugger.last_write(
            trace, side, request.name, request.index, kernel=kernel.label, launch=request.launch
        )
        if found:
            return {"step": step, "op": found.op, "turns": msgspec.to_builtins(found.turns)}
    element = request.name + (f"[{', '.join(map(str, request.index))}]" if request.index else "")
    raise QdlabError(f"Nothing in step {step} writes `{element}` in launch {request.launch}; it is as it was.")
