"""The dialects of PyTorch and JAX, which come in the same wheel. This runs in the process that holds MLIR."""

import importlib
from typing import Final

from qdlab.languages.mlir.bindings import ir

_LIBRARIES: Final = {"torch.": "_torchMlir", "tm_tensor.": "_torchMlir", "stablehlo.": "_stablehlo"}
ALL: Final = " ".join(_LIBRARIES)


def load_dialects(text: str) -> None:
    """Only those that the text has, since each takes longer to load than a small module takes to compile."""
    for library in {library for mark, library in _LIBRARIES.items() if mark in text}:
        importlib.import_module(f"torch_mlir._mlir_libs.{library}").register_dialect(ir.Context.current)
