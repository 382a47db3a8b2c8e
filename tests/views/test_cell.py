"""The outputs that a cell sends, in order."""

from types import SimpleNamespace

import IPython.display
import pytest
from views import samples

from qdlab.views import cell, output, parcel
from qdlab.views.widget import VIEW_MIME_TYPE


@pytest.fixture
def front_end(monkeypatch):
    """Stands for Jupyter, and keeps what each output holds now."""
    seen = SimpleNamespace(outputs={}, allow_stdin=True)
    kernel = SimpleNamespace(get_parent=lambda: {"content": {"allow_stdin": seen.allow_stdin}})
    monkeypatch.setattr(cell, "_kernel", lambda: kernel)
    for name in ("display", "update"):
        monkeypatch.setattr(
            IPython.display.DisplayHandle, name, lambda slot, data, **_: seen.outputs.update({slot: data})
        )
    return seen


def test_progress_then_steps_then_the_verdict_in_the_same_output(front_end):
    with cell.Live(quiet=False) as live:
        live.progress("Starting <b>")
        live.progress("Fetching 1.3.0")
        assert "Fetching" in next(iter(front_end.outputs.values()))["text/html"]
        live.steps(samples.unchecked())
        assert list(front_end.outputs.values())[-1][output.MIME_TYPE]["checking"]
        live.finish(samples.blamed())
    progress, widget, shown = front_end.outputs.values()
    assert not any(progress.values())
    assert "checking" not in shown[output.MIME_TYPE]
    assert shown[output.MIME_TYPE]["widget"] == widget[VIEW_MIME_TYPE]["model_id"]
    assert "miscompiled" in shown["text/plain"]
    assert "miscompiled" in shown["text/html"]
    assert VIEW_MIME_TYPE not in shown


def test_an_interrupted_check_does_not_stay_on_screen_as_running(front_end):
    trace = samples.unchecked()
    trace.message = ""
    with pytest.raises(KeyboardInterrupt), cell.Live(quiet=False) as live:
        live.steps(trace)
        raise KeyboardInterrupt
    _, shown = front_end.outputs.values()
    assert "checking" not in shown[output.MIME_TYPE]
    assert parcel.unpack(shown[output.MIME_TYPE]["trace"]).message == "The check did not finish."


def test_a_batch_run_saves_the_summary_and_no_widget(front_end):
    front_end.allow_stdin = False
    with cell.Live(quiet=False) as live:
        live.progress("Starting")
        live.steps(samples.unchecked())
        live.finish(samples.blamed())
    assert [set(data) for data in front_end.outputs.values()] == [{output.MIME_TYPE, "text/html", "text/plain"}]


def test_a_quiet_cell_shows_nothing(front_end, capsys):
    with cell.Live(quiet=True) as live:
        live.progress("Starting")
        live.output("hello", "stdout")
        live.finish(samples.blamed())
    assert (front_end.outputs, capsys.readouterr().out) == ({}, "")
