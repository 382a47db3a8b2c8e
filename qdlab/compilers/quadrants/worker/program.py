"""Run the user's program as `python` would, with the hooks in place."""

import ast
import os
from multiprocessing.connection import Connection

from qdlab.compilers.python import names, script
from qdlab.compilers.python.script import flush_output
from qdlab.compilers.quadrants.messages import Request, Started, Stopped
from qdlab.compilers.quadrants.worker import (
    cupy_arrays,
    device,
    environment,
    initialising,
    inventing,
    reporting,
    virtual,
    wrapping,
)
from qdlab.compilers.quadrants.worker.hooks import Hooks
from qdlab.compilers.quadrants.worker.library import FOLDER, VERSION, impl, qd

__all__ = ["FOLDER", "VERSION", "main"]


def main(channel: Connection, folder: str) -> None:
    request: Request = channel.recv()
    script.enter(request)
    environment.prepare(folder)
    wrapping.report_into(folder)
    try:
        _Run(request, channel, folder).run()
    except Exception as error:
        wrapping.report_failure(error, "running the program")


class _Run:
    def __init__(self, request: Request, channel: Connection, folder: str) -> None:
        self._request, self._channel, self._folder = request, channel, folder
        self._pid = os.getpid()
        self._script = script.Script(request)
        self._hooks = Hooks(request, channel, folder)
        cupy_arrays.accept()
        initialising.install(request, self._hooks.caches, self._hooks.virtual, self._before_reset, self._after_init)

    def _before_reset(self) -> None:
        if self._script.unpacking:
            self._script.unpacking.before_reset()
        self._hooks.settle()

    def _after_init(self, started: Started) -> None:
        if os.getpid() == self._pid:
            self._channel.send(started)
        if self._script.unpacking:
            self._script.unpacking.set_out(with_runtime=True)

    def run(self) -> None:
        stopped = None
        try:
            self._script.execute(self._init_unless_called)
            device.synchronize()  # a launch that failed on the GPU may not have said so yet
        except SystemExit as exit:
            if exit.code not in (None, 0):
                stopped = reporting.describe(exit, {})
        except BaseException as error:
            if self._hooks.virtual.is_attached:
                virtual.note_failure(error)
            stopped = reporting.describe(error, self._script.withheld)
        if os.getpid() != self._pid:  # the program forked, and this is its child
            return flush_output()
        ended = self._script.finish(stopped, lambda error: reporting.describe(error, {}))
        flush_output()
        self._channel.send(ended)
        if ended.stopped is None and not self._hooks.captured and (stopped := self._launch_definitions()):
            self._channel.send(stopped)
        return self._hooks.settle(final=True)

    def _init_unless_called(self, tree: ast.Module | None) -> None:
        """If a module that the program imports calls `qd.init` after all, that call replaces this one."""
        aliases = {name for name, value in self._script.namespace.items() if value is qd}
        if tree is None or not names.calls_init(tree, aliases):
            defaults = self._request.delivery.defaults if self._request.delivery else {}
            qd.init(**{name: getattr(qd, dtype) for name, dtype in defaults.items()})

    def _launch_definitions(self) -> Stopped | None:
        """The program launched nothing, so launch the kernels that it defines."""
        if getattr(impl, "is_python_backend", bool)():
            return Stopped("no-launch", "`qd.python` runs kernels with no compiler. Use --arch cpu to check them")
        file = self._script.path or self._request.name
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
