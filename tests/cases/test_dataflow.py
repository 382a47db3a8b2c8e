"""The program that a real one-shot check rejects, and the three edits of it that that check accepts."""

import re
from pathlib import Path

import pytest

import qdlab

FILE = Path(__file__).parents[3] / "shared" / "cases" / "mlir" / "shared_predicate.mlir"
if not FILE.is_file():
    pytest.skip("needs ../shared/cases", allow_module_level=True)
TEXT = FILE.read_text()
FIRST, LOOP, SECOND = re.findall(r" *scf\.\w+ [^}]*\}\n", TEXT)
OWN_TEST = "%q = arith.cmpi ne, %payload, %one : i32\n" + SECOND.replace("%p {", "%q {")
VARIANTS = {
    "as reported": TEXT,
    "a second predicate": TEXT.replace(SECOND, OWN_TEST),
    "the loop first": TEXT.replace(FIRST + LOOP, LOOP + FIRST),
    "no loop": TEXT.replace(LOOP, ""),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_it_is_published_and_agrees(name):
    assert len(set(VARIANTS.values())) == 4
    trace = qdlab.explore(VARIANTS[name])
    assert (trace.verdict, trace.kernel().findings) == ("agrees", [])
    assert "published" in trace.message
    assert "both ways" not in trace.message
    assert "scf." not in trace.kernel().steps[-1].text
