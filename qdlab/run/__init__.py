"""Execute LLVM IR. Nothing here knows about traces or compilers."""
