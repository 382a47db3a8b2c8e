"""What a driver says when `--skip` names no pass that it can leave out."""

import difflib
from collections.abc import Collection, Iterable

from qdlab.errors import QdlabError


def require_met(wanted: Iterable[str], skipped: Collection[str], others: Iterable[str]) -> None:
    """`others` are the passes that ran."""
    if missed := [name for name in wanted if name not in skipped]:
        ran = list(dict.fromkeys(others))
        if missed[0] in ran:
            raise QdlabError(f"--skip: `{missed[0]}` cannot be left out.")
        near = difflib.get_close_matches(missed[0], ran, n=1)
        advice = f"; the nearest is `{near[0]}`" if near else ""
        raise QdlabError(f"--skip: the pipeline has no pass `{missed[0]}`{advice}.")
