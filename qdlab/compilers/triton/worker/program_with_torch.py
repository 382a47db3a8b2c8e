"""`program`, in a warm process that has imported torch too."""

import contextlib
import importlib

from qdlab.compilers.triton.worker.program import FOLDER, VERSION, main

__all__ = ["FOLDER", "VERSION", "main"]

with contextlib.suppress(Exception):  # the program meets it again, at its own line
    importlib.import_module("torch")
