"""Quadrants' types, as its printer spells them."""

import math
import re
from functools import cache
from typing import Final, NamedTuple

from qdlab.errors import CannotRun


class Scalar(NamedTuple):
    name: str
    llvm: str
    bits: int
    dtype: str
    """NumPy's name for it."""

    @property
    def is_float(self) -> bool:
        return self.name[0] == "f"

    @property
    def is_signed(self) -> bool:
        return self.name[0] != "u"

    @property
    def size(self) -> int:
        return (self.bits + 7) // 8

    @property
    def stored(self) -> str:
        """Its LLVM type in memory."""
        return "i8" if self.bits == 1 else self.llvm


SCALARS: Final = {
    scalar.name: scalar
    for scalar in (
        Scalar("u1", "i1", 1, "bool"),
        *(Scalar(f"i{bits}", f"i{bits}", bits, f"int{bits}") for bits in (8, 16, 32, 64)),
        *(Scalar(f"u{bits}", f"i{bits}", bits, f"uint{bits}") for bits in (8, 16, 32, 64)),
        Scalar("f16", "half", 16, "float16"),
        Scalar("f32", "float", 32, "float32"),
        Scalar("f64", "double", 64, "float64"),
    )
}
NUMBERED: Final = tuple(SCALARS.values())
"""A run says which type a printed or returned value has by its place here."""
U1, I32, I64, U32, U64 = (SCALARS[name] for name in ("u1", "i32", "i64", "u32", "u64"))
F16, F32, F64 = (SCALARS[name] for name in ("f16", "f32", "f64"))


class Type(NamedTuple):
    scalar: Scalar
    shape: tuple[int, ...] = ()
    inner: tuple[int, ...] = ()
    """For a shared array of tensors, the last axes of `shape`, which are an element's."""

    @property
    def lanes(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.lanes * self.scalar.size


@cache
def parse(text: str | None) -> Type:
    """A scalar or tensor type; of a pointer, what it points to."""
    if nested := re.fullmatch(r"(\**\[Tensor \([\d, ]*\) )(\[.*\])\]", text or ""):
        element = parse(nested[2])
        return Type(element.scalar, parse(f"{nested[1]}i32]").shape + element.shape, element.shape)
    found = re.fullmatch(r"\**(?:\[Tensor \(([\d, ]*)\) )?(\w+)\]?", text or "")
    if not found or found[2] not in SCALARS:
        raise CannotRun(f"it has the type `{text}`" if text else "it has no type")
    return Type(SCALARS[found[2]], tuple(map(int, re.findall(r"\d+", found[1] or ""))))


def promoted(a: Scalar, b: Scalar) -> Scalar:
    """The type in which `type_check` would have two operands meet."""
    return max(a, b, key=lambda scalar: (scalar.is_float, scalar.bits, not scalar.is_signed))
