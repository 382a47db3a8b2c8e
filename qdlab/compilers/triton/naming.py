"""Have Triton read a text of the user's, with that text's lines as its locations and with its values' names.

MLIR forgets a name as it parses. Triton prints one where the location has it, so each is put there.
"""

import re
from itertools import count
from typing import Final

from qdlab.compilers.triton.messages import FILE
from qdlab.compilers.triton.process import Server
from qdlab.compilers.triton.server import Refused
from qdlab.languages.mlir import source

_RESULT: Final = re.compile(r"\s*%([A-Za-z_]\w*?)(?:_\d+)?(?::\d+)? = (?!.*//).*[\w>})\]]\s*")
_FUNCTION: Final = re.compile(r"\s*(?:tt|llvm)\.func [^(]*\(")
_PARAMETER: Final = re.compile(r"%([A-Za-z_]\w*): [^%]*?(?=, %|\)(?: ->| attributes| \{$))")


def _named(line: str, number: int) -> str:
    def location(name: str) -> str:
        return f' loc("{name}"("{FILE}":{number}:0))'

    if _FUNCTION.match(line):
        return _PARAMETER.sub(lambda found: found[0] + location(found[1]), line.rstrip())
    found = _RESULT.fullmatch(line)
    return line + location(found[1]) if found else line


def relocated(server: Server, text: str) -> str:
    """As Triton prints it. Raises Refused, Died or TimeoutError."""
    plain = source.without_locations(text)
    try:
        return server.call("reprint", "\n".join(_named(*pair) for pair in zip(plain.split("\n"), count(1))))
    except Refused:  # an operation may be spread over lines, and an error is best told on the text as it is
        return server.call("reprint", plain)
