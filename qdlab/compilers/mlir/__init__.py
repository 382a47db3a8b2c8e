"""MLIR. `capture` runs the passes in the `engine`, `lower` turns a step into checked LLVM IR, and `execute` runs it."""
