"""A module's device code, and the names that it has once it is one LLVM module. This runs in MLIR's process."""

from qdlab.languages.mlir.bindings import Operation, ir
from qdlab.languages.mlir.lower.reading import attribute
from qdlab.languages.mlir.lower.translator import body_of


def every(root: Operation) -> list[Operation]:
    found: list[Operation] = []

    def visit(op: Operation) -> object:
        found.append(op)
        return ir.WalkResult.ADVANCE

    root.walk(visit)
    return found


def holders(root: Operation) -> list[Operation]:
    return [op for op in every(root) if op.name == "gpu.module"]


def unique_names(modules: list[Operation]) -> dict[Operation, str]:
    """Outlining gives each kernel of a function its own module, and all of them the same name."""
    names: dict[Operation, str] = {}
    taken: set[str] = set()
    for holder in modules:
        own: set[str] = set()
        for op in body_of(holder).operations:
            if (name := attribute(op, "sym_name")) is not None:
                is_declaration = op.name == "llvm.func" and not len(op.regions[0].blocks)
                clashes = name.value in taken and not is_declaration
                names[op.operation] = f"{name.value}_{len(taken)}" if clashes else name.value
                own.add(names[op.operation])
        taken |= own
    return names
