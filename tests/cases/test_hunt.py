"""`bisect` and `reduce` on shared programs. `tests/benchmarks/reduction.py` buries and reduces them all."""

import json

import pytest
from known import CASES
from programs import need_release

import qdlab
from qdlab import cli
from qdlab.hunt.reduction import count_lines


@pytest.mark.reported
def test_the_stale_loop_bound_is_mended_in_1_3_1(capfd):
    need_release("1.3.0")
    assert cli.main(["bisect", str(CASES / "quadrants" / "stale_loop_bound.py"), "--json"]) == 0
    found = json.loads(capfd.readouterr().out)
    assert (found["first_good"], found["newest_bad"], found["flaky"]) == ("1.3.1", "1.3.0", False)
    assert found["tried"][found["first_bad"]].startswith("miscompiled")


def test_an_mlir_module_and_its_pipeline_shrink(capfd):
    path = CASES / "mlir" / "pivot_row_update.mlir"
    unrelated = "  %k = arith.constant 2 : i32\n  %sq = arith.muli %k, %k : i32\n  vector.print %sq : i32\n"
    source = path.read_text().replace("  %last =", unrelated + "  %last =")
    found = qdlab.reduce(source, passes="canonicalize,cse,func.func(affine-loop-fusion),lower-affine")
    assert found.passes == "builtin.module(func.func(affine-loop-fusion))"
    assert "muli" not in found.source
    assert count_lines(found.source) <= count_lines(path.read_text()) + 1
    assert qdlab.explore(found.source, passes=found.passes).guilty.name == "affine-loop-fusion"
