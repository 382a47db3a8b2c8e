"""The meaning of each statement, as LLVM IR that checks itself."""
