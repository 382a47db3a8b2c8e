"""The meanings of Triton's dialects, `tt` and `ttg`, and of what is left of them once a kernel is lowered to `llvm`.

Before that lowering, one program at a time computes on whole tiles, and layouts change nothing. After it, the machine's
scheduler runs the threads.
"""
