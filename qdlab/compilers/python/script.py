"""Run the user's program in a worker, as `python` would."""

import ast
import atexit
import contextlib
import ctypes
import gc
import importlib.util
import io
import linecache
import os
import re
import runpy
import sys
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any, Final, cast

import numpy as np

from qdlab.compilers.python import last_expression
from qdlab.compilers.python.messages import Ended, Invocation, Stopped
from qdlab.compilers.python.pickling import Shown
from qdlab.compilers.python.unpacking import Unpacking

_CODING: Final = re.compile(rb"(?:.*\n)?[ \t\f]*#.*?coding[:=]")
_libc: Final = ctypes.CDLL(None)


def enter(invocation: Invocation) -> None:
    """Make a fork of the warm process look newly started."""
    os.chdir(invocation.cwd)
    os.environ.clear()
    os.environ.update(invocation.environment)
    for stream in (sys.stdout, sys.stderr):
        cast(io.TextIOWrapper, stream).reconfigure(line_buffering=True, encoding="utf-8")
    np.random.seed()  # every fork would otherwise draw the same numbers
    cast(Any, atexit)._clear()


def flush_output() -> None:
    """Python and C buffer their output apart, and a kernel's `print` is C's."""
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream is not None and not stream.closed:
            stream.flush()
    _libc.fflush(None)


class Script:
    def __init__(self, invocation: Invocation) -> None:
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        self.namespace = vars(main)
        self.path = invocation.path
        self.unpacking = Unpacking(invocation.delivery, self.namespace) if invocation.delivery else None
        self._invocation = invocation
        self._shown: Shown | None = None

    @property
    def withheld(self) -> Mapping[str, str]:
        """Why each of the notebook's names that did not reach the cell did not."""
        return self.unpacking.withheld if self.unpacking else {}

    def execute(self, prepare: Callable[[ast.Module | None], None] = lambda _tree: None) -> None:
        """`prepare` is called just before the program's first statement."""
        invocation, namespace = self._invocation, self.namespace
        for name, text in invocation.texts.items():  # a kernel's source is read through `inspect`
            linecache.cache[name] = len(text), None, io.StringIO(text).readlines(), name
        sys.path[:] = [invocation.home, *invocation.search_path]
        file = invocation.path or invocation.name
        sys.argv = [file, *invocation.argv]
        if invocation.module is not None:
            prepare(None)
            spec = importlib.util.find_spec(invocation.module)
            self.path = spec.origin if spec and spec.has_location else None
            cast(Any, runpy)._run_module_as_main(invocation.module)
            return
        source: str | bytes = invocation.source or ""
        if invocation.path:
            namespace["__file__"] = invocation.path
            with open(invocation.path, "rb") as stream:
                source = stream.read()
            _require_encoded(source, invocation.path)
        tree: Any = compile(source, file, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        body, last = last_expression.split(tree, invocation.source or "") if self.unpacking else (tree, None)
        code = compile(body, file, "exec", dont_inherit=True)
        last_code = last and compile(last, invocation.name, "eval", dont_inherit=True)
        if self.unpacking:
            self.unpacking.set_out(with_runtime=False)
        prepare(tree)
        exec(code, namespace)
        if last_code:
            self._shown = last_expression.shown(eval(last_code, namespace))

    def finish(self, stopped: Stopped | None, describe: Callable[[Exception], Stopped]) -> Ended:
        """Do what Python does at a program's end, and pack what goes back to the notebook."""
        for thread in threading.enumerate():
            if thread is not threading.current_thread() and not thread.daemon:
                thread.join()
        cast(Any, atexit)._run_exitfuncs()
        returns = None
        if self.unpacking:
            try:
                returns = self.unpacking.returns()
                returns.last = self._shown
            except RuntimeError as error:  # after a fault on the GPU, nothing more can be read from it
                stopped = stopped or describe(error)
        self.unpacking = None
        _flush_files()
        return Ended(stopped, self.path, returns)


def _require_encoded(source: bytes, path: str) -> None:
    """As `python FILE` does, and `compile` does not."""
    try:
        source.decode("latin-1" if _CODING.match(source) else "utf-8")
    except UnicodeDecodeError as error:
        line = source.count(b"\n", 0, error.start) + 1
        said = f"Non-UTF-8 code starting with '\\x{source[error.start]:02x}' in file {path} on line {line}"
        advice = "but no encoding declared; see https://peps.python.org/pep-0263/ for details"
        raise SyntaxError(f"{said}, {advice}", (path, line, None, None)) from None


def _flush_files() -> None:
    """The worker never reaches Python's own shutdown, which writes out the files that a program left open."""
    for value in gc.get_objects():
        if type(value) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                value.flush()
