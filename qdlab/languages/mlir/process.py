"""The warm process that holds MLIR's bindings."""

import importlib.util
from typing import Final

from qdlab.run.child import Child, Pool

MISSING: Final = "MLIR is not installed; run: pip install 'qdlab[mlir]'"
SERVER: Final = "qdlab.languages.mlir.server."
_pool: Final = Pool(lambda: Child(SERVER + "prepare"))
borrow: Final = _pool.borrow


def is_installed() -> bool:
    return importlib.util.find_spec("torch_mlir") is not None


def warm() -> None:
    if is_installed():
        _pool.warm()
