"""A trace on its way to a browser: its file form, and what the viewer must know about it."""

import base64
from collections.abc import Mapping
from typing import NotRequired, TypedDict

from qdlab import tracefile
from qdlab.trace import Trace


class Parcel(TypedDict):
    """`viewer/viewer.d.ts` says what each key is."""

    trace: str
    absent: NotRequired[dict[str, int]]
    checking: NotRequired[bool]
    widget: NotRequired[str]


def pack(trace: Trace, absent: Mapping[int, int] | None = None) -> Parcel:
    parcel = Parcel(trace=base64.b64encode(tracefile.dumps(trace)).decode())
    if absent:
        parcel["absent"] = {str(at): lines for at, lines in absent.items()}
    return parcel


def unpack(text: str) -> Trace:
    """The trace in a parcel's `trace`."""
    return tracefile.loads(base64.b64decode(text))
