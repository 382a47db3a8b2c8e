"""`mlir-opt`'s pipeline syntax, taken apart into single passes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Final

from qdlab.compilers import run_lines
from qdlab.errors import QdlabError
from qdlab.text import unescaped
from qdlab.trace import Stage

_TOKEN: Final = re.compile(r""""[^"]*"|'[^']*'|[\w.-]+|\s+|.""", re.DOTALL)
_NO_PASS: Final = re.compile(
    r"(?:no-)?split-input-file|output-split-marker|verify-(?:each|diagnostics|roundtrip)|allow-unregistered-dialect|o"
    r"|mlir-.*|debug.*|emit-bytecode.*|elide-resource-data-from-bytecode|no-implicit-module|dump-pass-pipeline"
    r"|run-reproducer|stats|log-actions-to|color"
)
"""The flags of `mlir-opt` itself."""
_REPRODUCER: Final = re.compile(
    r"""mlir_reproducer: *\{[^"]*?\bpipeline: *"((?:[^"\\]|\\.)*)"|^// configuration: *(-.*)""", re.MULTILINE
)
_REACHES_FILES: Final = re.compile(r"/|file|path|\bdir|librar|toolkit|\bopts=|dump")


@dataclass(frozen=True)
class Pass:
    name: str
    options: str = ""
    """With its braces."""
    nest: tuple[str, ...] = ()
    """The operations that it is anchored on, inside the module."""
    stage: Stage = "simplify"
    phase: str = "simplify"


def text_of(passes: Iterable[Pass], *, rooted: bool = True) -> str:
    texts = [
        "".join(f"{op}(" for op in nest) + ",".join(each.name + each.options for each in group) + ")" * len(nest)
        for nest, group in groupby(passes, lambda each: each.nest)
    ]
    return f"builtin.module({','.join(texts)})" if rooted else ",".join(texts)


def parse(text: str) -> list[Pass]:
    if re.match(r"""[\s'"]*(?:\S*opt\S* +(?:\S+ +)?)?-""", text):
        text = _from_flags(run_lines.words(text))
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


def _from_flags(words: Sequence[str]) -> str:
    """The other way to give `mlir-opt` passes: `--cse --affine-loop-tile=tile-size=4`."""
    passes: list[str] = []
    for word, following in pairwise([*words, ""]):
        name, _, value = word.lstrip("-").partition("=")
        if name in ("pass-pipeline", "p"):
            passes.append(text_of(parse(value or following), rooted=False))
        elif word.startswith("-") and name and not _NO_PASS.fullmatch(name):
            passes.append(f"{name}{{{value}}}" if value else name)
    return ",".join(filter(None, passes))


def require_harmless(passes: Iterable[Pass], owner: str) -> None:
    """A file from a stranger must not make a pass read, write or run anything."""
    for each in passes:
        if _REACHES_FILES.search(each.options):
            said = f"`{each.name}{each.options}`, which may use other files"
            raise QdlabError(f"The pipeline of {owner} has {said}; to run it, give it with --passes.")


def of_run_line(text: str) -> str | None:
    try:
        return _from_flags(run_lines.flags(text, r"\S*opt(?:-\d+)?")) or None
    except QdlabError:
        return None


def of_reproducer(text: str) -> str | None:
    """That which MLIR writes into the file when a pass crashes or fails."""
    found = _REPRODUCER.search(text) if "mlir_reproducer" in text or "// configuration:" in text else None
    if found is None:
        return None
    return found[2] or unescaped(found[1])
