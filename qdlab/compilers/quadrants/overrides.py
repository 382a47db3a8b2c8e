"""`--init`: `qd.init` options given from outside the program. They are read, and never evaluated."""

import ast
import re
from typing import NamedTuple

from qdlab.errors import QdlabError


class Member(NamedTuple):
    """A name in the `quadrants` module, such as `qd.f64` or `qd.CPUWorkScheduling.FIXED_SIZE`."""

    name: str


def keywords(text: str) -> list[ast.keyword]:
    try:
        call = ast.parse(f"init({text})", mode="eval").body
    except (SyntaxError, ValueError):
        call = None
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
        raise QdlabError(f"--init takes keyword arguments, such as 'fast_math=False, default_fp=qd.f64', not {text!r}.")
    return call.keywords


def parse(text: str) -> dict[str, object]:
    options: dict[str, object] = {}
    for keyword in keywords(text):
        value = keyword.value
        member = re.fullmatch(r"\w+\.([\w.]+)", ast.unparse(value)) if isinstance(value, ast.Attribute) else None
        try:
            options[keyword.arg or ""] = Member(member[1]) if member else ast.literal_eval(value)
        except ValueError:
            raise QdlabError(
                f"--init takes plain values and names such as qd.f64, not {ast.unparse(value)!r}."
            ) from None
    return options
