"""The CUDA pipeline and its PTX on a machine with no GPU."""
