import json
import re
from functools import partial

import pytest
from msgspec.structs import replace
from programs import need_release, program
from views.samples import ABSORB, compared

import qdlab
from qdlab import cli
from qdlab.views import output

MODULE = """
func.func @main() -> i32 {
  %a = arith.constant 20 : i32
  %b = arith.addi %a, %a : i32
  %c = arith.addi %a, %a : i32
  %d = arith.muli %b, %c : i32
  return %d : i32
}
"""


def test_two_sets_of_options():
    found = compared()
    assert [trace.verdict for trace in found.traces] == ["agrees", "imprecise"]
    assert found.summary()["parting"]["passes"] == ["unreachable_code_elimination+binary_op_simplify"] * 2
    assert ("absorb, launch 2: a[1]", "0.0", "3.0", False) in found.table.rows
    assert found.message.endswith("The results differ between fast_math=False and default, in launch 2 of `absorb`.")
    assert "&lt;b&gt;" in output.of(found.paired).html
    assert "⇄ compared" in output.of(found.paired).html
    view = qdlab.widget(found)
    step = found.paired.kernel().steps[view.step]
    assert step.changes
    assert not any(earlier.changes for earlier in found.paired.kernel().steps[: view.step])


def test_two_releases_are_aligned_though_their_passes_differ(tmp_path, capfd):
    (tmp_path / "k.py").write_text(ABSORB)
    words = [
        "compare",
        str(tmp_path / "k.py"),
        "--quadrants",
        need_release("1.1.3"),
        "--quadrants",
        need_release("1.3.0"),
    ]
    assert cli.main([*words, "--json", "--save", str(tmp_path / "both.qdtrace")]) == 0
    summary = json.loads(capfd.readouterr().out)
    assert [side["label"] for side in summary["sides"]] == ["1.1.3", "1.3.0"]
    assert all(row["same"] for row in summary["results"])
    names = [step.name for step in qdlab.load(tmp_path / "both.qdtrace").kernel().steps]
    assert ("offload [1.1.3]", "offload [1.3.0]") in zip(names[::2], names[1::2], strict=True)


def test_a_launch_that_no_trace_keeps_is_compared_and_a_zeros_sign_counts():
    source = program("""
        @qd.kernel
        def lift(a: qd.types.ndarray(qd.f32, 1)):
            a[0] = a[0] + 0.0
        for launch in range(1, 31):
            lift(np.float32([-0.0 if launch == 20 else 1]))
    """)
    found = qdlab.compare(source, init=("fast_math=False, advanced_optimization=False", None))
    assert ("lift, launch 20: a[0]", "0.0", "-0.0", False) in found.table.rows


def test_a_saved_comparison_shows_both_sides_in_a_terminal(tmp_path, capfd):
    qdlab.save(compared(), tmp_path / "both.qdtrace")
    assert cli.main([str(tmp_path / "both.qdtrace")]) == 0
    text = capfd.readouterr().out
    assert re.search(r"fast_math=False +default\n≠ verdict +agrees +imprecise by", text), text
    assert "unchecked" not in text
    cli.main([str(tmp_path / "both.qdtrace"), "--json", "--kernel", "absorb"])
    sides = json.loads(capfd.readouterr().out)["sides"]
    assert [(side["label"], side["verdict"]) for side in sides] == [
        ("fast_math=False", "agrees"),
        ("default", "imprecise"),
    ]


def test_a_trace_from_a_local_build_is_run_again_only_with_a_named_compiler():
    trace = replace(compared().traces[0], version="1.7.0 (local build)")
    for tool in (qdlab.bisect, qdlab.reduce, partial(qdlab.compare, init=("fast_math=False", None))):
        with pytest.raises(qdlab.QdlabError, match=r"1.7.0 \(local build\);.* name that build with --quadrants PATH"):
            tool(trace)
    found = qdlab.compare(trace, init=("fast_math=False", None), quadrants=compared().traces[0].version)
    assert found.message == compared().message


def test_two_pipelines():
    found = qdlab.compare(MODULE, passes=("symbol-dce,canonicalize", "symbol-dce,cse,canonicalize"))
    assert found.message.startswith("The IR of `main` first parts after `symbol-dce` and `cse`")
    assert "The results are the same" in found.message
    assert not found.paired.kernel().steps[-1].changes


def test_nothing_to_compare():
    with pytest.raises(qdlab.QdlabError, match="two values"):
        qdlab.compare(ABSORB)
    with pytest.raises(qdlab.QdlabError, match="keyword arguments"):
        qdlab.compare(ABSORB, init=("open('x')", None))


def test_each_side_keeps_its_own_source_lines():
    found = qdlab.compare(MODULE, passes=("cse", "symbol-dce"))
    assert [op.where.line for op in found.paired.kernel().steps[-1].ops if op.form.kind == "arith.addi"] == [4, 5]
