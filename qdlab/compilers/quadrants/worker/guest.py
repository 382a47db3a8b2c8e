"""Put the hooks into a process that qdlab did not start, such as pytest's."""

import os
from typing import Final

from qdlab.compilers.following import Link
from qdlab.compilers.python.messages import Invocation
from qdlab.compilers.quadrants import messages
from qdlab.compilers.quadrants.destination import Destination
from qdlab.compilers.quadrants.request import request_for
from qdlab.compilers.quadrants.worker import environment, initialising, wrapping
from qdlab.compilers.quadrants.worker.hooks import Hooks
from qdlab.compilers.quadrants.worker.library import FOLDER, VERSION, impl
from qdlab.errors import QdlabError
from qdlab.options import Options

_NEWS: Final = (messages.LACKING, messages.BROKEN, messages.ELSEWHERE)
"""A stretch that leaves one of these files needs a verdict, though no kernel was seen."""


class Guest:
    def __init__(self, link: Link, options: Options) -> None:
        if wrapping.is_wrapping():
            raise QdlabError("qdlab already follows this process; run `pytest --qdlab` by itself.")
        if impl.get_runtime()._prog is not None:
            raise QdlabError("`qd.init` was called before qdlab could follow it; call `qd.reset()` first.")
        self._link = link
        for stream in ("stdout", "stderr"):  # they stay empty, since the output is the process's own
            (link.folder / stream).touch()
        invocation = Invocation(
            name="<tests>",
            source=None,
            path=None,
            module=None,
            argv=(),
            cwd=link.home,
            environment={},
            search_path=[],
            home=link.home,
            delivery=None,
        )
        request = request_for(invocation, options, Destination(options), VERSION)
        request.is_guest = True
        link.channel.send(messages.Arrived(request, FOLDER))
        self._displaced = environment.prepare(str(link.folder))
        wrapping.report_into(str(link.folder))
        self._hooks = hooks = Hooks(request, link.channel, str(link.folder))
        initialising.install(request, hooks.caches, hooks.virtual, self._before_reset, self._after_init)

    def _before_reset(self) -> None:
        self._hooks.settle()
        self._hooks.captured.clear()

    def _after_init(self, started: messages.Started) -> None:
        if os.getpid() == self._link.pid:
            self._link.channel.send(started)

    def settle(self) -> bool:
        return self._hooks.end_stretch(insists=any((self._link.folder / file).exists() for file in _NEWS))

    def detach(self) -> None:
        wrapping.stop()
        if impl.get_runtime()._prog is not None:  # as it ends, it would make its cache in our folder again
            self._hooks.caches.forget_code()
        environment.put(self._displaced)
