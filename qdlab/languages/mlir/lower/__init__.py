"""Give a step its meaning as LLVM IR that checks itself as it runs.

MLIR's own conversions are not used for this. They are passes under test, and they fold as they go, so a fault in them
would be in every step alike. Every value is a flat list of scalar lanes: a vector's elements, a memref's descriptor.
"""
