"""What a PTX module says about itself: its target, and the parameters of its kernels."""

import math
import re
from typing import Final, NamedTuple

_COMMENT: Final = re.compile(r'("[^"\n]*")|//.*|/\*[\s\S]*?\*/')
_ENTRY: Final = re.compile(r"\.entry\s+([\w$%]+)\s*(?:\(([^()]*)\))?([^{;]*)\{")
_PARAMETER: Final = re.compile(r"\.[bsuf](\d+)\b[^\[]*(?:\[(\d+)\])?")
_THREADS: Final = re.compile(r"\.(?:max|req)ntid\s+(\d+(?:\s*,\s*\d+)*)")


class Entry(NamedTuple):
    sizes: tuple[int, ...]
    """The bytes of each `.param`."""
    threads: int | None
    """The block size that it was compiled for."""


def entries(ptx: str) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for name, parameters, directives in _ENTRY.findall(_COMMENT.sub(lambda each: each[1] or "", ptx)):
        kinds = filter(None, map(_PARAMETER.search, parameters.split(",")))
        bound = _THREADS.search(directives)
        sizes = tuple(int(kind[1]) // 8 * int(kind[2] or 1) for kind in kinds)
        found[name] = Entry(sizes, math.prod(map(int, bound[1].split(","))) if bound else None)
    return found


def without_folders(ptx: str) -> str:
    """Of the files that its debug information names."""
    return re.sub(r'(\.file\s+\d+\s+")/[^"\n]*/', r"\1", ptx)


def target(ptx: str) -> str | None:
    """As in `sm_90a`."""
    found = re.search(r"^\s*\.target\s+(sm_\d{2,3}[af]?)\b", ptx, re.MULTILINE)
    return found[1] if found else None


def capability(target: str) -> int:
    return int(target[3:].rstrip("af"))


def version(ptx: str) -> tuple[int, int]:
    found = re.search(r"^\s*\.version\s+(\d+)\.(\d+)", ptx, re.MULTILINE)
    return (int(found[1]), int(found[2])) if found else (0, 0)
