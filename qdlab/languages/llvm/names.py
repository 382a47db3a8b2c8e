"""Functions by the names that their authors gave them, in C++, Rust and Numba."""

import functools
import re
from collections.abc import Iterable
from typing import Final

import pycxxfilt

from qdlab.languages.llvm import syntax

_NOISE: Final = re.compile(r"\[abi:[^\]]*\]|::h[0-9a-f]{16}$")
"""Numba's and libc++'s tags, and rustc's hash."""
_RUST_ESCAPES: Final = {"LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ",", "RF": "&", "BP": "*", "SP": "@"}
_NUMBA_WRAPPERS: Final = ("cpython::", "cfunc.")


@functools.lru_cache(maxsize=1 << 12)
def demangled(name: str) -> str:
    """Of a global's name, without its `@`. One that is not mangled stays as it is."""
    bare = syntax.bare(name)
    try:
        found = pycxxfilt.demangle(bare) if bare.startswith(("_Z", "_R", "?")) else None
    except ValueError:
        found = None
    if found is None:
        return bare
    if re.search(r"::h[0-9a-f]{16}$", found):  # rustc's older scheme spells its paths within C++'s
        found = re.sub(r"\$(u[0-9a-f]+|[A-Z]+)\$", _unescaped, re.sub(r"(^|::)_\$", r"\1$", found).replace("..", "::"))
    return _NOISE.sub("", found)


def _unescaped(found: re.Match[str]) -> str:
    return chr(int(found[1][1:], 16)) if found[1][0] == "u" else _RUST_ESCAPES.get(found[1], found[0])


def _without_brackets(text: str, opening: str, closing: str) -> str:
    while (shorter := re.sub(rf"\{opening}[^{opening}{closing}]*\{closing}", "", text)) != text:
        text = shorter
    return text


def readable(name: str) -> str:
    """Its path, without its parameters and its result."""
    whole = demangled(name).replace("(anonymous namespace)::", "").replace("operator()", "operator\0")
    if "(" not in whole or not whole.rstrip("const& ").endswith(")"):
        return whole
    depth, start, path = 0, 0, _without_brackets(whole, "(", ")").removesuffix(" const").replace("\0", "()")
    for at, character in enumerate(path.partition("operator")[0]):
        depth += (character == "<") - (character == ">")
        if character == " " and not depth:
            start = at + 1
    return path[start:].removeprefix("__main__::")


def _without_templates(name: str) -> str:
    return _without_brackets(readable(name), "<", ">")


def quoted(name: str) -> str:
    """For a message."""
    return f"`{name}`" if demangled(name) == syntax.bare(name) else f"`{readable(name)}`"


def is_wrapper(name: str) -> bool:
    """Numba gives each function one for Python, and one for C."""
    return demangled(name).startswith(_NUMBA_WRAPPERS)


def called(wanted: str, among: Iterable[str]) -> list[str]:
    """Those that best answer to a name: as it is in the IR, with parameters, as a path, or as the end of one."""
    among, squeezed = list(among), wanted.replace(" ", "")
    if exact := [name for name in among if syntax.bare(name) == wanted.removeprefix("@").strip('"')]:
        return exact
    for is_whole in (True, False):
        for spell in (demangled, readable, _without_templates):
            found = [name for name in among if _answers(spell(name), squeezed, is_whole=is_whole)]
            if found := [name for name in found if not is_wrapper(name)] or found:
                return found
    return []


def _answers(spelled: str, wanted: str, *, is_whole: bool) -> bool:
    start = "^" if is_whole else r"(?:::|\s)"
    return re.search(start + r"\s*".join(map(re.escape, wanted)) + "$", spelled) is not None
