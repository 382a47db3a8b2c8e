"""Read types and attributes out of the bindings."""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any, Final

import ml_dtypes
import numpy as np

from qdlab.languages.mlir.bindings import Operation, Value, ir, llvm
from qdlab.languages.mlir.types import BYTE_FLOATS, Extent, Type, Unsupported
from qdlab.run.cpu.builder import FLOAT_BITS, bytes_of, power_of_two
from qdlab.run.values import float_bits

DYNAMIC: Final = -(1 << 63)
_MOST_LANES: Final = 1 << 13
_SCALARS: Final = {"index": "i64", "f16": "f16", "bf16": "bf16", "f32": "float", "f64": "double"}
_SCALARS.update(dict.fromkeys(BYTE_FLOATS, "i8"))
_PROMISES: Final = ("isExact", "nonNeg", "isDisjoint", "is_int_min_poison", "is_zero_poison")
_TRITON_LAYOUT: Final = re.compile(r"#(ttg|ttng|gluon)\b")
_TRITON_VIEW: Final = re.compile(r"!(ttg\.memdesc|tt\.tensordesc|tt\.ptr)<(?:tensor<)?((?:\d+x)+)(!tt\.ptr<\w+>|\w+)")
_LITERAL: Final = re.compile(r"true|false|0x[0-9A-Fa-f]+|-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?")


def type_of(value: Value) -> Type:
    return read_type(value.type)


@functools.lru_cache(maxsize=1 << 12)
def read_type(given: Any) -> Type:
    text = str(given)
    integer = re.fullmatch(r"[su]?(i[1-9]\d*)", text)
    if lane := integer[1] if integer else "i64" if text.startswith(("!llvm.ptr", "(")) else _SCALARS.get(text):
        if bytes_of(lane) <= 16:
            return Type(text, "scalar", (lane,), (0,), bytes_of(lane), bytes_of(lane))
    elif isinstance(given, ir.VectorType):
        if not given.scalable and math.prod(given.shape) <= _MOST_LANES:
            return _vector(text, tuple(given.shape), read_type(given.element_type))
    elif isinstance(given, ir.ShapedType):
        if not getattr(given, "encoding", None):
            return _buffer(text, given)
        if _TRITON_LAYOUT.match(str(given.encoding)):
            lanes = ("i64",) * (1 + given.rank)
            return Type(text, "tile", lanes, shape=tuple(given.shape), members=(read_type(given.element_type),))
    elif text.startswith(("!tt.", "!ttg.")):
        return _of_triton(text)
    elif isinstance(given, ir.ComplexType):
        return _aggregate(text, [read_type(given.element_type)] * 2)
    elif text.startswith("!llvm.struct") and "packed" not in text and "opaque" not in text:
        return _aggregate(text, [read_type(member) for member in llvm.StructType(given).body])
    elif text.startswith("!llvm.array"):
        array = llvm.ArrayType(given)
        if array.num_elements <= 1 << 22:
            return _aggregate(text, [read_type(array.element_type)] * array.num_elements)
    elif text.startswith("!async.value<") and "tensor" not in text:
        return _aggregate(text, [read_type(ir.Type.parse(text.removeprefix("!async.value<")[:-1]))])
    elif text in ("!gpu.async.token", "!async.token", "!async.group", "none", "!llvm.void"):
        return _aggregate(text, [])
    raise Unsupported(f"the type `{text}`")


def _of_triton(text: str) -> Type:
    """The bindings do not know its dialects, so their types are text."""
    if view := _TRITON_VIEW.match(text):
        shape = tuple(map(int, view[2].split("x")[:-1]))
        lanes = {
            "ttg.memdesc": ("i64",) * (1 + len(shape)),  # the address and the strides
            "tt.ptr": ("i64",) * (1 + 3 * len(shape)),  # the base, sizes, strides and offsets
            "tt.tensordesc": (*("i64",) * (1 + 2 * len(shape)), "i1", "i1"),  # last, if it pads with NaN, and rounds
        }
        return Type(text, "aggregate", lanes[view[1]], shape=shape, members=(read_type(ir.Type.parse(view[3])),))
    if pointer := re.fullmatch(r'!tt\.ptr<(.*?)(?:, [\w"]+)?>', text):
        return Type(text, "scalar", ("i64",), (0,), 8, 8, members=(read_type(ir.Type.parse(pointer[1])),))
    if text == "!ttg.async.token":
        return _aggregate(text, [])
    raise Unsupported(f"the type `{text}`")


def _vector(text: str, shape: tuple[int, ...], element: Type) -> Type:
    """Laid out as LLVM's array of rows, each padded to a power of two."""
    width, count = shape[-1] if shape else 1, math.prod(shape)
    row = power_of_two(width * element.size)
    places = tuple(at // width * row + at % width * element.size for at in range(count))
    return Type(text, "vector", element.lanes * count, places, count // width * row, row, shape, members=(element,))


def _aggregate(text: str, members: list[Type]) -> Type:
    lanes: list[str] = []
    places: list[int] = []
    end, alignment = 0, max((member.alignment for member in members), default=1)
    for member in members:
        end += -end % member.alignment
        lanes += member.lanes
        places += [end + place for place in member.places]
        end += member.size
    return Type(
        text, "aggregate", tuple(lanes), tuple(places), end + -end % alignment, alignment, members=tuple(members)
    )


def _buffer(text: str, given: Any) -> Type:
    """Tensors too are held as memref descriptors, so an entry's lanes are the same before and after bufferization."""
    family = "tensor" if text.startswith("tensor") else "memref"
    members = (read_type(given.element_type),)
    if not given.has_rank:
        return Type(text, family, ("i64", "i64"), (0, 8), 16, 8, ranked=False, members=members)
    shape = _extents(given.shape)
    strides, offset = (None,) * len(shape), None
    if family == "memref":
        try:
            numbers, start = given.get_strides_and_offset()
            strides, (offset,) = _extents(numbers), _extents([start])
        except (RuntimeError, ValueError, ir.MLIRError):
            pass  # any other layout map only permutes the storage, which no program can see
    count = 3 + 2 * len(shape)
    places = tuple(range(0, 8 * count, 8))
    return Type(text, family, ("i64",) * count, places, 8 * count, 8, shape, True, members, strides, offset)


def _extents(numbers: Sequence[int]) -> tuple[Extent, ...]:
    return tuple(None if number == DYNAMIC else number for number in numbers)


def attribute(op: Operation, *names: str) -> Any:
    """The first of these that the operation has, or None. Names change between releases."""
    attributes = op.attributes
    try:
        return next((attributes[name] for name in names if name in attributes), None)
    except TypeError:  # the bindings cannot wrap a dense constant of complex numbers, so its text stands in
        return re.findall(r"dense<[^>]*>", op.get_asm(print_generic_op_form=True, use_local_scope=True))[0]


def flags_of(op: Operation) -> frozenset[str]:
    found: set[str] = set()
    for name in op.attributes:
        if name in ("overflowFlags", "fastmath", "fastmathFlags"):
            found.update(re.findall(r"\w+", str(op.attributes[name]).partition("<")[2]))
        elif name in _PROMISES and str(op.attributes[name]) != "false":
            found.add(name)
    return frozenset(found)


def integers(given: Any) -> list[int]:
    """The numbers in any kind of integer or array attribute."""
    if given is None:
        return []
    if isinstance(given, ir.DenseElementsAttr):
        shaped = read_type(given.type)
        patterns = bit_patterns(given, shaped)
        return patterns * math.prod(shaped.dims) if len(patterns) == 1 else patterns
    text = re.sub(r"\b[su]?i\d+\b", "", str(given))
    return [int(word == "true") if word.isalpha() else int(word) for word in re.findall(r"-?\d+|true|false", text)]


def number_of(op: Operation, name: str) -> int:
    return attribute(op, name).value


def keyword(given: Any) -> str:
    """The case of an enumeration, as in `#vector.kind<add>` or `#gpu<dim x>`."""
    return re.findall(r"\w+", str(given))[-1]


def symbol(given: Any) -> tuple[str, ...]:
    return (given.value,) if isinstance(given.value, str) else tuple(given.value)


def bit_patterns(given: Any, shaped: Type) -> list[int]:
    """The lanes of a scalar or dense constant, a splat buffer's only once. Every type has a form in text."""
    if isinstance(given, ir.StringAttr):
        return list(given.value_bytes)
    element = shaped.element
    is_in_memory = shaped.is_buffer or shaped.family == "tile"
    count = math.prod(shaped.dims) * len(element.lanes) if is_in_memory else len(shaped.lanes)
    if not count:
        return []
    lane, text = element.lanes[0], str(given)
    if not text.startswith(("dense<", "[", "true", "false", "-")) and not text[0].isdigit():
        raise Unsupported(f"a constant of the form `{text.partition('<')[0]}`")
    if text.startswith('dense<"0x'):
        data, size = bytes.fromhex(text[9 : text.index('"', 9)]), bytes_of(lane)
        if lane == "i1" and len(data) < count:
            return np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")[:count].tolist()
        size = size if len(data) == count * size else max(len(data) // count, 1)
        patterns = [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)]
    else:
        body = re.sub(r" : \w+", "", text) if text[0] == "[" else text.partition(" : ")[0]
        patterns = [_pattern(word, lane, BYTE_FLOATS.get(element.text)) for word in _LITERAL.findall(body)]
    is_splat = is_in_memory and len(patterns) <= len(element.lanes)
    return patterns * ((len(element.lanes) if is_splat else count) // len(patterns))


def _pattern(word: str, lane: str, byte_float: str | None) -> int:
    if word.isalpha():
        return int(word == "true")
    if byte_float and not word.startswith("0x"):
        return np.array(float(word), getattr(ml_dtypes, byte_float)).tobytes()[0]
    if word.startswith("0x") or lane not in FLOAT_BITS:
        return int(word, 0)
    return float_bits(float(word), lane)
