"""Values, edits and skipped passes in the views that have no browser."""

import json
import re

from views import samples

import qdlab
from qdlab import tracefile
from qdlab.views import excerpt, output, page, parcel, plain, terminal


def said(trace):
    kernel = trace.kernel()
    return {line.sign + line.text: line.held for line in excerpt.with_values(trace, kernel, kernel.snapshots).lines}


def test_each_line_is_set_beside_its_counterpart():
    assert {text: (held.text, held.differs) for text, held in said(samples.diverged()).items()} == {
        "-%1 = load": ("3", True),
        "+%9 = const 2": ("2", True),
        "-for %1": ("(3)", True),
        "+for %9": ("(2)", True),
        " %3 = pair": ("[nan, 0.5]", False),
        " %4 = tile": ("1.5 at [3, 5] ⇒ inf at [3, 5]", True),
        " %5 = ramp": ("[0 … 15]", False),
        " store %4": ("← 1.5 ⇒ inf", True),
        " %7 = lost": ("True ⇒ not run", True),
        " %8 = never": ("not run", False),
    }


def test_the_terminal_and_the_saved_summary_have_the_values_of_the_divergence(capsys):
    trace = samples.diverged()
    terminal.show(trace, output=False)
    summary = re.sub(r"<[^>]*>", "", output.of(trace).html)
    for text in (capsys.readouterr().out, summary):
        assert "Values in launch 1; loop at line 2: 1 (3 turns before, 2 after)" in text
        assert re.search(r"- %1 = load +┊ 3 \(differs\)\n.*\+ %9 = const 2 +┊ 2 \(differs\)\n", text), text
        assert re.search(r"store %4 +┊ ← 1.5 ⇒ inf\n", text)
    terminal.show_values(trace, trace.kernel(), trace.kernel().snapshots[1:])
    assert re.search(r"(?s)step 1: .*%9 = const 2 +┊ 2\n.*%8 = never +┊ not run", capsys.readouterr().out)


def test_the_json_has_the_divergence_with_numbers_where_it_can():
    found = json.loads(json.dumps(plain.summary(samples.diverged()), allow_nan=False))["divergence"]
    assert found.items() >= {"iteration": [1], "line": 3, "before": 1.5, "after": "inf", "element": "y[1]"}.items()
    assert found["cause"] == {"iteration": [], "line": 1, "before": 3, "after": 2}
    assert plain.summary(samples.unchecked())["divergence"] is None


def test_an_output_thins_a_large_tensor_and_keeps_its_one_difference():
    kept = parcel.unpack(output.of(samples.diverged(side=1024)).parcel["trace"])
    assert sum(len(held.gives[0].blob.data) for each in kept.kernel().snapshots for held in each.held[2:5]) < 50_000
    assert re.fullmatch(r"1.5 near \[0, 0\] ⇒ inf near \[0, 0\]", said(kept)[" %4 = tile"].text)
    assert not said(kept)[" %5 = ramp"].differs


def test_no_arrays_leaves_the_values_out_and_the_divergence_in(tmp_path):
    qdlab.save(samples.diverged(), tmp_path / "k.qdtrace", no_arrays=True)
    trace = tracefile.read(tmp_path / "k.qdtrace")
    assert trace.kernel().snapshots == []
    assert plain.summary(trace)["divergence"]["before"] == 1.5
    assert "%9 = const 2\n" in output.of(trace).text


def test_every_view_says_that_a_trace_was_edited_or_skips_a_pass(capsys, monkeypatch):
    monkeypatch.setattr(output, "MOST_LINES", 0)
    trace = samples.blamed()
    trace.kernel("double").edited, trace.skipped = 2, ("licm",)
    terminal.show(trace, output=False)
    shown = output.of(trace)
    for text in (capsys.readouterr().out, shown.text, shown.html, page.render(trace)):
        words = re.sub(r"</?code>", "`", text)
        assert "miscompiled (edited, pass skipped)" in words
        assert "Step 2 of `double` is an edit" in words
        assert "This run leaves out `licm`." in words
    assert parcel.unpack(shown.parcel["trace"]).is_edited
    assert plain.summary(trace).items() >= {"edited": True, "skipped": ["licm"]}.items()


def test_a_line_in_another_loop_at_other_indices_is_not_said_to_differ():
    assert said(samples.fused(0))["-store"][:2] == ("← 7 (0)", False)
    assert said(samples.fused(1))["-store"][:2] == ("← 7 (1)", True)
