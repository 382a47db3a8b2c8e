"""Requests for passes, in the process that holds MLIR."""

import functools
import importlib
import os
from collections.abc import Mapping
from typing import Any

from qdlab.compilers.mlir.external import External


@functools.cache
def _passes(program: str | None) -> Any:
    return External(program) if program else importlib.import_module("qdlab.compilers.mlir.upstream").Upstream()


def ask(program: str | None, verb: str, *arguments: object) -> Any:
    """`program` is the path of the user's own."""
    return getattr(_passes(program), verb)(*arguments)


def settle(folder: str, environment: Mapping[str, str]) -> None:
    """The notebook may have moved, or set variables for the user's program."""
    os.chdir(folder)
    os.environ.update(environment)
