"""Parse PTX. What is malformed raises SourceError."""

import itertools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Final, TypeVar

from qdlab.errors import SourceError
from qdlab.languages.ptx.model import (
    SINK,
    TYPES,
    U64,
    Address,
    Function,
    Group,
    Immediate,
    Instruction,
    Module,
    Name,
    Negated,
    Operand,
    Register,
    Symbol,
    Type,
    Variable,
)
from qdlab.languages.ptx.tokens import Tokens, is_directive, is_name

T = TypeVar("T")
_SPACES: Final = (".reg", ".param", ".local", ".shared", ".global", ".const", ".tex")
_LINKAGES: Final = (".visible", ".extern", ".weak", ".common")
_OPAQUE: Final = (".texref", ".samplerref", ".surfref")
_NUMBERED: Final = re.compile(r"(.*?)(0|[1-9]\d{0,9})")
_COMPONENTS: Final = dict(zip("xyzwrgba", itertools.cycle(range(4))))
_MOST_AXES: Final = 16


@dataclass
class _Scope:
    number: int
    names: dict[str, Operand] = field(default_factory=dict[str, Operand])
    ranges: dict[str, tuple[int, Type]] = field(default_factory=dict[str, tuple[int, Type]])
    """By their prefix, the registers that are declared as `%r<9>`."""


def parse(text: str) -> Module:
    parser = _Parser(text)
    parser.guarded(parser.read_module)
    return parser.module


def parse_fragment(text: str, names: Mapping[str, Operand]) -> Function:
    """Statements with no function around them, as in inline assembly."""
    parser = _Parser(f"{{{text}\n}}")
    parser.scopes[0].names.update(names)
    parser.guarded(parser.read_block)
    return parser.function


class _Parser:
    def __init__(self, text: str) -> None:
        self.module = Module()
        self.function = Function("", 0, has_body=True)
        self.scopes = [_Scope(0)]
        self._t = Tokens(text)
        self._scope_numbers = itertools.count(1)
        self._files: dict[str, str] = {}
        self._location: tuple[str, int] | None = None

    def guarded(self, read: Callable[[], None]) -> None:
        try:
            read()
        except RecursionError:
            raise self._t.error("Brackets are nested too deeply") from None

    def _listed(self, read: Callable[[], T], end: str) -> list[T]:
        items: list[T] = []
        while not self._t.accept(end):
            if items and not self._t.accept(","):
                raise self._t.expected(f"`,` or `{end}`")
            items.append(read())
        return items

    # The module

    def read_module(self) -> None:
        t = self._t
        if t.next != ".version":
            raise t.expected("`.version`, which PTX starts with")
        while t.next:
            self._top_statement()
        origins = self.module.origins.items()
        self.module.origins = {row: (self._files[file], line) for row, (file, line) in origins if file in self._files}

    def _top_statement(self) -> None:
        t = self._t
        if self._annotation():
            return
        if t.accept(".version") or t.accept(".target"):
            t.take()
            while t.accept(","):
                t.name()
        elif t.accept(".address_size"):
            self.module.address_bits = t.count()
        elif t.accept(".section"):
            t.skip_past("}")
        elif t.accept(".alias"):
            alias, _, name = t.name(), t.require(","), t.name()
            if name not in self.module.functions:
                raise t.error(f"`{name}` is not declared")
            self.module.functions[alias] = self.module.functions[name]
            t.require(";")
        else:
            linkage = t.take() if t.next in _LINKAGES else ""
            if t.next in (".entry", ".func"):
                self._function()
            elif t.next in _SPACES[2:]:
                self._declarations(is_extern=linkage == ".extern")
            else:
                raise t.expected("a function or a variable")

    def _annotation(self) -> bool:
        t, row = self._t, self._t.row
        if t.accept(".pragma"):
            t.skip_past(";")
        elif t.accept(".file"):
            number, *rest = t.rest_of_line(row) or [""]
            if paths := [each.strip('"') for each in rest if each[0] == '"']:
                self._files[number] = re.split(r"[/\\]", paths[-1])[-1]
        elif t.accept(".loc"):
            file, line = str(t.count()), t.count()
            t.rest_of_line(row)
            self._location = (file, line) if line else None
        else:
            return False
        return True

    def _function(self) -> None:
        t = self._t
        function = self.function = Function("", t.row, is_entry=t.take() == ".entry")
        self.scopes.append(_Scope(next(self._scope_numbers)))
        if t.accept(".attribute"):
            t.skip_past(")")
        if not function.is_entry and t.accept("("):
            function.results = self._listed(self._parameter, ")")
        function.name, self._location = t.name(), None
        known = self.module.functions.get(function.name)
        if t.accept("("):
            function.parameters = self._listed(self._parameter, ")")
        while is_directive(t.next) and t.next not in (".entry", ".func", *_LINKAGES, *_SPACES):
            self._bound()
        function.has_body = t.next == "{"
        if known and known.has_body and function.has_body:
            raise SourceError(f"`{function.name}` is defined twice", function.row + 1)
        if not known or function.has_body:
            self.module.functions[function.name] = function
        self.scopes[0].names[function.name] = Symbol(function.name)
        if function.has_body:
            self.read_block()
        else:
            t.require(";")
        self.scopes.pop()

    def _bound(self) -> None:
        t = self._t
        if not self._annotation():
            name, sizes = t.take()[1:], list[int]()
            while t.next[:1].isdecimal():
                sizes.append(t.count())
                t.accept(",")
            self.function.bounds[name] = tuple(sizes)

    # Declarations

    def _parameter(self) -> Variable | Register:
        if self._t.next not in (".param", ".reg"):
            raise self._t.expected("`.param`")
        declared = self._declarator(*self._qualifiers())
        if isinstance(declared, Symbol) and isinstance(declared.of, Variable):
            return declared.of
        if not isinstance(declared, Register):
            raise self._t.error("A parameter cannot be a vector or a range of registers")
        return declared

    def _declarations(self, *, is_extern: bool = False) -> None:
        model, lanes = self._qualifiers()
        model.is_extern = is_extern
        if not self._listed(lambda: self._declarator(model, lanes), ";"):
            raise self._t.error("Expected a name")

    def _qualifiers(self) -> tuple[Variable, int]:
        """What all the names of a declaration share, and the length of its vectors."""
        t, kind, lanes = self._t, None, 1
        model = Variable("", t.take()[1:], U64, 0, 0, t.row)
        while is_directive(t.next):
            word = t.take()
            if word == ".align":
                alignment = t.count()
                if alignment.bit_count() != 1 or alignment > 1 << 16:
                    raise t.error("An alignment must be a power of two, up to 65536")
                model.alignment = model.alignment if model.is_pointer else alignment
            elif word == ".attribute":
                t.skip_past(")")
            elif word in (".v2", ".v4"):
                lanes = int(word[2])
            elif word == ".ptr":
                model.is_pointer = True
            elif kind is None and (word[1:] in TYPES or word in _OPAQUE):
                kind = TYPES.get(word[1:], U64)
            elif not (model.is_pointer and word in _SPACES):
                raise t.error(f"`{word}` has no place in a declaration")
        if kind is None:
            raise t.expected("a type")
        model.type = kind
        return model, lanes

    def _declarator(self, model: Variable, lanes: int) -> Operand:
        t, scope, name = self._t, self.scopes[-1], self._t.name()
        is_range = model.space == "reg" and t.next == "<"  # `a<2>` declares `a0` and `a1`, and not `a`
        if name in scope.names and scope.number and not is_range:
            raise t.error(f"`{name}` is declared twice")
        if model.space != "reg":
            return self._variable(name, model, lanes)
        if t.accept("<"):
            scope.ranges[name] = t.count(), model.type
            t.require(">")
            return SINK
        components = tuple(Register(f"{name}.{axis}", scope.number, model.type) for axis in "xyzw"[:lanes])
        scope.names[name] = Register(name, scope.number, model.type) if lanes == 1 else Group("{", components)
        return scope.names[name]

    def _variable(self, name: str, model: Variable, lanes: int) -> Symbol:
        t, extents = self._t, list[int]()
        while t.accept("["):
            extents.append(0 if t.next == "]" else t.integer())
            t.require("]")
            if extents[-1] < 0 or len(extents) > _MOST_AXES:
                raise t.error("An array cannot have this shape")
        extents += [lanes] * (lanes > 1)
        variable = replace(model, name=name, initial={}, is_array=bool(extents))
        variable.alignment = model.alignment or model.type.size * lanes
        known = self.scopes[-1].names.get(name)
        if isinstance(known, Symbol) and isinstance(known.of, Variable):  # what was declared before is defined now
            vars(known.of).update(vars(variable))
            variable = known.of
        self.scopes[-1].names[name] = Symbol(variable)
        if t.accept("="):
            count = self._initialiser(variable, extents, 0)
            extents[:1] = [extents[0] or count] if extents else []
        variable.size = math.prod(extents) * model.type.size
        return Symbol(variable)

    def _initialiser(self, variable: Variable, extents: list[int], first: int) -> int:
        """Gives how many items the outermost braces hold."""
        t = self._t
        if not extents:
            variable.initial[first] = self._initial_value()
            return 1
        t.require("{")
        places = itertools.count(first, math.prod(extents[1:]))
        count = len(self._listed(lambda: self._initialiser(variable, extents[1:], next(places)), "}"))
        if count > (extents[0] or count):
            raise t.error(f"`{variable.name}` is given more values than it holds")
        return count

    def _initial_value(self) -> Immediate | Symbol:
        t = self._t
        if t.after_next == "(" and (t.next == "generic" or t.next[:1].isdecimal()):
            mask = None if t.accept("generic") else t.count()
            t.require("(")
            inner = self._initial_value()
            t.require(")")
            byte = None if mask is None else max(mask.bit_length() - 1, 0) // 8 % 8
            if isinstance(inner, Immediate):
                if not isinstance(inner.value, int):
                    raise t.error("Expected an integer or an address")
                return Immediate(inner.value >> 8 * (byte or 0) & 0xFF)
            offset = t.integer() if t.next in ("+", "-") else 0
            return Symbol(inner.of, inner.offset + offset, inner.is_generic or mask is None, byte)
        value = self._simple_operand()
        if not isinstance(value, Immediate | Symbol):
            raise t.error("Expected a constant, or a name that has been declared")
        return value

    # Statements

    def read_block(self) -> None:
        t = self._t
        t.require("{")
        self.scopes.append(_Scope(next(self._scope_numbers)))
        while not t.accept("}"):
            if t.next == "{":
                self.read_block()
            elif t.next in _SPACES or t.next == ".extern":
                self._declarations(is_extern=t.accept(".extern"))
            elif t.after_next == ":":
                self._label()
            elif not (self._annotation() or t.accept(";")):
                self._instruction()
        self.scopes.pop()

    def _label(self) -> None:
        t, function = self._t, self.function
        key = self.scopes[-1].number, t.name()
        t.require(":")
        if key in function.labels:
            raise t.error(f"The label `{key[1]}` is defined twice")
        if t.accept(".branchtargets"):
            function.tables[key] = self._listed(lambda: self._name(t.name()), ";")
        elif t.accept(".callprototype") or t.accept(".calltargets"):
            t.skip_past(";")
        else:
            function.labels[key] = len(function.body)

    def _instruction(self) -> None:
        t, row = self._t, self._t.row
        guard = self._simple_operand() if t.accept("@") else None
        if not t.next[:1].isalpha():
            raise t.expected("an instruction")
        opcode, *modifiers = t.take().split(".")
        while is_directive(t.next):
            modifiers.append(t.take()[1:])
        operands = self._listed(lambda: self._operand(opcode), ";")
        self.function.body.append(Instruction(row, opcode, tuple(modifiers), tuple(operands), guard))
        if self._location:
            self.module.origins[row] = self._location

    def _operand(self, opcode: str) -> Operand:
        t = self._t
        if opcode == "call" and t.accept("("):
            return Group("(", tuple(self._listed(self._simple_operand, ")")))
        if t.accept("["):
            return self._address(opcode)
        first = Group("{", tuple(self._listed(self._simple_operand, "}"))) if t.accept("{") else self._simple_operand()
        if isinstance(first, Symbol) and isinstance(first.of, Variable) and t.accept("["):
            first = first._replace(offset=t.integer() * first.of.type.size)
            t.require("]")
            return Address(Symbol(first.of), first.offset) if opcode in ("ld", "st") else first
        return Group("|", (first, self._simple_operand())) if t.accept("|") else first

    def _address(self, opcode: str) -> Address:
        t, base = self._t, self._simple_operand()
        offset = t.integer() if t.next in ("+", "-") else 0
        while t.accept(","):  # coordinates in a texture
            self._operand(opcode)
        t.require("]")
        return Address(Symbol(base.of), base.offset + offset) if isinstance(base, Symbol) else Address(base, offset)

    def _simple_operand(self) -> Operand:
        t = self._t
        if t.next == "!" and is_name(t.after_next):
            t.take()
            return Negated(self._simple_operand())
        if not is_name(t.next) or t.next == "WARP_SZ":
            return t.constant()
        found = self._resolved(t.take())
        return found._replace(offset=t.integer()) if isinstance(found, Symbol) and t.next in ("+", "-") else found

    def _name(self, text: str) -> Name:
        return Name(text, tuple(scope.number for scope in reversed(self.scopes)))

    def _resolved(self, text: str) -> Operand:
        for scope in reversed(self.scopes):
            if text in scope.names:
                return scope.names[text]
            if scope.ranges and (found := _NUMBERED.fullmatch(text)) and found[1] in scope.ranges:
                count, kind = scope.ranges[found[1]]
                if int(found[2]) < count:
                    return scope.names.setdefault(text, Register(text, scope.number, kind))
        whole, _, axis = text.rpartition(".")
        vector = self._resolved(whole) if whole and axis in _COMPONENTS else None
        if isinstance(vector, Group) and _COMPONENTS[axis] < len(vector.items):
            return vector.items[_COMPONENTS[axis]]
        return SINK if text == "_" else self._name(text)
