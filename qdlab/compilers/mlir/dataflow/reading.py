"""Read a step's text into the dataflow model. The proof and the simulator see only what the text says."""

from qdlab.compilers.mlir.compiler import ask
from qdlab.compilers.mlir.dataflow.rows import Row
from qdlab.dataflow.model import Node, Region, Value
from qdlab.errors import SourceError
from qdlab.run.child import Child
from qdlab.trace import Step


def has_graph(step: Step) -> bool:
    return any(op.form.kind == "graph" for op in step.parts[0].ops)


def function_of(process: Child, step: Step, name: str) -> Node:
    """Raises SourceError, and what the process raises."""
    answer: tuple[list[Row], list[str]] = ask(process, "flatten", step.text, name)
    values, listing, nodes = [Value(shaped) for shaped in answer[1]], step.parts[0], list[Node]()
    for row in answer[0]:
        where = listing.ops[row.line - 1].where
        regions = [Region([values[number] for number in arguments], []) for arguments in row.arguments]
        operands, results = ([values[number] for number in side] for side in (row.operands, row.results))
        node = Node(row.kind, operands, results, where.line if where else 0, row.attributes, regions, row.line)
        if row.branches:
            raise SourceError(
                f"`{row.kind}` has several blocks, and only structured control flow is lowered", node.line
            )
        for at, value in enumerate(results):
            value.name = f"%{listing.names[row.line - 1]}"
            if len(results) > 1:
                value.name += f"#{at}"
        if nodes:
            nodes[row.parent].regions[row.region].nodes.append(node)
        nodes.append(node)
    for at, value in enumerate(nodes[0].regions[0].arguments):
        value.name, value.standing = f"%arg{at}", value.type.startswith("memref<")
    return nodes[0]
