"""Real programs with known answers, which are model-labelled.

They are read from `../shared/cases` where that is there. `cases/programs` has a copy of all but those that come from
other people's reports, whose tests are marked `reported`.
"""

import json
from pathlib import Path

_SHARED = Path(__file__).parents[2] / "shared" / "cases"
CASES = _SHARED if _SHARED.is_dir() else Path(__file__).parent / "cases" / "programs"


def listed(folder):
    index = CASES / folder / "cases.jsonl"
    return [json.loads(line) for line in index.read_text().splitlines()] if index.exists() else []
