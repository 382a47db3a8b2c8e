import json

import pytest
from views import samples

import qdlab
from qdlab.views import output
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
    opened = ask(widget, type="open")
    assert opened["parcel"]["trace"][:100] not in state
    assert "class Viewer" in opened["modules"]["viewer.js"]
    assert "class Viewer" not in state


def test_it_draws_a_graph_on_request_and_answers_a_wrong_one():
    widget = qdlab.widget(samples.unchecked())
    graph = ask(widget, type="graph", id="a", kernel=1, step=1, kind="control", focus=None)["graph"]
    assert any(arrow["kind"] == "back" for arrow in graph["drawing"]["arrows"])
    assert "could not draw" in ask(widget, type="graph", id="b", kernel=7, step=1, kind="control")["error"]


@pytest.mark.parametrize("moved", [False, True])
def test_the_verdict_moves_it_to_the_guilty_step_unless_the_reader_has_moved(moved):
    early, judged = samples.unchecked(), samples.blamed()
    widget = TraceWidget(early, output.before_verdict(early))
    widget.step = 5 * moved
    widget.renew(judged, output.of(judged))
    assert (widget.kernel, widget.step) == (("double", 5) if moved else ("drain", judged.guilty.number))
