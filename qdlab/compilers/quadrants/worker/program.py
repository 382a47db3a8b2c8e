"""Run the user's program as `python` would, with the hooks in place."""

import ast
import atexit
import contextlib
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
from multiprocessing.connection import Connection
from typing import Any, Final, cast

import numpy as np

from qdlab.compilers.quadrants import names
from qdlab.compilers.quadrants.messages import ELSEWHERE, Ended, Request, Started, Stopped
from qdlab.compilers.quadrants.pickling import Shown
from qdlab.compilers.quadrants.worker import (
    cupy_arrays,
    device,
    initialising,
    inventing,
    last_expression,
    reporting,
    virtual,
    wrapping,
)
from qdlab.compilers.quadrants.worker.hooks import Hooks
from qdlab.compilers.quadrants.worker.library import FOLDER, VERSION, flush, impl, qd
from qdlab.compilers.quadrants.worker.unpacking import Unpacking

__all__ = ["FOLDER", "VERSION", "main"]
_CODING: Final = re.compile(rb"(?:.*\n)?[ \t\f]*#.*?coding[:=]")


def main(channel: Connection, folder: str) -> None:
    request: Request = channel.recv()
    os.chdir(request.cwd)
    os.environ.clear()
    os.environ.update(request.environment)
    os.environ.pop("QD_DUMP_CFG", None)  # it changes which optimisations run
    os.environ["QDLAB_ELSEWHERE"] = os.path.join(folder, ELSEWHERE)
    site = os.path.join(os.path.dirname(__file__), "site")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
    for stream in (sys.stdout, sys.stderr):
        cast(io.TextIOWrapper, stream).reconfigure(line_buffering=True, encoding="utf-8")
    np.random.seed()  # every fork would otherwise draw the same numbers
    cast(Any, atexit)._clear()
    wrapping.report_into(folder)
    try:
        _Run(request, channel, folder).run()
    except Exception as error:
        wrapping.report_failure(error, "running the program")


class _Run:
    def __init__(self, request: Request, channel: Connection, folder: str) -> None:
        self._request, self._channel, self._folder = request, channel, folder
        self._pid = os.getpid()
        self._main = sys.modules["__main__"] = types.ModuleType("__main__")
        self._path = request.path
        self._shown: Shown | None = None
        self._hooks = Hooks(request, channel, folder)
        self._unpacking = Unpacking(request.delivery, vars(self._main)) if request.delivery else None
        cupy_arrays.accept()
        initialising.install(request, self._hooks.caches, self._hooks.virtual, self._before_reset, self._after_init)

    def _before_reset(self) -> None:
        if self._unpacking:
            self._unpacking.before_reset()
        self._hooks.settle()

    def _after_init(self, started: Started) -> None:
        if os.getpid() == self._pid:
            self._channel.send(started)
        if self._unpacking:
            self._unpacking.set_out(with_runtime=True)

    def run(self) -> None:
        stopped = None
        try:
            self._execute()
            device.synchronize()  # a launch that failed on the GPU may not have said so yet
        except SystemExit as exit:
            if exit.code not in (None, 0):
                stopped = reporting.describe(exit, {})
        except BaseException as error:
            if self._hooks.virtual.is_attached:
                virtual.note_failure(error)
            stopped = reporting.describe(error, self._unpacking.withheld if self._unpacking else {})
        if os.getpid() != self._pid:  # the program forked, and this is its child
            return flush()
        for thread in threading.enumerate():
            if thread is not threading.current_thread() and not thread.daemon:
                thread.join()
        cast(Any, atexit)._run_exitfuncs()
        returns = None
        if self._unpacking:
            try:
                returns = self._unpacking.returns()
                returns.last = self._shown
            except RuntimeError as error:  # after a fault on the GPU, nothing more can be read from it
                stopped = stopped or reporting.describe(error, {})
        self._unpacking = None
        _flush_files()
        flush()
        self._channel.send(Ended(stopped, self._path, returns))
        if stopped is None and not self._hooks.captured and (stopped := self._launch_definitions()):
            self._channel.send(stopped)
        return self._hooks.settle(final=True)

    def _execute(self) -> None:
        request = self._request
        namespace = vars(self._main)
        texts = (request.delivery.texts if request.delivery else {}) | (
            {request.name: request.source} if request.source is not None else {}
        )
        for name, text in texts.items():  # Quadrants reads a kernel's source through `inspect`
            linecache.cache[name] = len(text), None, io.StringIO(text).readlines(), name
        sys.path[:] = [request.home, *request.search_path]
        sys.argv = [request.path or request.name, *request.argv]
        if request.module is not None:
            self._init_unless_called(None)
            spec = importlib.util.find_spec(request.module)
            self._path = spec.origin if spec and spec.has_location else None
            cast(Any, runpy)._run_module_as_main(request.module)
            return
        source: str | bytes = request.source or ""
        if request.path:
            namespace["__file__"] = request.path
            with open(request.path, "rb") as file:
                source = file.read()
            _require_encoded(source, request.path)
        tree: Any = compile(source, request.path or request.name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        body, last = last_expression.split(tree, request.source or "") if self._unpacking else (tree, None)
        code = compile(body, request.path or request.name, "exec", dont_inherit=True)
        last_code = last and compile(last, request.name, "eval", dont_inherit=True)
        if self._unpacking:
            self._unpacking.set_out(with_runtime=False)
        self._init_unless_called(tree)
        exec(code, namespace)
        if last_code:
            self._shown = last_expression.shown(eval(last_code, namespace))

    def _init_unless_called(self, tree: ast.Module | None) -> None:
        """If a module that the program imports calls `qd.init` after all, that call replaces this one."""
        aliases = {name for name, value in vars(self._main).items() if value is qd}
        if tree is None or not names.calls_init(tree, aliases):
            defaults = self._request.delivery.defaults if self._request.delivery else {}
            qd.init(**{name: getattr(qd, dtype) for name, dtype in defaults.items()})

    def _launch_definitions(self) -> Stopped | None:
        """The program launched nothing, so launch the kernels that it defines."""
        if getattr(impl, "is_python_backend", bool)():
            return Stopped("no-launch", "`qd.python` runs kernels with no compiler. Use --arch cpu to check them")
        file = self._path or self._request.name
        defined = [
            kernel
            for kernel in impl.get_runtime().kernels
            if kernel.autodiff_mode.name == "NONE"
            and (self._request.kernel or kernel.func.__code__.co_filename == file)
            and self._hooks.wants(kernel.func)
        ]
        if self._request.kernel is not None and not defined:
            known = f"it has {', '.join(self._hooks.skipped)}" if self._hooks.skipped else "it has none at all"
            return Stopped("no-such-kernel", f"The program has no kernel called {self._request.kernel!r}; {known}.")
        self._hooks.inventing = True
        stopped = None
        for kernel in defined:
            name, code = kernel.func.__name__, kernel.func.__code__
            try:
                arguments = inventing.arguments_for(kernel)
                if impl.get_runtime()._prog is None:
                    qd.init()
                kernel(*arguments)
            except inventing.NeedsLaunch as reason:
                message = f"Add a launch of `{name}`: qdlab cannot make up its arguments, because {reason}"
                stopped = stopped or Stopped("no-launch", message, (code.co_filename, code.co_firstlineno))
            except qd.QuadrantsAssertionError:
                continue  # our own arguments are at fault, and the checks say so
            except Exception as error:
                return reporting.describe(error, {})
        return stopped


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
