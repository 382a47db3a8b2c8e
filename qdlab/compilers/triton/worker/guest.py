"""The hooks in a process that qdlab did not start.

torch imports Triton wherever that is installed. A suite that has nothing to do with it must not find a virtual GPU
behind `torch.cuda`, so the hooks then wait for an import from elsewhere.
"""

import builtins
import sys
from collections.abc import Mapping
from typing import Any, Final

from qdlab.compilers.following import Link
from qdlab.compilers.triton import destination, library
from qdlab.compilers.triton.worker.hooks import Hooks
from qdlab.options import Options

_BYSTANDERS: Final = ("torch", "triton", "qdlab", "importlib")


def _package(names: Mapping[str, Any] | None) -> str:
    return str((names or {}).get("__name__")).partition(".")[0]


def _is_imported_by_torch() -> bool:
    frame = sys._getframe().f_back  # pyright: ignore[reportPrivateUsage]
    while frame and _package(frame.f_globals) in _BYSTANDERS:
        if _package(frame.f_globals) == "torch":
            return True
        frame = frame.f_back
    return False


class Guest:
    def __init__(self, link: Link, options: Options) -> None:
        self._link, self._options = link, options
        self._hooks: Hooks | None = None
        self._import = builtins.__import__
        self._is_waiting = _is_imported_by_torch()
        if self._is_waiting:
            builtins.__import__ = self._watch
        else:
            self._install()

    def _watch(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        module = self._import(name, globals, locals, fromlist, level)
        is_triton = not level and name.partition(".")[0] == "triton"
        if self._is_waiting and is_triton and globals and _package(globals) not in _BYSTANDERS:
            self._stop_waiting()
            self._install()
        return module

    def _stop_waiting(self) -> None:
        self._is_waiting = False
        if builtins.__import__ == self._watch:
            builtins.__import__ = self._import

    def _install(self) -> None:
        chosen = destination.choose(self._options, is_checked=True)
        self._link.channel.send((library.VERSION, library.FOLDER, chosen))
        self._hooks = Hooks(chosen.settings, self._link.channel, self._link.folder)

    def settle(self) -> bool:
        return self._hooks is not None and self._hooks.settle()

    def detach(self) -> None:
        self._stop_waiting()
        if self._hooks:
            self._hooks.detach()
