"""Which buffer each load and store touches, through views and into outlined kernels, and the user's name for it."""

import re
from collections.abc import Sequence
from typing import Final

from qdlab.languages.mlir import source
from qdlab.trace import Step

_VIEW: Final = re.compile(
    r"memref\.(subview|view|(reinterpret_)?cast|(expand|collapse)_shape|transpose)|ttg\.convert_layout"
    r"|tt\.(addptr|splat|broadcast|expand_dims|bitcast|reshape|trans|advance|make_tensor_(ptr|descriptor))"
)
_SYMBOL: Final = re.compile(r'@"?((?<=")[^"]*|[\w$.-]+)')


class Storage:
    """Follows one listing, a line at a time. A buffer's key stays the same from step to step."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}
        self._module = ""
        self._launched: dict[tuple[str, ...], list[str | None]] = {}

    def key(self, name: str) -> str | None:
        return self._keys.get(name)

    def note(self, kind: str, text: str, names: Sequence[str], line: int | None) -> None:
        symbols = _SYMBOL.findall(text)
        if kind in ("func.func", "tt.func"):
            self._keys = {name: f"{''.join(symbols[:1])}/{at}" for at, name in enumerate(names)}
        elif kind == "gpu.module":
            self._module = "".join(symbols[:1])
        elif kind == "gpu.launch_func":
            self._launched[tuple(symbols)] = [
                self.key(name) for name in re.findall(r"%[\w$.-]+", text.partition(" args(")[2])
            ]
        elif kind == "gpu.func":
            passed = self._launched.get((self._module, *symbols[:1]), ())
            self._keys = {name: key for name, key in zip(names, passed, strict=False) if key}
        elif kind == "memref.get_global":
            self._keys[names[0]] = f"@{''.join(symbols[:1])}"
        elif kind in ("memref.alloc", "memref.alloca", "gpu.alloc") and line:
            self._keys[names[0]] = f"the buffer of line {line}"
        elif _VIEW.fullmatch(kind) and len(names) > 1 and (key := self.key(names[1])):
            self._keys[names[0]] = key
        elif kind == "scf.for":
            carried = re.findall(r"(%[\w$.-]+) = (%[\w$.-]+)", text.partition(" iter_args(")[2])
            self._keys |= {name: key for name, first in carried if (key := self.key(first))}


def aliases(steps: Sequence[Step], text: str) -> dict[str, str]:
    lines, found = text.split("\n"), dict[str, str]()
    for key in {key for part in {step.parts[0] for step in steps} for op in part.ops for key in op.form.memory}:
        function, is_parameter, number = key.rpartition("/")
        if is_parameter and number.isdecimal():
            found[key] = source.parameter_names(text, function, int(number) + 1)[-1]
        elif key.startswith("@"):
            found[key] = key[1:]
        elif named := re.match(r"\s*%([\w$.-]+) = \w+\.alloca?\b", "".join(lines[int(key.split()[-1]) - 1 :][:1])):
            found[key] = named[1]
    return found
