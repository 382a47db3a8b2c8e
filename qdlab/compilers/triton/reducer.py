"""Shrink a Triton program."""

from qdlab.compilers.python import reducer
from qdlab.compilers.python.reducer import finished as finished
from qdlab.compilers.shrinker import Shrinker


def shrink(shrinker: Shrinker) -> None:
    reducer.shrink(shrinker, ())
