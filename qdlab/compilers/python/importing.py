"""Act on a package as soon as it has been imported, if it ever is."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any


def after_import(name: str, act: Callable[[Any], None]) -> None:
    """`act` gets the module. It is called at once if that is there already."""
    if name in sys.modules:
        act(sys.modules[name])
        return

    class Finder:
        is_looking = False

        def find_spec(self, wanted: str, _path: object = None, _target: object = None) -> ModuleSpec | None:
            if wanted != name or self.is_looking:
                return None
            self.is_looking = True
            try:
                spec: Any = importlib.util.find_spec(name)
            finally:
                self.is_looking = False
            if spec is not None and spec.loader is not None:
                load = spec.loader.exec_module

                def load_and_act(module: Any) -> None:
                    load(module)
                    sys.meta_path.remove(self)
                    act(module)

                spec.loader.exec_module = load_and_act
            return spec

    sys.meta_path.insert(0, Finder())
