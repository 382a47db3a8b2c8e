"""Triton's code generator, with Python's own meaning for each branch, loop, comprehension and call."""

import ast
import dataclasses
import functools
import importlib
import itertools
import types
from collections.abc import Iterator
from typing import Any, Final

import numpy as np

from qdlab.compilers.python.whereabouts import is_library
from qdlab.compilers.triton.library import FOLDER, compiler, language, native, position_of
from qdlab.compilers.triton.worker.python import tensors
from qdlab.compilers.triton.worker.python.tensors import LeftOut, Memory
from qdlab.run.recorded import Recorded

_front_end: Final[Any] = importlib.import_module("triton.compiler.code_generator")
_MOST_NODES: Final = 30_000
_CONTROL: Final = (ast.If, ast.IfExp, ast.For, ast.While, ast.ListComp, ast.Return)
"""With none of these in the user's code, only the interpreter could be at fault."""


class _Return(BaseException):
    """The argument is the value."""


class _Ended(BaseException):
    """The last program has returned."""


def run(kernel: Any, record: Recorded, memory: Memory) -> None:
    """Raises LeftOut, or whatever the kernel does."""
    backend, context = compiler.make_backend(kernel.metadata.target), native.ir.context()
    options = backend.parse_options(kernel.metadata._asdict())
    native.ir.load_dialects(context)
    _front_end.CodeGenerator = functools.partial(_Generator, record, memory)
    tensors.hold_to_their_types()
    try:
        with np.errstate(all="ignore"):
            functions = backend.get_codegen_implementation(options)
            kernel.src.make_ir(kernel.metadata.target, options, functions, {}, context)
    except _Ended:
        return
    raise LeftOut


def _plain(value: Any) -> Any:
    """The Python value of a scalar."""
    if isinstance(value, language.tensor):
        return value.handle.data.item()
    return _plain(value.value) if isinstance(value, language.constexpr) else value


def _has_number(value: Any) -> bool:
    if isinstance(value, language.tuple):
        return any(map(_has_number, value))
    return not isinstance(value, language.tensor) and isinstance(_plain(value), int | float)


class _Generator(_front_end.CodeGenerator):
    lscope: dict[str, Any]
    gscope: dict[str, Any]
    jit_fn: Any
    prototype: Any
    assignTarget: Any

    def __init__(self, record: Recorded, memory: Memory, *given: Any, **named: Any) -> None:
        super().__init__(*given, **named)  # pyright: ignore[reportUnknownMemberType]
        if named["is_gluon"]:
            raise LeftOut
        self.builder: Any = tensors.Builder(memory)
        self.builder.options = dataclasses.replace(named["options"], sanitize_overflow=False)
        self.builder.codegen_fns, self.builder.module_map = named["codegen_fns"], {}
        self.semantic: Any = tensors.Semantic(self.builder, functools.partial(self.call_JitFunction, kwargs={}))
        self._record, self._memory = record, memory
        self._nodes, self._has_control = 0, False

    def visit(self, node: ast.AST | None) -> Any:
        if node is None:
            return None
        self._nodes += 1
        if self._nodes > _MOST_NODES:
            raise LeftOut
        if isinstance(node, (ast.stmt, *_CONTROL)) and not is_library(self.jit_fn.fn.__code__.co_filename, FOLDER):
            self._memory.place = position_of(self.jit_fn, node.lineno)
            self._has_control |= isinstance(node, _CONTROL)
        return getattr(self, f"visit_{type(node).__name__}", tensors.leave_out)(node)

    def _maybe_set_loc_to_name(self, *_: object) -> None:
        pass

    visit_Subscript_Store = tensors.leave_out  # a tuple is a value in Triton

    def visit_Module(self, node: ast.Module) -> None:
        """The kernel, once for each program."""
        handles = list(map(self._memory.handle, self._record.arguments))
        function = types.SimpleNamespace(
            args=handles.__getitem__, get_num_args=handles.__len__, set_arg_attr=self._maybe_set_loc_to_name
        )
        self.builder.set_grid_dim(*self._record.grid)
        for z, y, x in itertools.product(*map(range, reversed(self._record.grid))):
            self.builder.set_grid_idx(x, y, z)
            self.call_JitFunction(self.jit_fn, list(self.prototype.deserialize(function)), {})
        raise _Ended if self._has_control else LeftOut

    def call_JitFunction(self, fn: Any, args: list[Any], kwargs: dict[str, Any], **_: object) -> Any:
        given = fn.signature.bind(*args, **kwargs)
        given.apply_defaults()
        caller = self.jit_fn, self.gscope, self.lscope, self._memory.place
        self.jit_fn, self.gscope = fn, fn.get_capture_scope()
        self.lscope = {
            name: value if isinstance(value, language.core.base_value) else language.constexpr(value)
            for name, value in given.arguments.items()
        }
        try:
            return self._block(_body(fn))
        except _Return as returned:
            return returned.args[0]
        finally:
            self.jit_fn, self.gscope, self.lscope, self._memory.place = caller

    def _block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.visit(statement)

    def visit_Return(self, node: ast.Return) -> None:
        value = self.visit(node.value)
        if _has_number(value):  # whether it stays a `constexpr` depends on the release, and on the other returns
            raise LeftOut
        raise _Return(value)

    def visit_If(self, node: ast.If) -> None:
        self._block(node.body if _plain(self.visit(node.test)) else node.orelse)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        condition = self.visit(node.test)
        value = self.visit(node.body if _plain(condition) else node.orelse)
        return self.semantic.to_tensor(value) if isinstance(condition, language.tensor) else value

    def visit_While(self, node: ast.While) -> None:
        while _plain(getattr(condition := self.visit(node.test), "condition", condition)):
            self._block(node.body)

    def visit_For(self, node: ast.For) -> None:
        assert isinstance(node.iter, ast.Call) and isinstance(node.target, ast.Name)
        for index in self._indices(node.iter):
            self.lscope[node.target.id] = index
            self._block(node.body)
        self._block(node.orelse)

    def _indices(self, call: ast.Call) -> Iterator[Any]:
        kind = self.visit(call.func)
        span = language.range(*map(self.visit, call.args), **dict(map(self.visit, call.keywords)))
        bounds = span.start, span.end, span.step
        numbers = range(*map(_plain, bounds))
        if kind is language.static_range:
            return map(language.constexpr, numbers)
        types = [self.semantic.to_tensor(each).dtype for each in bounds]
        widest = functools.reduce(self.semantic.integer_promote_impl, types)
        if widest.is_int_unsigned() and min(numbers.start, numbers.stop, numbers.step) < 0:  # they wrap, as in C
            raise LeftOut
        return (self.semantic.scalar_constant(number, widest) for number in numbers)

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        (loop,), outer, results = node.generators, self.lscope, list[Any]()
        items, self.lscope = self.visit(loop.iter), dict(outer)
        for item in items:
            self.assignTarget(loop.target, item)
            if all(_plain(self.visit(condition)) for condition in loop.ifs):
                results.append(self.visit(node.elt))
        self.lscope = outer
        return language.tuple(results)


@functools.cache
def _body(function: Any) -> list[ast.stmt]:
    return function.parse().body[0].body
