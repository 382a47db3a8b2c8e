from qdlab.ir.identity import Identities
from qdlab.ir.model import Role
from qdlab.languages.mlir.reader import Reader
from qdlab.languages.mlir.steps import Steps

TEXT = """module {
  func.func @f(%arg0: i1, %arg1: memref<4xi32>) -> i32 {
    %c1 = arith.constant 1 : i32
    %0:2 = scf.if %arg0 -> (i32, i32) {
      %1 = arith.addi %c1, %c1 : i32
      scf.yield %1, %1 : i32, i32
    } else {
      %1 = toy.say "%c1 { loc(\\"" %c1 : i32
      scf.yield %1, %c1 : i32, i32
    }
    affine.for %arg2 = 0 to 4 {
      affine.store %0#1, %arg1[%arg2] : memref<4xi32>
    } {unroll}
    cf.br ^bb1
  ^bb1:  // pred: ^bb0
    return %0#0 : i32
  }
}
"""


def test_the_text_survives_and_uses_find_their_definitions():
    draft, _ = Reader().read(TEXT)
    assert Identities().first(draft, [None] * len(draft.forms)).lines() == TEXT.splitlines()
    assert [draft.operands[line] for line in (5, 7, 8, 11, 13)] == [(4, 4), (2,), (7, 2), (3, 10), (14,)]
    assert [draft.parents[line] for line in (4, 6, 7, 11)] == [3, 3, 6, 10]
    assert (draft.forms[11].role, draft.forms[11].memory) == (Role.WRITES, ("f/1",))


def test_an_operation_with_a_region_has_its_location_at_the_end():
    draft, lines = Reader().read('a.b(%x: i1 loc("-":1:2)) {\n  a.c loc(fused["-":7:1, "-":9:1])\n} loc("-":5:3)\n')
    assert lines == [5, 7, 5]
    assert [form.text for form in draft.forms] == ["a.b(%x: i1) {", "a.c", "}"]


def test_renumbering_is_no_change_but_an_attribute_is():
    steps = Steps("t.mlir")
    for text in (TEXT, TEXT.replace("%1", "%7"), TEXT.replace("{unroll}", "{jam}")):
        steps.add(text, "simplify", "simplify", "pass")
    assert [bool(step.changes) for step in steps.steps] == [True, False, True]
