"""Which memory each instruction may read and write: a points-to analysis that ignores order and fields.

A place is a global's name, or a function's name followed by that of an allocation or a parameter in it.
"""

from collections import defaultdict
from typing import NamedTuple

from qdlab.languages.llvm import library, syntax
from qdlab.languages.llvm.module import LAUNCH, Function, Module
from qdlab.languages.llvm.syntax import Instruction


class Access(NamedTuple):
    function: str
    instruction: Instruction
    type: str
    """Empty for a call."""


class Pointers:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._targets: defaultdict[str, set[str]] = defaultdict(set)
        self._flows: defaultdict[str, set[str]] = defaultdict(set)
        self._loads: defaultdict[str, list[str]] = defaultdict(list)
        self._stores: defaultdict[str, list[str]] = defaultdict(list)
        self._accesses: list[tuple[str, bool, Access]] = []
        self._indirect = [name for name in module.address_taken if name in module.defined]
        for each in module.globals.values():
            self._targets[f"*{each.name}"].update(syntax.symbols(each.initial or ""))
        for function in module.defined.values():
            for parameter in function.parameters:
                self._targets[function.name + parameter.value].add(function.name + parameter.value)
            for each in function:
                self._constrain(function, each)
        self._loads["escaped"].append("escaped")
        self._solve()
        self.escaped = self._targets["escaped"]
        """The places that code which we cannot see may know of."""
        self.reads: defaultdict[str, list[Access]] = defaultdict(list)
        self.writes: defaultdict[str, list[Access]] = defaultdict(list)
        self.written_at: defaultdict[int, set[str]] = defaultdict(set)
        """By the line of the instruction."""
        for node, is_write, access in self._accesses:
            for place in self._targets[node]:
                (self.writes if is_write else self.reads)[place].append(access)
            self.written_at[access.instruction.line].update(self._targets[node] if is_write else ())

    def callees(self, call: Instruction) -> list[str]:
        if call.callee.startswith("%") or call.callee in self._module.aliases:
            return self._indirect
        names = (call.callee, self._module.launched_by(call))
        return list({name for name in names if name in self._module.defined and name})

    def _node(self, function: Function, value: str) -> str:
        if value.startswith("%"):
            return function.name + value
        self._targets[value].update(self._module.aliases.get(name, name) for name in syntax.symbols(value))
        return value

    def _constrain(self, function: Function, each: Instruction) -> None:
        result, nodes = function.name + each.result, [self._node(function, one.value) for one in each.operands]
        if each.opcode == "alloca" or each.callee in library.ALLOCATORS:
            self._targets[result].add(result)
        if each.opcode == "call":
            self._call(function, each, nodes)
        elif each.opcode == "load":
            self._accesses.append((nodes[0], False, Access(function.name, each, each.type)))
            if each.type not in syntax.FLOATS:
                self._loads[nodes[0]].append(result)
        elif each.opcode == "store":
            self._accesses.append((nodes[1], True, Access(function.name, each, each.type)))
            self._stores[nodes[1]].append(nodes[0])
        elif each.opcode in ("atomicrmw", "cmpxchg"):
            access = Access(function.name, each, each.operands[1].type)
            self._accesses += [(nodes[0], False, access), (nodes[0], True, access)]
            self._loads[nodes[0]].append(result)
            self._stores[nodes[0]].append(nodes[-1])
        elif each.opcode == "ret" or (each.result and each.opcode not in ("icmp", "fcmp", "alloca", "sitofp")):
            for node in nodes[:1] if each.opcode == "getelementptr" else nodes:
                self._flows[node].add(result)

    def _call(self, function: Function, call: Instruction, nodes: list[str]) -> None:
        result, access, callee = function.name + call.result, Access(function.name, call, ""), call.callee
        if callees := self.callees(call):
            for name in callees:
                given = nodes[3:] if callee == LAUNCH else nodes
                for node, parameter in zip(given, self._module.defined[name].parameters, strict=False):
                    self._flows[node].add(name + parameter.value)
                self._flows[name].update([result] if call.result else [])
        elif library.COPY.fullmatch(callee) or callee == "@realloc":
            target, source = (result, nodes[0]) if callee == "@realloc" else nodes[:2]
            self._accesses += [(target, True, access), (source, False, access)]
            self._loads[source].append(f"copied at {call.line}")
            self._stores[target].append(f"copied at {call.line}")
        elif library.FILL.fullmatch(callee):
            self._accesses.append((nodes[0], True, access))
        elif callee.startswith("@llvm.masked."):
            is_store = call.type == "void"
            kind = call.operands[0].type if is_store else call.type
            self._accesses.append((nodes[is_store], is_store, Access(function.name, call, kind)))
        elif callee.startswith("@llvm.threadlocal"):
            self._flows[nodes[0]].add(result)
        elif callee in library.PRINTERS:
            self._accesses += [(node, False, access) for node in nodes]
        elif not (library.HINT.fullmatch(callee) or callee in (*library.ALLOCATORS, "@free", LAUNCH)):
            for node in (node for node, one in zip(nodes, call.operands, strict=True) if one.type == "ptr"):
                self._accesses += [(node, False, access), (node, True, access)]
                self._flows[node].add("escaped")
            self._flows["escaped"].update([result] if call.type == "ptr" else [])

    def _solve(self) -> None:
        targets, flows = self._targets, self._flows
        waiting = {node: set(places) for node, places in targets.items() if places}

        def give(node: str, places: set[str]) -> None:
            if new := places - targets[node]:
                targets[node] |= new
                waiting.setdefault(node, set()).update(new)

        while waiting:
            node, new = waiting.popitem()
            edges = [(f"*{place}", result) for place in new for result in self._loads.get(node, ())]
            edges += [(value, f"*{place}") for place in new for value in self._stores.get(node, ())]
            for source, sink in edges:
                flows[source].add(sink)
                give(sink, targets[source])
            for sink in flows.get(node, ()):
                give(sink, new)
