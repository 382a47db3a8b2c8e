"""The dataflow target. MLIR parses, verifies and prints each step; `qdlab.dataflow` lowers, proves and simulates."""
