"""Execute a Triton kernel: on the launches that a program made, or on made-up arguments."""

from qdlab.execute.triton.executor import TritonExecutor

__all__ = ["TritonExecutor"]
