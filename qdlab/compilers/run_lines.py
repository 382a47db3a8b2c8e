"""The command that a test file gives for itself in its `RUN` line, and the flags that a reporter pastes from one."""

import re
import shlex
from typing import Final

from qdlab.errors import QdlabError

RUN: Final = "run"
"""As the value of `--passes`."""
_LINE: Final = re.compile(r"^[ \t]*(?://|;)+ *RUN: *(.*)", re.MULTILINE)
_REDIRECTION: Final = re.compile(r"(?<!\S)(?:\d?>&\d|\d?[<>]+ *\S+|-o[ =]\S+)")


def words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise QdlabError(f"--passes cannot be read: {str(error).lower()}.") from None


def flags(text: str, tool: str) -> list[str]:
    """Those of the first `RUN` line that calls a program whose name matches `tool`, through all its stages."""
    commands = "\n".join(_LINE.findall(text)) if "RUN:" in text else ""
    for command in re.sub(r"\\ *\n", " ", commands).splitlines():
        found: list[str] = []
        for stage in re.split(r"\|+|&&", command):
            program, _, rest = stage.strip().partition(" ")
            if not re.fullmatch(tool, program):
                break
            try:
                found += [word for word in words(_REDIRECTION.sub("", rest)) if word not in ("%s", "-")]
            except QdlabError:
                break
        if found:
            return found
    return []


def offer(passes: str) -> str:
    return f"The file's RUN line has its own passes, `{passes[:300]}`; --passes run takes them."


def missing(file: str) -> QdlabError:
    return QdlabError(f"--passes run needs a RUN line that gives passes, and {file} has none.")
