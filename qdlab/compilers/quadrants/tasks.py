"""Which task each line of a whole kernel's LLVM IR, PTX or assembly belongs to.

A task's function has the task's number in its name. A loop's body is another function, which only that one names.
"""

import re
from typing import Final

from qdlab.ir.identity import Draft
from qdlab.ir.model import NOWHERE

_TASK: Final = re.compile(r"_kernel_(\d+)_[a-z_]+\b")
_BODY: Final = re.compile(r"function_body[\w.$]*")


def of_lines(draft: Draft) -> list[int | None]:
    functions: list[int] = []
    for at, parent in enumerate(draft.parents):
        functions.append(at if parent == NOWHERE else functions[parent])
    heads = {at: draft.forms[at].text for at in {functions[parent] for parent in draft.parents if parent != NOWHERE}}
    tasks = {at: int(found[-1]) for at, head in heads.items() if (found := _TASK.findall(head))}
    bodies = {found[0]: at for at, head in heads.items() if (found := _BODY.search(head))}
    named: dict[int, int] = {}
    for function, form in zip(functions, draft.forms, strict=True):
        for name in _BODY.findall(form.text) if function in tasks else ():
            if name in bodies:
                named[bodies[name]] = tasks[function]
    tasks = named | tasks
    return [tasks.get(function) for function in functions]
