"""Act as soon as a package has been imported. A program may set variables first, or never import it at all."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class AfterImport:
    """A finder for `sys.meta_path`."""

    def __init__(self, package: str, act: Callable[[Any], None]) -> None:
        """`act` gets the module."""
        self._package, self._act = package, act
        self._is_asking = False

    def install(self) -> None:
        if self._package in sys.modules:
            self._act(sys.modules[self._package])
        else:
            sys.meta_path.insert(0, self)

    def remove(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, _path: object = None, _target: object = None, /) -> ModuleSpec | None:
        if name != self._package or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self._imported)  # pyright: ignore[reportAttributeAccessIssue]
        return spec

    def _imported(self, module: ModuleType) -> None:
        self.remove()
        self._act(module)


class _Loader:
    """The real one may load other modules too, as pytest's does, so it is not changed."""

    def __init__(self, loader: Any, then: Callable[[ModuleType], None]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)
