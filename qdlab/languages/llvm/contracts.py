"""Hold values to their attributes and metadata. A broken promise is poison, or undefined at once."""

from collections.abc import Iterable, Sequence
from typing import Final

from qdlab.languages.llvm import attributes, poison
from qdlab.languages.llvm.layout import bits, is_float, lanes
from qdlab.languages.llvm.syntax import Operand
from qdlab.languages.llvm.writer import Writer, like, splat
from qdlab.run.cpu import shadows

_ORDER: Final = ("snan", "qnan", "ninf", "nnorm", "nsub", "nzero", "pzero", "psub", "pnorm", "pinf")
_CLASSES: Final = {
    **{name: 1 << at for at, name in enumerate(_ORDER)},
    "nan": 3,
    "inf": 516,
    "norm": 264,
    "sub": 144,
    "zero": 96,
    "all": 1023,
}
"""The bits of `llvm.is.fpclass`."""
_CHECKED: Final = ("noundef", "nonnull", "align(", "range(", "nofpclass(", "dereferenceable")


def checked(words: Iterable[str]) -> list[str]:
    return [word for word in dict.fromkeys(words) if word.startswith(_CHECKED)]


def _outside_range(w: Writer, given: Operand, within: str) -> str:
    span, outside = 1 << bits(lanes(given.type)[1]), ""
    for low, high in attributes.bounds(within):
        distance = w.emit(f"sub {given}, {splat(given.type, low % span)}")
        beyond = w.emit(f"icmp uge {given.type} {distance}, {splat(given.type, (high - low) % span)}")
        outside = w.emit(f"and {like(given.type, 'i1')} {outside}, {beyond}") if outside else beyond
    return outside


def _of_class(w: Writer, given: Operand, classes: str) -> str:
    mask = sum(_CLASSES.get(each) or int(each) for each in classes.split())
    return w.emit(f"call {like(given.type, 'i1')} @llvm.is.fpclass({given}, i32 {mask})")


def hold(w: Writer, line: int, given: Operand, words: Sequence[str]) -> Operand:
    """Gives the shadow that the value has under those promises. `words` are `checked` ones."""
    shadow = poison.of(w, given)
    for word in words:
        name, _, within = word.removesuffix(")").partition("(")
        if name == "range":
            holds = _outside_range(w, given, within)
        elif name == "nofpclass" and is_float(given.type):
            holds = _of_class(w, given, within)
        else:
            continue
        action = f"breaks the promise `{word}`{{at}}"
        broken = poison.arising(w, line, Operand(shadow.type, holds), action, "precondition")
        shadow = poison.either(w, shadow, broken)
    if given.type == "ptr":
        shadow = poison.either(w, shadow, _hold_pointer(w, line, given, words))
    if any(word.startswith(("noundef", "dereferenceable")) for word in words):
        poison.forbid(w, line, shadow, "has poison{at}, where it promises `noundef`")
        return Operand(shadow.type, poison.CLEAN)
    return shadow


def _hold_pointer(w: Writer, line: int, given: Operand, words: Sequence[str]) -> Operand:
    for name in ("dereferenceable", "dereferenceable_or_null"):
        if size := attributes.argument(words, name):
            site = w.site(line, "memory", f"promises `{name}({{0}})`{{at}} of a pointer to {{1}} bytes")
            w.call(shadows.require_room, site, given, size, int(name != "dereferenceable"))
    alignment, is_never_null = attributes.argument(words, "align") or "1", "nonnull" in words
    if alignment == "1" and not is_never_null:
        return Operand("i1", poison.CLEAN)
    site = w.site(line, "precondition", "has a pointer{at} that breaks its `nonnull` or `align`")
    is_followed = w.call(shadows.is_misplaced, site, given, int(is_never_null), alignment)
    return Operand("i1", is_followed if w.tracks else poison.CLEAN)


def bind(w: Writer, line: int, given: Operand, words: Iterable[str]) -> None:
    """For a value that has just been defined."""
    if w.is_exact and (words := checked(words)):
        w.shadows.setdefault(given.value, poison.CLEAN)
        w.shadows[given.value] = hold(w, line, given, words).value


def passed(w: Writer, line: int, given: Operand, words: Iterable[str]) -> Operand:
    """For one use of a value. Gives what to use in its place."""
    if not (w.is_exact and (words := checked(words))):
        return given
    shadow = hold(w, line, given, words)
    if shadow == poison.of(w, given):
        return given
    copy = Operand(given.type, w.emit(f"freeze {given}"))
    poison.add(w, copy.value, shadow)
    return copy
