"""Hold the options that a user gives to those that there are, and to the compiler that they are for."""

import difflib
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Final

from qdlab.compilers import BY_SUFFIX, COMPILERS, LOG, Compiler
from qdlab.errors import QdlabError
from qdlab.options import COMMON, Flag, Options

FLAGS: Final = {flag.name: flag for compiler in COMPILERS for flag in compiler.flags}
NAMES: Final = tuple(dict.fromkeys([*FLAGS, *COMMON]))


def owners(flag: Flag) -> list[str]:
    return list(dict.fromkeys(compiler.name for compiler in COMPILERS if flag in compiler.flags))


def unknown(name: str, known: Iterable[str]) -> QdlabError:
    known = list(known)
    near = difflib.get_close_matches(name, known, n=1)
    advice = f"did you mean {near[0]}?" if near else f"the options are {', '.join(known)}."
    return QdlabError(f"There is no option {name}; {advice}")


def _checked(flag: Flag, value: Any) -> Any:
    if value is None:
        return None
    if flag.choices and value not in flag.choices:
        *most, last = flag.choices
        raise QdlabError(f"{flag.spelled} must be {', '.join(most)} or {last}, not {value!r}.")
    if flag.kind == "path" and isinstance(value, os.PathLike):
        value = str(value)  # pyright: ignore[reportUnknownArgumentType]
    if flag.kind != "any" and not isinstance(value, str):
        raise QdlabError(f"{flag.spelled} must be a string, not {value!r}.")
    return os.path.expanduser(value) if flag.kind == "path" else value  # no shell does that for a magic


def changed(options: Options, given: Mapping[str, Any]) -> Options:
    own, common = dict(options.own), dict[str, Any]()
    for name, value in given.items():
        if name not in NAMES:
            raise unknown(name, NAMES)
        holder = common if name in COMMON else own
        holder[name] = _checked(FLAGS[name], value) if name in FLAGS else value
    return replace(options, own=own, **common)


def require_fit(options: Options, compiler: Compiler) -> None:
    """An option for another compiler is refused, since ignoring it would answer another question."""
    for flag in FLAGS.values():
        if flag not in compiler.flags and options.get(flag.name) is not None:
            owner = " and ".join(name for name in owners(flag) if name != BY_SUFFIX[LOG].name)
            kind = "a log" if compiler is BY_SUFFIX[LOG] else compiler.name
            raise QdlabError(f"{flag.spelled} is for {owner} programs, and this is {kind}.")
