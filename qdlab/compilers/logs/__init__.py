"""The logs that MLIR and LLVM print around their passes, as a source of steps. No compiler runs."""
