"""A real GPU through CuPy, and NVIDIA's tools."""
