"""A diff is empty exactly when two snapshots differ only in names and in the places of constants."""

from hypothesis import assume, given
from hypothesis import strategies as st

from qdlab.ir import diff
from qdlab.ir.identity import Identities
from qdlab.languages.quadrants.reader import Reader


@st.composite
def kernels(draw):
    """Statements as (key, text, operand keys, whether it is in the loop). The constants come first."""
    statements = [(key, f"const {key}", (), False) for key in range(draw(st.integers(2, 4)))]
    count = draw(st.integers(3, 12))
    loop_start = draw(st.integers(1, count - 1))
    for at in range(count):
        earlier = st.sampled_from([statement[0] for statement in statements])
        text = draw(st.sampled_from(["add {} {}", "sub {} {}", "mul {} {}", "neg {}", "frobnicate<7> {}"]))
        statements.append(
            (len(statements), text, tuple(draw(earlier) for _ in range(text.count("{}"))), at >= loop_start)
        )
    return statements


def printed(statements, first_name=0):
    names = {statement[0]: f"${first_name + at}" for at, statement in enumerate(statements)}

    def lines(inside):
        return [
            f"{'  ' * (1 + inside)}<i32> {names[key]} = {text.format(*map(names.get, operands))}"
            for key, text, operands, in_loop in statements
            if in_loop == inside
        ]

    return ["kernel {", *lines(False), f"  ${first_name + 99} : while true {{", *lines(True), "  }", "}"]


def compare(before, after):
    reader, identities = Reader(), Identities()
    draft = reader.read(before)
    old = identities.first(draft, [None] * len(before))
    new = identities.following(old, reader.read(after), renumbered=True)
    assert (old.lines(), new.lines()) == (before, after)
    rows = diff.rows([old], [new])
    assert [row.before for row in rows if row.before is not None] == list(range(len(before)))
    assert [row.after for row in rows if row.after is not None] == list(range(len(after)))
    return diff.changes([old], [new])


@given(kernels(), st.randoms(use_true_random=False))
def test_renumbering_and_moving_constants_is_no_change(statements, random):
    moved = [statement for statement in statements if statement[2]]
    for constant in (statement for statement in statements if not statement[2]):
        first_use = next((at for at, user in enumerate(moved) if constant[0] in user[2]), len(moved))
        at = random.randint(0, first_use)
        moved.insert(at, (*constant[:3], at > 0 and moved[at - 1][3]))
    assert compare(printed(statements), printed(moved, 500)) == []


@given(kernels(), st.data())
def test_any_other_change_shows(statements, data):
    at = data.draw(st.sampled_from([at for at, statement in enumerate(statements) if statement[2]]))
    key, text, operands, in_loop = statements[at]
    other = data.draw(st.integers(0, at - 1))
    edit = data.draw(st.sampled_from(["remove", "add", "operand", "text", "hoist", "swap"]))
    changed = list(statements)
    if edit == "remove":
        assume(all(key not in statement[2] for statement in statements))
        del changed[at]
    elif edit == "add":
        changed.insert(at, (98, "neg {}", (other,), in_loop))
    elif edit == "operand":
        changed[at] = key, text, (other, *operands[1:]), in_loop
    elif edit == "text":
        changed[at] = key, "x" + text, operands, in_loop
    elif edit == "hoist":
        assume(in_loop and not any(statements[operand][3] for operand in operands))
        changed[at] = key, text, operands, False
    else:
        assume(statements[at - 1][2] and statements[at - 1][0] not in operands and statements[at - 1][3] == in_loop)
        changed[at - 1 : at + 1] = changed[at], changed[at - 1]
    assume(printed(changed) != printed(statements))
    assert compare(printed(statements), printed(changed, 500))


def test_each_kind_of_change_is_told_apart():
    before = [(0, "const 1", (), False), (1, "neg {}", (0,), False), (2, "abs {}", (0,), True)]
    before += [(3, "sub {} {}", (1, 2), True), (4, "sqrt {}", (3,), True)]
    after = [before[0], before[1], (2, "abs {}", (0,), False), (3, "sub {} {}", (2, 2), True), (5, "rand()", (), True)]
    found = {
        (change.kind, (change.after or change.before).form.kind) for change in compare(printed(before), printed(after))
    }
    assert found == {("moved", "abs"), ("replaced", "sub"), ("removed", "sqrt"), ("added", "rand")}
