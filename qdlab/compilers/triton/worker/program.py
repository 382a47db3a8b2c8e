"""Run the user's program as `python` would, with the hooks in place."""

import os
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from qdlab.compilers.python import script, whereabouts
from qdlab.compilers.triton.library import FOLDER, VERSION, knobs
from qdlab.compilers.triton.messages import ELSEWHERE, Request
from qdlab.compilers.triton.worker import reporting
from qdlab.compilers.triton.worker.hooks import Hooks

__all__ = ["FOLDER", "VERSION", "main"]


def main(channel: Connection, folder: str) -> None:
    request: Request = channel.recv()
    script.enter(request.invocation)
    knobs.refresh_knobs()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()  # every fork would otherwise draw the same numbers
    whereabouts.Beacon(folder)
    hooks, program, pid = Hooks(request.settings, channel, Path(folder)), script.Script(request.invocation), os.getpid()
    stopped = None
    try:
        program.execute()
    except SystemExit as exit:
        if exit.code not in (None, 0):
            stopped = reporting.describe(exit, {})
    except BaseException as error:
        stopped = reporting.describe(error, program.withheld)
        if error is hooks.refusal:
            stopped.kind = "compile-error"
    ended = None
    if os.getpid() == pid:  # and not a child that the program forked
        if stopped is None and not Path(folder, ELSEWHERE).exists():
            stopped = reporting.idleness(hooks)
        ended = program.finish(stopped, lambda error: reporting.describe(error, {}))
    script.flush_output()
    if ended:
        hooks.settle()
        channel.send(ended)
