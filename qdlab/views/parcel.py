"""A trace on its way to a browser: its file form, and the graphs that a reader with no kernel can see."""

import base64
import gzip
from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

import msgspec

from qdlab import tracefile
from qdlab.trace import Trace
from qdlab.views.drawing import Saved


class Parcel(TypedDict):
    """`viewer/viewer.d.ts` says what each key is."""

    trace: str
    graphs: NotRequired[str]
    absent: NotRequired[dict[str, int]]
    checking: NotRequired[bool]
    widget: NotRequired[str]


def pack(trace: Trace, graphs: Sequence[Saved] = (), absent: Mapping[int, int] | None = None) -> Parcel:
    parcel = Parcel(trace=base64.b64encode(tracefile.dumps(trace)).decode())
    if graphs:
        parcel["graphs"] = base64.b64encode(gzip.compress(msgspec.json.encode(graphs), 6, mtime=0)).decode()
    if absent:
        parcel["absent"] = {str(at): lines for at, lines in absent.items()}
    return parcel


def unpack(text: str) -> Trace:
    """The trace in a parcel's `trace`."""
    return tracefile.loads(base64.b64decode(text))
