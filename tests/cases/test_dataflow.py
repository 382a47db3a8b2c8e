"""The program that a real one-shot check rejects, and the three edits of it that that check accepts."""

import re

import pytest
from known import CASES

import qdlab

pytestmark = pytest.mark.reported


def variants():
    text = (CASES / "mlir" / "shared_predicate.mlir").read_text()
    first, loop, second = re.findall(r" *scf\.\w+ [^}]*\}\n", text)
    own_test = "%q = arith.cmpi ne, %payload, %one : i32\n" + second.replace("%p {", "%q {")
    return {
        "as reported": text,
        "a second predicate": text.replace(second, own_test),
        "the loop first": text.replace(first + loop, loop + first),
        "no loop": text.replace(loop, ""),
    }


@pytest.mark.parametrize("name", ["as reported", "a second predicate", "the loop first", "no loop"])
def test_it_is_published_and_agrees(name):
    assert len(set(variants().values())) == 4
    trace = qdlab.explore(variants()[name])
    assert (trace.verdict, trace.kernel().findings) == ("agrees", [])
    assert "published" in trace.message
    assert "both ways" not in trace.message
    assert "scf." not in trace.kernel().steps[-1].text
