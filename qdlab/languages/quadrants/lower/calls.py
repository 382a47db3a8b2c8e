"""What a call of a `qd.real_func` means, and the statements that pass its arguments and results.

The compiler has optimised such a function before the kernel's first typed IR, so all steps call the same body.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Final, NamedTuple

from qdlab.errors import CannotRun
from qdlab.ir.model import NOWHERE, Form, Op, Role
from qdlab.languages.quadrants import frontend
from qdlab.languages.quadrants.lower import control, datatypes, pointers, storage
from qdlab.languages.quadrants.lower.datatypes import Type
from qdlab.languages.quadrants.lower.function import Function, Loop, Meaning, Number, Tensor, Threads
from qdlab.languages.quadrants.lower.pointers import Pointer
from qdlab.languages.quadrants.reader import Reader, one_line_assertions, parts_of

_FIRST_ID: Final = 1 << 30
"""A body's operations are numbered from here, past any of a kernel's."""


class _Array(NamedTuple):
    """A pointer to the data of one of the kernel's arguments."""

    argument: int


class _Struct(NamedTuple):
    """Its scalars, pointers and arrays, by their paths."""

    leaves: Mapping[tuple[int, ...], object]


def _leaves(text: str) -> list[tuple[tuple[int, ...], str]]:
    """The path and type of each scalar in a printed type."""
    found: list[tuple[tuple[int, ...], str]] = []
    path: list[int] = []
    for token in re.finditer(r"struct\[.*?\]\{|\}|(\d+)\(.*?, at \d+B\): |(\[Tensor .*?\]|\w+)", text):
        if token[1]:
            path[-1] = int(token[1])
        elif token[2]:
            kind = datatypes.parse(token[2])
            lanes = [(*path, lane) for lane in range(kind.lanes)] if kind.shape else [tuple(path)]
            found += [(each, kind.scalar.name) for each in lanes]
        else:
            path = path[:-1] if token[0] == "}" else [*path, 0]
    return found


@lru_cache(maxsize=64)
def _body(text: str) -> list[Op]:
    """Under a root of its own, since a loop at the top of a function is not parallel."""
    draft = Reader().read(frontend.without_positions(one_line_assertions(text)).split("\n")[:-1])
    first = _FIRST_ID + 1
    return [
        Op(_FIRST_ID, Form("", "function", Role.DECOR), (), NOWHERE, 0, None),
        *(
            Op(
                first + at,
                form,
                tuple(first + use for use in uses),
                _FIRST_ID if up == NOWHERE else first + up,
                0,
                None,
            )
            for at, (form, uses, up) in enumerate(zip(draft.forms, draft.operands, draft.parents, strict=True))
        ),
    ]


def _passed(value: object, name: str) -> tuple[list[str], list[str], object]:
    """The LLVM arguments that carry a value, the parameters that take them, and the value inside the function."""
    if isinstance(value, Tensor) and not value.shape:
        number = value.lanes[0]
        inner = Number(number.scalar, name)
        return [str(number)], [str(inner)], Tensor((inner,))
    if isinstance(value, Pointer):
        kind = "ptr" if value.space == "private" else "i64"
        inner = replace(value, address=name, inside=f"{name}.inside", indices=())
        return [f"{kind} {value.address}", f"i1 {value.inside}"], [f"{kind} {name}", f"i1 {inner.inside}"], inner
    if isinstance(value, _Array):
        return [], [], value
    raise CannotRun("it passes a value of a kind that qdlab does not know")


def _define(f: Function, name: str, values: list[object], parameters: list[str]) -> str:
    """One LLVM function for each call in the kernel and each choice of arrays, so that a fault names that call."""
    key = f.op, name, tuple(values)
    if key in f.callees:
        return f.callees[key]
    if (callee := f.setting.compiling.callees.get(name)) is None:
        raise CannotRun("the function was compiled for a kernel that was not captured")
    paths = [
        (index, *path)
        for index, (kind, count) in enumerate(callee.parameters)
        for path in ([(at,) for at in range(count)] if count else [path for path, _ in _leaves(kind)])
    ]
    ops, arguments = _body(callee.text), _Struct(dict(zip(paths, values, strict=True)))
    overrides = {kind: partial(meaning, arguments) for kind, meaning in _INSIDE.items()}
    inner = Function(f.setting, f.mode._replace(observes=False, watched=None), ops, {**f.meanings, **overrides})
    inner.callees, inner.site = f.callees, f.op
    inner.threads = f.threads and Threads({}, "false", f.threads.knows_its_block)
    f.callees[key] = symbol = f"callee{next(f.setting.symbols)}"
    end = inner.fresh()
    control.tick(inner, Loop(f.op, end, end))
    try:
        control.block(inner, ops[0])
    except control.Unsupported as error:
        raise CannotRun(f"its `{error.op.form.kind}` cannot: {error}") from None
    inner.start(end)
    f.appendices.append(inner.text(symbol, ["ptr %results", *parameters]))
    return symbol


def _call(f: Function, op: Op, text: str) -> _Struct:
    if f.mode.dual:
        raise CannotRun("Quadrants does not differentiate it")
    passed = [_passed(f.operand(op, at, object), f"%given{at}") for at in range(len(op.operands))]
    symbol = _define(f, text.split('"')[1], [each[2] for each in passed], [p for each in passed for p in each[1]])
    printed = parts_of(op.form)[0] or ""
    leaves = _leaves(printed) if "struct" in printed else []
    results = f.variable(f"[{len(leaves)} x i64]")
    pointers.clear(f, results, 8 * len(leaves))
    f.do(
        f"call void @{symbol}({', '.join(['ptr %arena', f'ptr {results}', *(a for each in passed for a in each[0])])})"
    )
    return _Struct(
        {
            path: pointers.load(f, _result(f, results, at, datatypes.parse(kind)))
            for at, (path, kind) in enumerate(leaves)
        }
    )


def _result(f: Function, results: str, at: int, kind: Type) -> Pointer:
    return Pointer(kind, "private", f.let(f"getelementptr i64, ptr {results}, i64 {at}"))


def _part(whole: _Struct, path: tuple[int, ...]) -> object:
    if path in whole.leaves:
        return whole.leaves[path]
    leaves = {key[len(path) :]: value for key, value in whole.leaves.items() if key[: len(path)] == path}
    array = next((value for value in leaves.values() if isinstance(value, _Array)), None)
    return storage.Argument((array.argument,)) if array else _Struct(leaves)


def _get_element(meaning: Meaning, f: Function, op: Op, text: str) -> object:
    whole = f.values.get(op.operands[0])
    return _part(whole, storage.numbers_in(text)) if isinstance(whole, _Struct) else meaning(f, op, text)


def _reference(f: Function, op: Op, _: str) -> Pointer:
    return storage.pointer_of(f, op, writes=True)


# ---- Inside a function


def _argument(arguments: _Struct, f: Function, op: Op, text: str) -> object:
    return _part(arguments, storage.numbers_in(text))


def _extent(arguments: _Struct, f: Function, op: Op, text: str) -> object:
    axis, index = storage.numbers_in(text)
    return arguments.leaves[index, axis]


def _data(arguments: _Struct, f: Function, op: Op, text: str) -> _Array:
    index = storage.numbers_in(text)[0]
    return next(value for path, value in arguments.leaves.items() if path[0] == index and isinstance(value, _Array))


def _return(_: _Struct, f: Function, op: Op, text: str) -> None:
    for at, lane in enumerate(storage.operand_lanes(f, op)):
        pointers.store(f, _result(f, "%results", at, Type(lane.scalar)), Tensor((lane,)))
    f.end()


_INSIDE: Final = {
    "argload": _argument,
    "argaddr": _argument,
    "external_tensor_shape_along_axis": _extent,
    "external_tensor_base_ptr": _data,
    "return": _return,
}


def extended(meanings: Mapping[str, Meaning]) -> dict[str, Meaning]:
    return {
        **meanings,
        "call": _call,
        "ref": _reference,
        "get_element": partial(_get_element, meanings["get_element"]),
        "external_tensor_base_ptr": lambda f, op, text: _Array(storage.numbers_in(text)[0]),
    }
