"""The notebook's side of a cell: what the cell may use, and what comes back from it."""

import ast
import copy
import linecache
import sys
import types
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from qdlab.compilers.python import names, overlaps, standalone
from qdlab.compilers.python.pickling import (
    Binding,
    Delivery,
    Holding,
    Packer,
    Returns,
    Unshareable,
    contents_of,
    definition_behind,
    placed,
    store,
)

_ABSENT: Final = object()


@dataclass
class _Remembered:
    """A name from an earlier magic cell. It holds until a plain cell binds the name to something else."""

    binding: Binding
    shadow: object


class Notebook:
    def __init__(self, namespace: dict[str, Any], hidden: dict[str, Any] | None = None) -> None:
        """`hidden` are the names that the shell itself put in the namespace."""
        self._namespace = namespace
        self._hidden = hidden or {}
        self._remembered: dict[str, _Remembered] = {}
        self._holdings: dict[str, Holding] = {}
        """Those of earlier magic cells. Their contents are the very arrays that the notebook sees."""
        self._texts: dict[str, str] = {}
        self._packer = Packer(self._name_of)
        self._withheld: dict[str, str] = {}
        self.delivered: Delivery | None = None
        """What the latest cell was given, as it was before that cell ran."""
        self.last_value: object = None
        """Of the latest cell's last statement, if that is an expression."""

    def standalone(self, source: str) -> str:
        """The latest cell, with what it took from the notebook written out."""
        return standalone.of_cell(source, self.delivered)

    def deliver(self, source: str) -> Delivery:
        """Everything from earlier cells that this source can reach."""
        self._packer, self._withheld, self.last_value = Packer(self._name_of), {}, None
        for key, holding in self._holdings.items():
            self._packer.know(key, holding.contents.get(""))
        bindings: list[Binding] = []
        seen: set[str] = set()

        def visit(name: str) -> None:
            if name not in seen:
                seen.add(name)
                if binding := self._binding(name):
                    for need in binding.needs:
                        visit(need)
                    bindings.append(binding)

        for name in names.taken_from_outside(tree) if (tree := _parse(source)) else ():
            visit(name)
        holdings = self._holdings | self._packer.holdings
        texts = {file: self._texts[file] for binding in bindings if binding.statement for file in binding.statement[:1]}
        for file in self._packer.code_files & linecache.cache.keys():
            texts[file] = "".join(linecache.getlines(file))
        reached = {key: holdings[key] for binding in bindings for key in binding.holdings}
        self.delivered = copy.deepcopy(Delivery(bindings, reached, texts, _defaults(), self._withheld))
        return self.delivered

    def sources_behind(self, source: str) -> list[str]:
        """Where the names that this source takes come from: the text of a cell, or an import of their module."""
        found: list[str] = []
        for name in names.taken_from_outside(tree) if (tree := _parse(source)) else ():
            value, remembered = self._namespace.get(name, _ABSENT), self._remembered.get(name)
            if remembered and remembered.shadow is value and remembered.binding.statement:
                found.append(self._texts[remembered.binding.statement[0]])
            elif self._name_of(value) == name and (definition := _definition(value, name)):
                found += [definition[0], f"import {type(value).__module__}"]
            elif isinstance(value, types.ModuleType):
                found.append(f"import {value.__name__}")
            else:
                found += [f"import {type(value).__module__}", f"import {getattr(value, '__module__', '')}"]
        return found

    def _binding(self, name: str) -> Binding | None:
        value = self._namespace.get(name, _ABSENT)
        if (remembered := self._remembered.get(name)) and remembered.shadow is value:
            return remembered.binding
        if value is _ABSENT or self._hidden.get(name, _ABSENT) is value or name.startswith("__"):
            return None
        if self._name_of(value) == name and (found := _definition(value, name)):
            return self._by_statement(name, *found)
        try:
            return self._packer.pack(name, value)
        except Unshareable as reason:
            self._withheld[name] = str(reason)
            return None

    def _name_of(self, value: Any) -> str | None:
        defined = definition_behind(value)
        name = getattr(defined, "__qualname__", "")
        ours = getattr(defined, "__module__", None) == self._namespace.get("__name__", "__main__")
        return name if ours and self._namespace.get(name) is value and _definition(value, name) else None

    def _by_statement(self, name: str, text: str, index: int) -> Binding:
        file = next((file for file, known in self._texts.items() if known == text), f"<cell {len(self._texts) + 1}>")
        self._texts[file] = text
        return Binding(name, tuple(names.globals_read(ast.parse(text).body[index])), (file, index))

    def receive(self, source: str, returns: Returns, *, complete: bool) -> None:
        """Write back what the cell changed, and take in what it defined. If not `complete`, the cell failed midway."""
        for key, changed in returns.changed.items():
            if key in self._holdings:
                contents, target = self._holdings[key].contents, None
            else:
                target = self._packer.objects[key]
                contents = contents_of(target)
            for path, (values, mask) in changed.items():
                if contents[path].flags.writeable:
                    np.copyto(contents[path], values, where=mask)
                store(target, path, contents[path])
        self._rejoin(returns)
        if returns.last:
            self.last_value = returns.last if returns.last.formats else returns.last.value
        # What the cell wrapped around a notebook array goes on using that array.
        kept = {key for binding in returns.bindings for key in binding.holdings}
        self._holdings |= {key: self._packer.holdings[key] for key in kept & self._packer.holdings.keys()}
        self._holdings |= returns.holdings
        self._namespace.update(returns.scalars)
        self._namespace.update({name: self._holdings[key].as_numpy() for name, key in returns.direct.items()})
        bindings = list(returns.bindings)
        if complete and (tree := _parse(source)):
            values = {binding.name for binding in bindings} | returns.scalars.keys()
            for index, statement in enumerate(tree.body):
                defined = [name for name in names.defined_by(statement) if name not in values]
                bindings += [self._by_statement(name, source, index) for name in defined]
        for binding in bindings:
            self._remembered[binding.name] = _Remembered(binding, self._namespace.get(binding.name, _ABSENT))
        for name in returns.scalars:
            self._remembered.pop(name, None)
        reachable = {key for remembered in self._remembered.values() for key in remembered.binding.holdings}
        self._holdings = {key: holding for key, holding in self._holdings.items() if key in reachable}
        self._packer = Packer(self._name_of)

    def _rejoin(self, returns: Returns) -> None:
        """Make the cell's new arrays share memory here as they did there, with each other and with the notebook's."""
        known = placed(self._holdings | self._packer.holdings)
        given = {key: known[key]._replace(place=place) for key, place in returns.places.items()}
        arrays = given | placed(returns.holdings)
        for block in overlaps.blocks(arrays):
            new = [key for key in block.offsets if key in returns.holdings]
            if not new or arrays[new[0]].place.device != "cpu":
                continue
            owners = [key for key in block.offsets if key in given and overlaps.is_solid(given[key])]
            memory = None if owners else overlaps.fill(block, arrays)
            for key in new:
                if memory is not None:
                    returns.holdings[key].contents[""] = overlaps.view(memory, block.offsets[key], arrays[key])
                elif owner := next((given[each] for each in owners if overlaps.covers(given[each], arrays[key])), None):
                    offset = arrays[key].place.address - owner.place.address
                    returns.holdings[key].contents[""] = overlaps.view(owner.values.ravel("K"), offset, arrays[key])
        for holding in returns.holdings.values():
            if holding.place:  # its address ended with the worker
                holding.place = overlaps.place_of(holding.contents[""])._replace(device=holding.place.device)


def _parse(source: str) -> ast.Module | None:
    """None if it is not Python; the worker reports that."""
    try:
        compile(source, "<cell>", "exec", dont_inherit=True)
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _definition(value: Any, name: str) -> tuple[str, int] | None:
    """The plain cell, and the statement in it, that defined a function or class. IPython keeps cells in `linecache`."""
    members: list[Any] = list(vars(value).values()) if isinstance(value, type) else [definition_behind(value)]
    codes = [getattr(getattr(member, "fn", member), "__code__", None) for member in members]
    cells = [file for file, entry in linecache.cache.items() if len(entry) == 4 and entry[1] is None]
    own = [code.co_filename for code in codes if code and code.co_filename in cells]
    for file in [*own, *reversed(cells)]:
        text = "".join(linecache.getlines(file))
        tree = _parse(text) if name in text else None
        for index, statement in reversed(list(enumerate(tree.body if tree else []))):
            if isinstance(statement, ast.FunctionDef | ast.ClassDef) and statement.name == name:
                return text, index
        if file in own and not isinstance(value, type):
            break
    return None


def _defaults() -> dict[str, str]:
    implementation: Any = sys.modules.get("quadrants.lang.impl")
    if implementation is None:
        return {}
    runtime = implementation.get_runtime()
    return {"default_fp": runtime.default_fp.to_string(), "default_ip": runtime.default_ip.to_string()}
