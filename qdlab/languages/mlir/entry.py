"""Choose the function to run."""

import difflib
import re
from typing import Final

from qdlab.errors import QdlabError
from qdlab.ir.model import Role
from qdlab.languages.mlir import source
from qdlab.trace import Step

_DEFINITION: Final = re.compile(r'(?:func|llvm)\.func ((?:\w+ )*)@(?:"([^"]*)"|([\w$.-]+))')
_GENERIC: Final = re.compile(r'"(?:func|llvm)\.func"\(\) <\{.*\bsym_name = "([^"]*)"')


def functions(step: Step) -> dict[str, bool]:
    """The host functions that have a body, and whether each is public."""
    found: dict[str, bool] = {}
    devices = {op.id for op in step.ops if op.form.kind == "gpu.module"}
    filled = {op.parent for op in step.ops if not op.form.role & Role.DECOR}
    for op in (op for op in step.ops if op.form.kind.endswith(".func") and op.parent not in devices):
        if op.form.text.endswith("{") and (head := _DEFINITION.match(op.form.text)):
            found[head[2] or head[3]] = not {"private", "nested", "internal"} & set(head[1].split())
        elif op.id in filled and (head := _GENERIC.match(op.form.text)):
            found[head[1]] = not re.search(r'sym_visibility = "(?!public)|<internal>', op.form.text)
    return found


def choose(step: Step, text: str, wanted: str | None) -> str | None:
    """`--entry`, else `main`, else the only public function; failing those, what a RUN line or the calls suggest."""
    defined = functions(step)
    if wanted is not None:
        return wanted.removeprefix("@") if wanted.removeprefix("@") in defined else None
    public = [name for name, is_public in defined.items() if is_public]
    for candidates in (["main"], public, [source.entry_of_run_line(text)], uncalled(step)):
        if len(candidates) == 1 and candidates[0] in defined:
            return candidates[0]
    return None


def uncalled(step: Step) -> list[str]:
    defined = functions(step)
    public = [name for name, is_public in defined.items() if is_public]
    called = set(re.findall(r"(?:call|constant|callee =) @([\w$.-]+)", step.text))
    return [name for name in public or defined if name not in called]


def why_none(step: Step) -> str:
    if names := list(functions(step)):
        return f"it is not clear which function to run; choose one of {', '.join(names[:8])} with --entry"
    return "the module has no `func.func` with a body to run"


def unknown(option: str, wanted: str, names: list[str]) -> QdlabError:
    near = difflib.get_close_matches(wanted, names, n=8, cutoff=0)
    return QdlabError(
        f"{option}: there is no function called {wanted}" + (f"; there is {', '.join(near)}." if near else ".")
    )
