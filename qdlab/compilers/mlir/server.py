"""Requests for passes, in the process that holds MLIR."""

import functools
import importlib
from typing import Any

from qdlab.compilers.mlir.external import External


@functools.cache
def _passes(program: str | None) -> Any:
    return External(program) if program else importlib.import_module("qdlab.compilers.mlir.upstream").Upstream()


def ask(program: str | None, verb: str, *arguments: object) -> Any:
    """`program` is the path of the user's own."""
    return getattr(_passes(program), verb)(*arguments)
