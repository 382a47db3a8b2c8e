"""The pass `fold-globals`: give device code the values that host start-up code puts in globals.

Host code is never edited. A folded global gets a constant twin, which device code reads in its place.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Final

from qdlab.compilers.llvm import startup
from qdlab.languages.llvm import syntax
from qdlab.languages.llvm.module import Module
from qdlab.languages.llvm.pointers import Pointers

_REACH: Final = {"none": 0, "literals": startup.LITERAL, "casts": startup.CAST, "all": startup.COMPUTED}
_KIND: Final = re.compile(r'("[^"]*")|((?:addrspace\(\d+\) )?)(?:externally_initialized )?\b(global) ')


def shared_with_host(module: Module, pointers: Pointers) -> list[str]:
    """The variables that both sides have, and that some code may write."""
    both = module.device & module.host
    return [
        name
        for name, each in module.globals.items()
        if name in both and not (each.is_constant or each.is_shared) and each.initial is not None
        if pointers.writes[name] or name in pointers.escaped
    ]


def fold(module: Module, level: str, host_runs: Sequence[str]) -> tuple[str, list[str]]:
    """The new text, and the globals that are to be copied. `host_runs` are the functions that the host runs."""
    pointers = Pointers(module)
    candidates = shared_with_host(module, pointers)
    if not candidates or level == "none":
        return module.text, []
    reached = module.closure(host_runs)
    in_data = {
        name
        for each in module.globals.values()
        if each.name in module.device
        for name in syntax.symbols(each.initial or "")
    }
    wanted = [
        name
        for name in candidates
        if name not in in_data and all(each.function in reached - module.device for each in pointers.writes[name])
    ]
    constants = startup.Startup(module, pointers, wanted).constants(host_runs) if wanted else {}
    folded = {name: each.text for name, each in constants.items() if each.rank <= _REACH[level]}
    # A function that the host calls too is cloned. One that is called through a table cannot be.
    stuck = {name for each in in_data for name in module.closure([each])}
    folded = {name: text for name, text in folded.items() if name not in stuck}
    copied = [name for name in candidates if name not in folded and level == "all"]
    return _rewritten(module, folded, copied), copied


def _suffixed(module: Module, name: str, suffix: str) -> str:
    made = f'{name[:-1]}.{suffix}"' if name.endswith('"') else f"{name}.{suffix}"
    made = f'@"{made[1:]}"' if made[1].isdigit() else made
    return _suffixed(module, made, suffix) if made in module.globals or made in module.functions else made


def _rewritten(module: Module, folded: Mapping[str, str], copied: Sequence[str]) -> str:
    lines = list(module.lines)
    readers = [
        each
        for name, each in module.defined.items()
        if name in module.device and not module.closure([name]).isdisjoint(folded)
    ]
    names = {name: _suffixed(module, name, "folded") for name in folded}
    names |= {each.name: _suffixed(module, each.name, "device") for each in readers if each.name in module.host}

    def renamed(line: str) -> str:
        return syntax.SYMBOL.sub(lambda found: names.get(found[1], found[0]), line)

    for function in readers:
        body = [renamed(line) for line in lines[function.line : function.end + 1]]
        if function.name in names:  # debug information belongs to one function alone
            kept = [
                re.sub(r",? !(?:dbg|llvm\.loop) !\d+| comdat(?:\(.*?\))?", "", line)
                for line in body
                if "#dbg_" not in line
            ]
            lines[function.end] += "\n\n" + "\n".join(kept)
        else:
            lines[function.line : function.end + 1] = body
    for name, text in folded.items():
        each = module.globals[name]
        space = next(found[2] for found in _KIND.finditer(lines[each.line]) if found[3])
        alignment = "".join(re.findall(r", align \d+", lines[each.line])[-1:])
        lines[each.line] += f"\n{names[name]} = private unnamed_addr {space}constant {each.type} {text}{alignment}"
    for name in copied:
        at = module.globals[name].line
        lines[at] = _KIND.sub(lambda found: found[1] or f"{found[2]}externally_initialized global ", lines[at])
    return "\n".join(lines) + "\n"
