"""qdlab's own small front end for `@gpu.kernel` programs. It is not Codon; it only writes IR of the same shape."""
