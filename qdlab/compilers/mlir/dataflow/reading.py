"""Read a step's text into the dataflow model. The proof and the simulator see only what the text says."""

from qdlab.compilers.mlir.dataflow.rows import Row
from qdlab.compilers.mlir.engine import Engine
from qdlab.dataflow.model import Node, Outside, Region, Value
from qdlab.trace import Step


def has_graph(step: Step) -> bool:
    return any(op.form.kind == "graph" for op in step.parts[0].ops)


def function_of(process: Engine, step: Step, name: str) -> Node:
    """Raises Outside, and what the engine raises."""
    answer: tuple[list[Row], list[str]] = process.ask("upstream", "flatten", step.text, name)
    values, listing, nodes = [Value(shaped) for shaped in answer[1]], step.parts[0], list[Node]()
    for row in answer[0]:
        where = listing.ops[row.line - 1].where
        regions = [Region([values[number] for number in arguments], []) for arguments in row.arguments]
        operands, results = ([values[number] for number in side] for side in (row.operands, row.results))
        node = Node(row.kind, operands, results, where.line if where else 0, row.attributes, regions, row.line)
        if row.branches:
            raise Outside(f"`{row.kind}` has several blocks, and only structured control flow is lowered", node.line)
        for at, value in enumerate(results):
            value.name = f"%{listing.names[row.line - 1]}" + f"#{at}" * (len(results) > 1)
        if nodes:
            nodes[row.parent].regions[row.region].nodes.append(node)
        nodes.append(node)
    for at, value in enumerate(nodes[0].regions[0].arguments):
        value.name, value.standing = f"%arg{at}", value.type.startswith("memref<")
    return nodes[0]
