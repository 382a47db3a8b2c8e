"""The graphs that the viewer builds and lays out, with no kernel."""

import json
import re
from dataclasses import asdict
from pathlib import Path

import pytest
from browser.driving import at_step, drawn_graph, on_tab, saved_cell
from playwright.sync_api import expect
from views import samples

import qdlab
from qdlab.ir.model import DEF, NOWHERE, Form, Listing, Op, Role
from qdlab.views import drawing, files, output

GRAPHS_IN_THE_BROWSER = (Path(__file__).parent / "graphs.js").read_text()
PROGRAMS = Path(__file__).parents[1] / "compilers"


def many_loops():
    """Too many to draw. The second step changes the body of one."""

    def listing(changed):
        ops = []
        for at in range(0, 600, 2):
            body = Form(f"%{DEF} = {'rest' if at == changed else 'work'}", "work")
            ops += [
                Op(at, Form(f"%{DEF} = for", "for", Role.LOOP), (), NOWHERE, 0, None),
                Op(at + 1, body, (), at, 2, None),
            ]
        return Listing(ops, [str(op.id) for op in ops])

    return samples.trace_of([listing(None), listing(400)])


def many_tasks():
    ops = [Op(at, Form(f"%{DEF} = task", "task", Role.TASK), (), NOWHERE, 0, None) for at in range(200)]
    return samples.trace_of([Listing(ops, [str(op.id) for op in ops])])


def stencil():
    return qdlab.explore(PROGRAMS / "mlir" / "programs" / "stencil.mlir", no_check=True)


@pytest.mark.parametrize("make", [samples.blamed, samples.token_graph, stencil, many_loops, many_tasks])
def test_the_browser_builds_the_graphs_that_python_does(show, make):
    trace = make()
    kernel, expected = trace.kernels[-1], {}
    for step in (step for step in kernel.steps if step.changes):
        found = [drawing.of_step(trace, kernel, step, as_tasks=False)]
        if with_tasks := drawing.step_with_tasks(kernel, step):
            found.append(drawing.of_step(trace, kernel, with_tasks, as_tasks=True))
        expected |= {(step.number, kind): {"step": of.number, **asdict(graph)} for of, kind, graph in found}
    assert any(graph["edges"] for graph in expected.values())
    built = show(trace).evaluate(GRAPHS_IN_THE_BROWSER, [len(trace.kernels) - 1, list(map(list, expected))])
    for (which, graph), got in zip(expected.items(), built, strict=True):
        assert got == json.loads(json.dumps(graph)), which


@pytest.mark.parametrize("where", ["file", "output", "page"])
def test_any_step_has_its_graphs_with_no_kernel(where, lab, desk, view, show):
    trace = samples.blamed()
    if where == "output":
        lab.write("saved.ipynb", saved_cell(output.of(trace).bundle()))
        lab.show(desk, "saved.ipynb", kernel=False)
    area = {"file": view, "output": lambda _: desk, "page": show}[where](trace).locator(".qd-stepper")
    *_, last, _ = (step.number for step in trace.worst.steps if step.changes)  # assembly names no values
    for keys, number in ((["Home", "ArrowRight"], 1), (["End", "ArrowLeft"], last)):
        for key in keys:
            area.press(key)
        expect(area).to_have_attribute("data-step", str(number))
        for key in "234":
            area.press(key)
            graph = drawn_graph(area)
            expect(graph.locator(".qd-arrow").first).to_be_attached()
            expect(graph.locator(".qd-note")).not_to_contain_text("one column")


def test_a_page_made_with_no_graphviz_draws_one_column_and_says_why(show, monkeypatch):
    monkeypatch.setattr(files, "graphviz", bytes)
    graph = drawn_graph(show(samples.blamed(), "#tab=tasks"))
    expect(graph.locator(".qd-note")).to_contain_text("installed without Node.js")
    expect(graph.locator(".qd-edge-back")).to_contain_text("do_while")


def test_a_graph_opens_readable_and_on_what_changed(view, desk):
    for trace, key, changed in ((many_loops(), "End", "~ %401 = rest"), (samples.blamed(), "g", "global load")):
        area = view(trace)
        area.locator(".qd-stepper").press(key)
        desk.keyboard.press("3")
        box = drawn_graph(area).locator(".qd-box.qd-mark-changed").first
        expect(box).to_contain_text(changed)
        expect(box).to_be_in_viewport(ratio=0.99)
        assert box.locator("text").first.evaluate("text => text.getScreenCTM().a * 11") >= 10
        box.click(trial=True)  # nothing covers it


def test_a_closed_region_opens_on_a_click(view):
    area = view(many_loops())
    area.locator(".qd-stepper").press("3")
    closed = drawn_graph(area).locator(".qd-box", has_text=re.compile(r"1 lines }")).first
    expect(area.locator(".qd-box", has_text="%31 = work")).to_have_count(0)
    closed.press("Enter")
    expect(area.locator(".qd-box", has_text="%31 = work")).to_be_in_viewport()


def test_data_flow_shows_a_removed_value_and_what_took_its_place(view):
    area = view(samples.blamed())
    area.locator(".qd-stepper").press("4")
    graph = drawn_graph(area)
    expect(graph.locator(".qd-box.qd-mark-removed")).to_contain_text(re.compile("- .*global load"))
    expect(graph.locator(".qd-box.qd-mark-changed")).to_contain_text(re.compile("~ .*mul"))
    expect(graph.locator(".qd-arrow.qd-mark-removed")).to_have_count(2)


def test_a_token_graph_has_its_own_tab_and_opens_whole(view, desk):
    area = view(samples.token_graph())
    on_tab(area, "Tokens")
    for box in drawn_graph(area).locator(".qd-box").all():
        expect(box).to_be_in_viewport(ratio=0.99)
    area.locator(".qd-stepper").press("Home")
    at_step(area, 0)
    on_tab(area, "Control")
