"""Write a function in MLIR's generic syntax, each operation located at the user's line."""

from collections.abc import Iterable

from qdlab.dataflow.model import Node, Value, room_to_nest


@room_to_nest()
def text_of(function: Node) -> str:
    numbers: dict[Value, int] = {}
    lines: list[str] = []

    def names(values: Iterable[Value]) -> str:
        return ", ".join(f"%{numbers.setdefault(value, len(numbers))}" for value in values)

    def write(node: Node) -> None:
        assigned = f"{names(node.results)} = " if node.results else ""
        head = f'{assigned}"{node.kind}"({names(node.operands)})'
        for at, region in enumerate(node.regions):
            lines.append("}, {" if at else f"{head} ({{")
            if region.arguments or node.kind == "scf.forall.in_parallel":  # its one block is empty
                lines.append(f"^bb0({', '.join(f'{names([each])}: {each.type}' for each in region.arguments)}):")
            for inner in region.nodes:
                write(inner)
        attributes = ", ".join(f'"{name}" = {text}' for name, text in node.attributes.items())
        taken, given = (", ".join(value.type for value in side) for side in (node.operands, node.results))
        lines.append(
            f'{"})" if node.regions else head} {{{attributes}}} : ({taken}) -> ({given}) loc("-":{node.line}:1)'
        )

    write(function)
    return "\n".join(lines) + "\n"
