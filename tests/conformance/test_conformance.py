"""One kernel, in every language that can say it, gets one verdict.

Each folder of `kernels/` has the programs and `expected.toml`: the `verdict`, and optionally a pattern that the message
`says`, what the program `prints`, and how `out` begins. A kernel with a `grid` and a `block` takes `out`, which is 64
zeros, and `data`, which counts from 0 to 63. Any other takes `args`.
"""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

import qdlab

PROGRAMS = sorted(Path(__file__).parent.glob("kernels/*/kernel.*"))


def options_for(program, expected):
    if program.suffix == ".py":
        return {}
    if "args" in expected:
        return {"args": expected["args"]}
    options = {"args": [np.zeros(64, np.int32), np.arange(64, dtype=np.int32)]}
    if program.suffix == ".ll":
        options |= {"grid": expected["grid"], "block": expected["block"]}
    return options


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.parent.name + path.suffix)
def test_the_verdict(program):
    expected = tomllib.loads(program.with_name("expected.toml").read_text())
    trace = qdlab.explore(program, **options_for(program, expected))
    assert trace.verdict in expected["verdict"].split("|"), trace.message
    assert re.search(expected.get("says", ""), trace.message)
    if "prints" in expected:
        assert trace.stdout.splitlines()[-1] == expected["prints"]
    if "out" in expected:
        assert qdlab.results(trace)["out"][: len(expected["out"])].tolist() == expected["out"]
