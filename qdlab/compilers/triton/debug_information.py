"""Take the debug information out of Triton's LLVM IR, and keep from it the user's line of each instruction.

It is most of the text, and has the absolute path of every source file.
"""

import os
import re
from collections.abc import Callable
from typing import Final

from qdlab.compilers.triton.aliases import Place, unescaped

Lines = list[tuple[str, Place | None]]
_NODE: Final = re.compile(r"(![\w.]+) = (.*)")
_ATTACHMENT: Final = re.compile(r",? !dbg (!\d+)")
_REFERENCE: Final = re.compile(r"!\d+")
_FIELD: Final = re.compile(r'(\w+): (?:"([^"]*)"|([!\w]+))')


def of_llvm(text: str, is_users: Callable[[str], bool]) -> Lines:
    every = text.rstrip("\n").split("\n")
    nodes = {found[1]: found[2] for found in map(_NODE.match, every) if found}

    def fields(node: str) -> dict[str, str]:
        return {name: string or word for name, string, word in _FIELD.findall(nodes.get(node, ""))}

    def place(node: str) -> Place | None:
        location = fields(node)
        file = fields(location.get("file") or fields(location.get("scope", "")).get("file", ""))
        path = unescaped(os.path.join(file.get("directory", ""), file.get("filename", "")))
        if path and is_users(path) and int(location.get("line", 0)):
            return path, int(location["line"])
        return place(location["inlinedAt"]) if "inlinedAt" in location else None

    lines: Lines = []
    places: dict[str, Place | None] = {"": None}
    for line in every:
        if not _NODE.match(line) and "#dbg_" not in line:
            node = found[1] if (found := _ATTACHMENT.search(line)) else ""
            if node not in places:
                places[node] = place(node)
            lines.append((_ATTACHMENT.sub("", line), places[node]))
    kept = _reached(nodes, "\n".join(line for line, _ in lines))
    return [*lines, *((f"{name} = {kept[name]}", None) for name in nodes if name in kept)]


def _reached(nodes: dict[str, str], code: str) -> dict[str, str]:
    """The metadata that means something, without its references to the rest."""

    def without_debug(reference: re.Match[str]) -> str:
        return "" if "!DI" in nodes.get(reference[1], "") else reference[0]

    named = [name for name in nodes if not name[1].isdecimal() and name != "!llvm.dbg.cu"]
    pending, kept = [*named, *_REFERENCE.findall(code)], dict[str, str]()
    for name in pending:
        if name in nodes and name not in kept:
            kept[name] = re.sub(r", (!\d+)", without_debug, nodes[name])
            pending += _REFERENCE.findall(kept[name])
    return kept
