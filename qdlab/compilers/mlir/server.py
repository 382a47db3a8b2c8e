"""The engine's process. It answers one request at a time, and may crash or spin without harm to the notebook."""

import contextlib
import functools
import gc
import importlib
import os
import sys
from typing import Any

from qdlab.compilers.mlir.external import External
from qdlab.compilers.mlir.messages import Crashed, Refused
from qdlab.compilers.mlir.types import Unsupported
from qdlab.errors import Elsewhere
from qdlab.run.child import channel_to_parent


@functools.cache
def _part(name: str) -> Any:
    """`upstream`, `ptx`, or the path of the user's program."""
    if name == "upstream":
        return importlib.import_module("qdlab.compilers.mlir.upstream").Upstream()
    return importlib.import_module("qdlab.run.ptx") if name == "ptx" else External(name)


def serve(descriptor: int) -> None:
    gc.set_threshold(100_000)  # lowering makes a great many small objects
    sys.setrecursionlimit(10_000)  # and takes several frames for each region around an operation
    channel = channel_to_parent(descriptor)
    while True:
        if not channel.poll():
            with contextlib.suppress(Exception):  # it is reported when a request needs it
                _part("upstream")
        part, verb, arguments, folder, environment = channel.recv()
        try:
            os.chdir(folder)  # the notebook may have moved, or set variables for the user's program
            os.environ.update(environment)
            channel.send(getattr(_part(part), verb)(*arguments))
        except (Refused, Crashed, Unsupported) as error:
            channel.send(error)
        except Exception as error:
            channel.send(Elsewhere.of(error))
