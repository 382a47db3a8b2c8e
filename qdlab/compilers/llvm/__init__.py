"""LLVM IR, which is where the other compilers' pipelines end."""
