"""The values of a step's lines, the store that wrote an element, and edits."""

import numpy as np
import pytest
from msgspec.structs import replace
from programs import explore

import qdlab
from qdlab import debugger
from qdlab.errors import EditError
from qdlab.execute import recorded
from qdlab.run.cpu import machine, parking

ROWS = """
    table, sums = qd.field(qd.i32, (600, 3)), qd.Vector.field(2, qd.f32, 600)
    @qd.kernel
    def add_up(scale: qd.f32):
        for i in range(1, 600):
            total = 0
            for j in range(3):
                if table[i, j] % 2 == 1:
                    total += table[i, j]
            sums[i] = qd.Vector([total * scale, i])
    table.from_numpy(np.arange(1800, dtype=np.int32).reshape(600, 3))
    add_up(0.5)
    add_up(2.0)
"""


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """As it is loaded from a file."""
    path = tmp_path_factory.mktemp("debugger") / "rows.qdtrace"
    explore(ROWS, save=path)
    return qdlab.load(path)


def line_with(step, *words):
    """Its name among the values, and its operation."""
    found = [at for at, line in enumerate(step.lines) if all(word in line for word in words)][-1]
    return debugger._names(step)[step.ops[found].id], step.ops[found]


@pytest.mark.parametrize("which", [0, -1])
def test_an_iteration_is_the_same_one_in_the_first_step_and_the_last(rows, which):
    step = rows.kernel().steps[debugger.runnable_steps(rows)[which]]
    product, _ = line_with(step, "<f32>", "mul")
    assert qdlab.values(rows, step.number, at=555)[product] == (1665 + 1667) * 0.5
    assert qdlab.values(rows, step.number, at=555, launch=2)[product] == (1665 + 1667) * 2
    every = qdlab.values(rows, step.number, at="all")[product]
    table = np.arange(1800).reshape(600, 3)[1:]
    assert every.dtype == np.float32
    assert every.tolist() == ((table * (table % 2)).sum(1) * 0.5).tolist()


def test_an_inner_loop_has_turns_and_a_line_that_did_not_run_is_idle(rows):
    step = rows.kernel().steps[debugger.runnable_steps(rows)[0]]
    branch = [op for op in step.ops if op.form.kind == "if"][-1]
    inside = {op.id for op in step.ops if op.parent == branch.id and op.form.kind not in ("else", "end")}
    odd = debugger.snapshot(rows, step.number, at=(555, 2))
    assert [(turn.number, turn.indices, turn.count) for turn in odd.turns] == [(554, (555,), 599), (2, (2,), 3)]
    assert not odd.idle
    even = debugger.snapshot(rows, step.number, at=[odd.turns[0], replace(odd.turns[1], number=1)])
    assert set(even.idle) == inside
    assert next(held.takes[0].numpy() for held in even.held if held.op == branch.id) == 0
    typed = debugger.snapshot(rows, step.number, at=[replace(odd.turns[0], number=-1, indices=(7,))])
    assert typed.turns[0].number == 6


@pytest.mark.parametrize("which", [0, -1])
def test_the_last_writer_of_an_element(rows, which):
    step = rows.kernel().steps[debugger.runnable_steps(rows)[which]]
    write = debugger.last_write(rows, step.number, "sums", (580, 1))
    op = next(op for op in step.ops if op.id == write.op)
    assert (op.form.kind, op.where.line, [turn.indices for turn in write.turns]) == ("global store", 12, [(580,)])
    held = next(each for each in debugger.snapshot(rows, step.number, at=write.turns).held if each.op == op.id)
    assert held.takes[0].numpy().ravel()[-1] == 580
    assert debugger.last_write(rows, step.number, "sums", (0, 1)) is None


@pytest.mark.parametrize(
    ("ask", "said"),
    [
        (lambda trace: qdlab.values(trace, 0), "Step 0 of `add_up` cannot be executed"),
        (lambda trace: qdlab.values(trace, 9999), "and no step 9999"),
        (lambda trace: qdlab.values(trace, "2"), "and no step '2'"),
        (lambda trace: qdlab.values(trace, 2, at=600), "no iteration 600; its loops there have 599 turns"),
        (lambda trace: qdlab.values(trace, 2, at=(5, 3)), "no iteration 5, 3"),
        (lambda trace: qdlab.values(trace, 2, at="first"), "at takes the indices"),
        (lambda trace: qdlab.values(trace, 2, launch=3), "it keeps those of 1, 2"),
        (lambda trace: qdlab.values(trace, 2, kernel="other"), "no kernel called 'other'"),
        (lambda trace: qdlab.values("rows.qdtrace", 2), "qdlab.load opens a file"),
        (lambda trace: debugger.last_write(trace, 2, "sums", (600, 0)), "no element"),
        (lambda trace: qdlab.edit(trace, 0, "kernel {\n}"), "cannot be edited"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(rows, ask, said):
    with pytest.raises(qdlab.QdlabError, match=said):
        ask(rows)


def test_a_trace_without_arrays_or_from_an_earlier_release_has_no_values(rows, tmp_path):
    qdlab.save(rows, tmp_path / "bare.qdtrace", no_arrays=True)
    old = replace(rows, kernels=[replace(rows.kernel(), setup="")])
    damaged = replace(rows, kernels=[replace(rows.kernel(), setup='{"steps": [2]}')])
    for trace, said in ((qdlab.load(tmp_path / "bare.qdtrace"), "no arrays"), (old, "again"), (damaged, "damaged")):
        with pytest.raises(qdlab.QdlabError, match=said):
            qdlab.values(trace, 2)
    assert debugger.runnable_steps(old) == []


def test_the_machine_that_answered_is_the_next_one_borrowed(rows):
    qdlab.values(rows, 2)
    parked = parking.take()
    held = parked.holder.opened.executor._bench.machine()
    parking.park(parked)
    with machine.borrow(0) as borrowed:
        assert borrowed is held
        assert not borrowed.loaded


def test_a_flat_loop_has_the_users_indices():
    trace = explore("""
        turned = qd.field(qd.i32, (3, 5), order="ji", offset=(-1, 4))
        @qd.kernel
        def k(a: qd.types.ndarray(), b: qd.types.ndarray(), c: qd.types.ndarray(), d: qd.types.ndarray(), n: qd.i32):
            for i, j, k in qd.ndrange((1, 3), n, a.shape[2]):
                a[i, j, k] = 1
            for i, j in b:
                b[i, j] = 1
            for index in qd.grouped(qd.ndrange(4, (1, 6))):
                c[index] = 1
            for i in qd.ndrange((2, 6)):
                d[i] = 1
            for i, j in turned:
                turned[i, j] = 1
        k(*(np.zeros(shape, np.int32) for shape in ((3, 4, 5), (40, 30), (4, 6), 6)), 4)
        """)
    steps = debugger.runnable_steps(trace)
    for step in (steps[0], steps[-1]):
        for name, index in {"a": (2, 1, 3), "b": (33, 7), "c": (3, 2), "d": (4,), "turned": (2, 3)}.items():
            write = debugger.last_write(trace, step, name, index)
            indices = (1, 7) if name == "turned" else index
            assert write.turns[0].indices == indices
            again = debugger.snapshot(trace, step, at=indices).turns
            assert write.turns[0] in again


def test_sparse_fields_and_launches_too_large_for_the_trace(tmp_path):
    trace = explore("""
        cells = qd.field(qd.i32)
        qd.root.pointer(qd.ij, 4).dense(qd.ij, 2).place(cells)
        @qd.kernel
        def double():
            for i, j in cells:
                cells[i, j] *= 2
        @qd.kernel
        def ends(x: qd.types.ndarray(qd.i32, 1)):
            x[0] = x[x.shape[0] - 1] * 3
        cells[5, 6] = 21
        double()
        ends(np.arange(5 << 20, dtype=np.int32))
        """)
    for name, at, product in (("double", (5, 6), 42), ("ends", None, 3 * ((5 << 20) - 1))):
        name_of_product, _ = line_with(trace.kernel(name).steps[2], "mul")
        assert qdlab.values(trace, 2, kernel=name, at=at)[name_of_product] == product
    assert not trace.kernel("ends").launches


MODULE = """func.func private @square(%x: vector<2x2xf32>) -> vector<2x2xf32> {
  %y = arith.mulf %x, %x : vector<2x2xf32>
  return %y : vector<2x2xf32>
}
func.func @main(%a: tensor<2x3xf32>, %v: vector<2x2xf32>) -> (tensor<2x3xf32>, vector<2x2xf32>) {
  %once = call @square(%v) : (vector<2x2xf32>) -> vector<2x2xf32>
  %twice = call @square(%once) : (vector<2x2xf32>) -> vector<2x2xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      outs(%a : tensor<2x3xf32>) {
  ^bb0(%x: f32):
    %n = arith.negf %x : f32
    linalg.yield %n : f32
  } -> tensor<2x3xf32>
  return %r, %twice : tensor<2x3xf32>, vector<2x2xf32>
}
"""


def test_tensors_vectors_and_calls_in_mlir():
    a, v = np.arange(6, dtype=np.float32).reshape(2, 3), np.array([[1, 2], [3, 4]], np.float32)
    trace = qdlab.explore(MODULE, args=[a, v], passes="cse")
    step = trace.kernel().steps[0]
    found = qdlab.values(trace, 0, at=(1, 2))
    assert found[line_with(step, "negf")[0]] == -5
    assert found[line_with(step, "linalg.generic")[0]].tolist() == (-a).tolist()
    call = debugger.snapshot(trace, 0).turns[0]
    assert (call.kind, call.count) == ("call", 2)
    assert qdlab.values(trace, 0, at=[replace(call, number=1)])[line_with(step, "mulf")[0]].tolist() == (v**4).tolist()
    assert [turn.indices for turn in debugger.last_write(trace, 0, "result 0", (1, 0)).turns] == [(1, 0)]


SCALE = """func.func @scale(%x: memref<300xf32>) {
  %two = arith.constant 2.0 : f32
  affine.parallel (%i) = (0) to (300) {
    %v = affine.load %x[%i] : memref<300xf32>
    %w = arith.mulf %v, %two : f32
    %u = arith.subf %w, %two : f32
    affine.store %u, %x[%i] : memref<300xf32>
  }
  return
}
"""


@pytest.fixture(scope="module")
def scale():
    return qdlab.explore(SCALE, args=[np.arange(300, dtype=np.float32)], arch="cpu")


def test_a_thread_has_its_values_in_every_language_down_to_ptx(scale):
    steps = [scale.kernel().steps[number] for number in debugger.runnable_steps(scale)]
    lasts = {step.language: step for step in steps}
    assert list(lasts) == ["mlir", "llvm", "ptx"]
    for step in (steps[0], *lasts.values()):
        held = [each.view("f4") for each in qdlab.values(scale, step.number, at=299).values() if each.itemsize == 4]
        assert {299, 596} <= {each.item() for each in held}, step.language
        write = debugger.last_write(scale, step.number, "x", (299,))
        assert write.turns[-1].indices == (299,)
        assert "st" in next(op for op in step.ops if op.id == write.op).form.kind


def test_an_edit_of_generated_ptx(scale):
    step = next(step for step in scale.kernel().steps if step.language == "ptx")
    assert qdlab.edit(scale, step.number, step.text).verdict == "agrees"
    edited = qdlab.edit(scale, step.number, step.text.replace("0fC0000000", "0fC0400000"))
    assert (edited.verdict, edited.guilty.name, edited.guilty.number) == ("miscompiled", "edit", step.number)
    assert qdlab.results(edited)["x"][:2].tolist() == [-3, -1]
    row = next(row for row, line in enumerate(step.lines, 1) if "ret;" in line)
    with pytest.raises(EditError, match="not an instruction") as mistake:
        qdlab.edit(scale, step.number, step.text.replace("ret;", "leave;"))
    assert mistake.value.line == row


COUNT = """.version 7.0
.target sm_70
.address_size 64
.visible .entry count(.param .u64 out)
{
  .reg .b32 %r<4>;
  .reg .b64 %rd<4>;
  .reg .pred %p;
  ld.param.u64 %rd1, [out];
  mov.u32 %r1, %tid.x;
  mov.u32 %r2, 0;
  mov.u32 %r3, 0;
again:
  add.s32 %r2, %r2, %r3;
  add.s32 %r3, %r3, 1;
  setp.le.s32 %p, %r3, %r1;
  @%p bra again;
  mul.wide.u32 %rd2, %r1, 4;
  add.s64 %rd3, %rd1, %rd2;
  st.global.u32 [%rd3], %r2;
  ret;
}
"""


def test_a_ptx_program_and_an_edit_of_its_only_step():
    trace = qdlab.explore(COUNT, args=[np.zeros(8, np.int32)], block=8, arch="cpu")
    assert qdlab.values(trace, 0, at=(6, 4))["line 14"] == 10
    assert [turn.count for turn in debugger.snapshot(trace, 0, at=6).turns] == [8, 7]
    edited = qdlab.edit(trace, 0, COUNT.replace("add.s32 %r2", "xor.b32 %r2"))
    found = edited.worst.divergence
    assert (edited.guilty.name, found.effect.iteration, found.effect.where.line) == ("edit", (3,), 20)
    assert (found.cause.iteration, found.cause.where.line, found.cause.before, found.cause.after) == (
        (3, 3),
        14,
        "6",
        "0",
    )
    assert qdlab.values(edited, edited.guilty.number)["line 20[0]"] == 0


def test_arguments_that_alias_or_are_strided_do_so_again():
    text = """func.func @k(%a: memref<4xi32, strided<[?]>>, %b: memref<4xi32, strided<[?]>>) -> (i32, index) {
  %c0 = arith.constant 0 : index
  %seven = arith.constant 7 : i32
  memref.store %seven, %a[%c0] : memref<4xi32, strided<[?]>>
  %seen = memref.load %b[%c0] : memref<4xi32, strided<[?]>>
  %base, %offset, %size, %stride = memref.extract_strided_metadata %a
    : memref<4xi32, strided<[?]>> -> memref<i32>, index, index, index
  return %seen, %stride : i32, index
}"""
    x = np.zeros(12, np.int32)[::3]
    trace = qdlab.explore(text, args=[x, x], passes="cse")
    name, _ = line_with(trace.kernel().steps[0], "return")
    assert [qdlab.values(trace, 0)[f"{name}[{at}]"] for at in (0, 1)] == [7, 3]
    assert recorded.of(trace.kernel()).sets[0][0][0] == 0


# Edits of Quadrants IR


@pytest.mark.parametrize("which", [0, 10, -1])
def test_an_edit_is_guilty_if_it_changes_the_results_and_the_original_stays(rows, which):
    step = rows.kernel().steps[debugger.runnable_steps(rows)[which]]
    saved = qdlab.tracefile.dumps(rows)
    unindented = "\ufeff" + "\r\n\r\n".join(line.strip() for line in step.lines)
    same = qdlab.edit(rows, step.number, unindented)
    assert (same.verdict, same.complete, same.is_edited, same.stdout) == ("agrees", False, True, "")
    assert "The real run was left out" in same.message
    assert same.kernel().steps[-1].text == step.text
    row = step.ops.index(line_with(step, "<f32>", "mul")[1])
    lines = [line.replace("mul", "add") if at == row else line for at, line in enumerate(step.lines)]
    wrong = qdlab.edit(rows, step.number, "\n".join(lines))
    assert (wrong.verdict, wrong.guilty.name, wrong.guilty) == ("miscompiled", "edit", wrong.kernel().steps[-1])
    assert (wrong.worst.divergence.element, wrong.worst.divergence.cause.where.line) == ("sums[1, 0]", 12)
    assert qdlab.results(wrong)["sums"][1, 0] == 8.5
    assert qdlab.edit(wrong, wrong.guilty.number, step.text).verdict == "agrees"
    assert qdlab.tracefile.dumps(rows) == saved


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("mul $", "mull $", "does not execute it"),
        ("mul $", "mul $9999 $", "nothing defines"),
        ("const 3", "const three", "does not print a `const` like that"),
        ("<f32> $", "<f33> $", "the type `f33`"),
        ("kernel {", "kernel { oops", "outside `kernel"),
    ],
)
def test_a_mistake_in_an_edit_is_shown_at_its_line(rows, old, new, said):
    step = rows.kernel().steps[5]
    row = next(row for row, line in enumerate(step.lines, 1) if old in line)
    with pytest.raises(EditError, match=said) as mistake:
        qdlab.edit(rows, 5, "\n\n" + step.text.replace(old, new, 1))
    assert mistake.value.line == row + 2


def test_an_edit_that_strays_or_never_ends_is_stopped(rows):
    step = rows.kernel().steps[5]
    assert "outside its shape" in qdlab.edit(rows, 5, step.text.replace("const 600", "const 601")).message
    endless = step.text.removesuffix("}\n") + "$9000 : while true {\n}\n}\n"
    assert "never ends the loop" in qdlab.edit(rows, 5, endless).message
