"""Execute Quadrants IR: lower a step to LLVM IR that checks itself, and run it on a recorded launch."""
