"""The checked machine that every language runs on, so that "undefined" has one meaning.

A language lowers a step to unoptimised LLVM IR that calls the runtime. The runtime is written with `builder`, a topic
to a file: `control`, `objects`, `races`, `threads`, `scheduler`, `copies`, `numbers`, `rounding` and `printing`.
`server` compiles both in a child process. `machine` drives that from ours, through one block of shared memory that
`layout` describes.
"""
