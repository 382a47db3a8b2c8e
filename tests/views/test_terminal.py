import re

import pytest
from msgspec.structs import replace
from views import samples

from qdlab import QdlabError
from qdlab.views import terminal


def test_it_shows_the_steps_the_tasks_and_last_the_verdict_with_its_diff(capsys):
    trace = samples.blamed()
    terminal.show(trace, output=True)
    text = capsys.readouterr().out
    landmarks = [r"\[2 2 2\]", rf"{trace.guilty.number} .* differs  <- guilty", "↺ do_while", "✗ miscompiled"]
    landmarks += [r"line 11 │ - .*global load", r"should be 0\.25 and is 1\.25", "Workaround"]
    assert re.search("(?s:.*)".join(landmarks), text), text


def test_a_trace_cannot_write_control_sequences_or_styles(capsys):
    trace = samples.marked_up()
    trace.notes = ["[bold]plain[/bold]"]
    terminal.show(trace, output=True)
    out, err = capsys.readouterr()
    assert "\x1b" not in out + err
    assert "\\x1b[2J" in out
    assert "[bold]plain[/bold]" in out


def test_one_step_or_any_two_are_diffed(capsys):
    trace = samples.blamed()
    trace.kernels.reverse()
    trace.guilty.command = "opt -passes=gvn k.ll"
    terminal.show_diff(trace, str(trace.guilty.number))
    assert re.search(r"(?s)- [^\n]*global load.*size\[\(\)\].*opt -passes=gvn", capsys.readouterr().out)
    terminal.show_diff(trace, "5:5")
    assert "No change" in capsys.readouterr().out
    with pytest.raises(QdlabError, match="A:B"):
        terminal.show_diff(trace, "5:")


def test_many_kernels_are_a_table_with_the_worst_on_top(capsys):
    trace = samples.blamed()
    others = [replace(trace.kernel("double"), label=f"double #{number}") for number in range(2, 6)]
    terminal.show(replace(trace, kernels=[*others, *trace.kernels]), output=False)
    text = capsys.readouterr().out
    assert re.search(r"lines of IR\n✗ miscompiled +drain +1 .*\n✓ agrees +double #2 ", text), text
    assert re.findall(r"^kernel (\w+)", text, re.MULTILINE) == ["drain"]
