"""CUDA graphs. A node is added after all that it depends on, so they run in the order that they were added."""

import ctypes
from collections.abc import Callable
from typing import Final

from qdlab.execute.virtual_gpu.errors import Lack

_CONDITIONAL: Final = 13  # CU_GRAPH_NODE_TYPE_CONDITIONAL
_IF, _WHILE = 0, 1


class KernelNode(ctypes.Structure):
    """`CUDA_KERNEL_NODE_PARAMS`."""

    _fields_ = (
        ("function", ctypes.c_size_t),
        ("sizes", ctypes.c_uint * 7),
        ("parameters", ctypes.c_size_t),
    )


class ConditionalNode(ctypes.Structure):
    """`CUgraphNodeParams`, as a conditional node uses it."""

    _fields_ = (
        ("type", ctypes.c_uint),
        ("reserved", ctypes.c_int * 3),
        ("handle", ctypes.c_uint64),
        ("kind", ctypes.c_uint),
        ("size", ctypes.c_uint),
        ("bodies", ctypes.c_size_t),
    )


class Condition:
    def __init__(self, default: int | None) -> None:
        self.default, self.value = default, default or 0


class Graph:
    def __init__(self, conditions: list[Condition] | None = None) -> None:
        """The bodies of a graph share its `conditions`."""
        self.nodes: list[Callable[[], None]] = []
        self.conditions = [] if conditions is None else conditions
        self.handle = ctypes.c_size_t()
        """Of a body. The driver gives out its address."""

    def add_conditional(self, node: ConditionalNode, condition: Condition) -> "Graph":
        """Gives its body."""
        if node.type != _CONDITIONAL or node.kind not in (_IF, _WHILE) or node.size != 1:
            raise Lack("it has only kernels, `if` and `while` among the nodes of a graph")
        body, repeats = Graph(self.conditions), node.kind == _WHILE

        def run() -> None:
            while condition.value:
                body.run()
                if not repeats:
                    break

        self.nodes.append(run)
        return body

    def run(self) -> None:
        for node in self.nodes:
            node()

    def launch(self) -> None:
        for each in self.conditions:
            each.value = each.value if each.default is None else each.default
        self.run()
