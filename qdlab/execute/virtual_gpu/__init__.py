"""A CUDA driver whose GPU is this process's CPU, so that a program can run unchanged where there is no card.

`library` builds the `libcuda.so` that passes each call on to `driver`. That runs PTX on `processor`, as native code
with no checks, under the machine's scheduler.
"""
