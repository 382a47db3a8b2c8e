"""Quadrants' `Follower`. Each half is imported only in the process that runs it."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from qdlab.compilers.following import Attached, Link
from qdlab.compilers.quadrants import overrides
from qdlab.errors import QdlabError
from qdlab.options import Options

if TYPE_CHECKING:
    from qdlab.execute.protocol import Checks
    from qdlab.trace import Trace


def prepare(options: Options) -> None:
    overrides.parse(options.get("init") or "")
    if options.get("quadrants") is None:
        return
    from qdlab.compilers.quadrants import releases

    if folder := releases.folder_for(options.get("quadrants"), lambda _doing: None):
        if "quadrants" in sys.modules:
            raise QdlabError("Quadrants is imported already, so no other release can be used; add -p no:quadrants.")
        sys.path.insert(0, folder)


def attach(link: Link, options: Options) -> Attached:
    from qdlab.compilers.quadrants.worker.guest import Guest

    return Guest(link, options)


def follow(link: Link, options: Options, checks: "Checks") -> "Iterator[Trace]":
    from qdlab.compilers.quadrants import stretches

    return stretches.follow(link, options, checks)
