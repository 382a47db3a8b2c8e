import base64
import json

import numpy as np
import pytest
from views import samples

import qdlab
from qdlab.views import held, output
from qdlab.views.widget import TraceWidget


def ask(widget, **message):
    replies = []
    widget.send = replies.append
    widget._handle_custom_msg(message, [])
    return replies[0]


def test_it_starts_on_the_guilty_step_and_refuses_what_the_trace_lacks():
    trace = samples.blamed()
    widget = qdlab.widget(trace)
    assert (widget.kernel, widget.step) == ("drain", trace.guilty.number)
    with pytest.raises(qdlab.QdlabError, match="and no step 9999"):
        widget.step = 9999
    with pytest.raises(qdlab.QdlabError, match="it has double, drain"):
        widget.kernel = "triple"
    with pytest.raises(qdlab.QdlabError, match="not a str"):
        qdlab.widget("k.qdtrace")
    widget.step = len(trace.worst.steps) - 1
    widget.kernel = "double"
    assert widget.step == len(trace.kernel("double").steps) - 1


def test_its_saved_state_holds_neither_the_trace_nor_the_viewer():
    widget = qdlab.widget(samples.unchecked())
    state = json.dumps(widget.get_state())
    opened = ask(widget, type="open")["answer"]
    assert opened["parcel"]["trace"][:100] not in state
    assert "class Viewer" in opened["modules"]["viewer.js"]
    assert "class Viewer" not in state


def test_it_lays_a_graph_out_on_request_and_answers_a_wrong_one():
    widget = qdlab.widget(samples.unchecked())
    assert len(json.loads(ask(widget, type="layout", dot="digraph {0 -> 1}")["answer"])["objects"]) == 2
    assert "could not answer" in ask(widget, type="elements", kernel=7, box=[], side=1)["error"]
    assert "reload the page" in ask(widget, type="graph")["error"]


def test_it_holds_whole_arrays_for_the_latest_widgets_alone(monkeypatch):
    monkeypatch.setattr(held, "MOST_BYTES", 3 << 20)
    old, new = (qdlab.widget(samples.gridded()) for _ in range(2))
    request = {"type": "elements", "kernel": 0, "launch": 1, "box": [[16, 18], [0, 1]], "side": 192}
    _, after = ask(new, **request)["answer"]
    assert np.frombuffer(base64.b64decode(after["blob"]), after["dtype"]).tolist() == [0, 100]
    assert "run the cell again" in ask(old, **request)["error"]


def test_it_runs_the_latest_traces_alone_and_names_the_line_of_a_mistake(monkeypatch):
    monkeypatch.setattr(held, "MOST_LINES", 0)
    trace = qdlab.explore(samples.PROGRAM, kernel="double")
    old, new = qdlab.widget(trace), qdlab.widget(trace)
    step = trace.kernel().steps[3]
    request = {"type": "edit", "kernel": 0, "step": step.number, "text": step.text.replace("= add", "= add $9999")}
    assert "run the cell again" in ask(old, **request)["error"]
    assert ask(new, **request)["line"] == next(at for at, line in enumerate(step.lines, 1) if "= add" in line)
    assert "cannot run anything" in ask(TraceWidget(trace), **request)["error"]


@pytest.mark.parametrize("moved", [False, True])
def test_the_verdict_moves_it_to_the_guilty_step_unless_the_reader_has_moved(moved):
    early, judged = samples.unchecked(), samples.blamed()
    widget = TraceWidget(early, output.before_verdict(early))
    widget.step = 5 * moved
    widget.renew(judged, output.of(judged))
    assert (widget.kernel, widget.step) == (("double", 5) if moved else ("drain", judged.guilty.number))
