import json

import pytest
from programs import need_release, program

import qdlab
from qdlab import cli
from qdlab.views import output

ABSORB = program("""
    @qd.kernel
    def absorb(a: qd.types.ndarray(qd.f32, 1)):
        for i in a:
            a[i] = (a[i] + 1e8) - 1e8
    a = np.float32([0, 3])
    absorb(a)
    print(a, "<b>")
""")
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
    found = qdlab.compare(ABSORB, init=("fast_math=False", None))
    assert [trace.verdict for trace in found.traces] == ["agrees", "imprecise"]
    assert found.summary()["parting"]["passes"] == ["unreachable_code_elimination+binary_op_simplify"] * 2
    assert ("absorb: a[1]", "0.0", "3.0", False) in found.table.rows
    assert "&lt;b&gt;" in found.table.html()
    assert "⇄ compared" in output.of(found.paired).bundle()["text/html"]
    view = qdlab.widget(found.paired)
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
