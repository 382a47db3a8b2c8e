"""Upstream MLIR's Python bindings. Only the process that holds MLIR imports this. They ship without complete types."""

import importlib
from typing import Any

ir: Any = importlib.import_module("torch_mlir.ir")
passmanager: Any = importlib.import_module("torch_mlir.passmanager")
llvm: Any = importlib.import_module("torch_mlir._mlir_libs._mlirDialectsLLVM")
linalg: Any = importlib.import_module("torch_mlir._mlir_libs._mlirDialectsLinalg")

# The generated classes of each dialect take a second to import, and we read operations generically.
ir._globals.dialect_search_modules = []

Operation = Any
Value = Any
Block = Any
Region = Any
