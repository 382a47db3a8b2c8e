"""`mlir-opt`'s pipeline syntax, taken apart into single passes."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Final

from qdlab.errors import QdlabError
from qdlab.trace import Stage

_TOKEN: Final = re.compile(r""""[^"]*"|'[^']*'|[\w.-]+|\s+|.""", re.DOTALL)
_OFFLOADING: Final = re.compile(r"gpu-(map|kernel|launch)-.*|convert-(parallel-loops|affine-for)-to-gpu")
_LOWERING: Final = re.compile(r".*-to-(llvm|nvvm|rocdl|spirv|emitc|cf|libm|binary)\b.*|lower-affine|reconcile-.*")


@dataclass(frozen=True)
class Pass:
    name: str
    options: str = ""
    """With its braces."""
    nest: tuple[str, ...] = ()
    """The operations that it is anchored on, inside the module."""
    stage: Stage = "simplify"
    phase: str = "simplify"


def text_of(passes: Iterable[Pass]) -> str:
    texts = [
        "".join(f"{op}(" for op in nest) + ",".join(each.name + each.options for each in group) + ")" * len(nest)
        for nest, group in groupby(passes, lambda each: each.nest)
    ]
    return f"builtin.module({','.join(texts)})"


def stage_after(stage: Stage, name: str) -> Stage:
    """A user's pipeline names no stages, so they are told from the passes. Only offloading can follow lowering."""
    return "offload" if _OFFLOADING.fullmatch(name) else "lowering" if _LOWERING.fullmatch(name) else stage


def parse(text: str) -> list[Pass]:
    if text.lstrip(" \n'\"").startswith("-"):
        text = _from_flags(text)
    tokens, passes, nest, outermost = _TOKEN.findall(text)[::-1], list[Pass](), list[str](), 0

    def refuse(what: str) -> QdlabError:
        return QdlabError(f"--passes cannot be read: {what}, in {' '.join(text.split())!r}.")

    def upcoming() -> str:
        while tokens and tokens[-1].isspace():
            tokens.pop()
        return tokens[-1] if tokens else ""

    while upcoming():
        token = tokens.pop()
        if token == ")" and nest:
            nest.pop()
        elif re.fullmatch(r"[\w.-]+", token):
            outermost += not nest
            if upcoming() == "(":
                nest.append(token)
                tokens.pop()
                continue
            options = tokens.pop() if upcoming() == "{" else ""
            depth = len(options)
            while depth:
                if not tokens:
                    raise refuse(f"the options of `{token}` are not closed with `}}`")
                options += tokens[-1]
                depth += {"{": 1, "}": -1}.get(tokens.pop(), 0)
            passes.append(Pass(token, " ".join(options.split()), tuple(nest)))
        elif token != ",":
            raise refuse(f"`{token}` is out of place")
    if nest:
        raise refuse(f"`{nest[-1]}(` is not closed")
    rooted = outermost == 1 and text.lstrip().startswith(("builtin.module", "any("))
    return [Pass(each.name, each.options, each.nest[rooted:]) for each in passes]


def _from_flags(text: str) -> str:
    """The other way to give `mlir-opt` passes: `--cse --affine-loop-tile=tile-size=4`."""
    try:
        flags = [word.lstrip("-").partition("=") for word in shlex.split(text)]
    except ValueError as error:
        raise QdlabError(f"--passes cannot be read: {str(error).lower()}.") from None
    return ",".join(
        value if name == "pass-pipeline" else f"{name}{{{value}}}" if value else name for name, _, value in flags
    )
