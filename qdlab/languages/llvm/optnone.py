"""The functions that passes skip."""

from qdlab.languages.llvm import attributes
from qdlab.languages.llvm.module import Module


def skipped(module: Module, entry: str) -> tuple[list[str], float]:
    """Of those that the entry may run: their names, and their share of the instructions."""
    reached = [module.defined[name] for name in sorted(module.closure([entry])) if name in module.defined]
    found = [each for each in reached if "optnone" in attributes.of(each.lines[0]).of_function(each.notes)]
    sizes = [sum(each.end - each.line for each in functions) for functions in (found, reached)]
    return [f"`{each.name}`" for each in found], sizes[0] / max(sizes[1], 1)
