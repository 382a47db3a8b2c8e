"""The variables of a process that has the hooks."""

import os
from collections.abc import Mapping

from qdlab.compilers.quadrants.messages import ELSEWHERE

Variables = Mapping[str, str | None]
"""None is for one that is not set."""


def put(variables: Variables) -> Variables:
    """Gives the values that they had."""
    before = {name: os.environ.pop(name, None) for name in variables}
    os.environ.update({name: value for name, value in variables.items() if value is not None})
    return before


def prepare(folder: str) -> Variables:
    """Any Python that this process starts then notes the kernels that it launches."""
    site = os.path.join(os.path.dirname(__file__), "site")
    return put(
        {
            "QD_DUMP_CFG": None,  # it changes which optimisations run
            "QDLAB_ELSEWHERE": os.path.join(folder, ELSEWHERE),
            "PYTHONPATH": os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")])),
        }
    )
