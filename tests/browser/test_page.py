"""The viewer itself, in the exported page."""

import random
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from msgspec.structs import asdict
from playwright.sync_api import expect
from programs import explore
from views import samples
from views.samples import trace_of

from qdlab.ir import diff
from qdlab.ir.model import DEF, NOWHERE, USE, Form, Listing, Op, Role
from qdlab.trace import Array, Changes, Failure, Kernel, Launch, Value

DIFFS_IN_THE_BROWSER = (Path(__file__).parent / "diffs.js").read_text()


def step_of(page):
    return int(page.locator(".qd-stepper").get_attribute("data-step"))


def agrees_with_python(page, steps, kernel, pairs):
    for (a, b), got in zip(pairs, page.evaluate(DIFFS_IN_THE_BROWSER, [kernel, pairs]), strict=True):
        assert got["text"] == steps[b].text
        assert got["rows"] == [list(row) for row in diff.rows(steps[a].parts, steps[b].parts)], (a, b)


def test_the_browser_reads_and_diffs_real_steps_as_python_does(show):
    trace = samples.unchecked()
    steps = trace.kernels[1].steps
    pairs = [(step.parent, step.number) for step in steps[1:]]
    pairs += [random.Random(seed).sample(range(len(steps)), 2) for seed in range(100)]
    agrees_with_python(show(trace), steps, 1, pairs)


def test_the_browser_diffs_shuffled_listings_as_python_does(show):
    rng = random.Random(1)
    constants = [Form(f"%{DEF} = const {value}", "const", Role.CONSTANT) for value in (0, 0, 1)]
    forms = [Form(f"%{DEF} = neg %{USE}", "neg"), Form(f"%{DEF} = abs %{USE}", "abs")]
    pool = [Op(at, Form("}", "end", Role.DECOR), (), NOWHERE, 0, None) for at in range(3, 6)]
    pool += [Op(at, forms[0], (0,), NOWHERE, 2, None) for at in range(6, 30)]
    listings = []
    for _ in range(40):
        for at in rng.sample(range(3, len(pool)), 2):
            changed = {"form": rng.choice(forms), "operands": (rng.randrange(3),), "parent": rng.choice([NOWHERE, 0])}
            pool[at] = pool[at]._replace(**changed)
        ops = [op for op in pool if rng.random() < 0.9]
        for at, form in enumerate(constants):
            ops.insert(rng.randrange(len(ops)), Op(at, form, (), NOWHERE, 0, None))
        for _ in range(rng.randrange(4)):
            ops.insert(rng.randrange(len(ops)), ops.pop(rng.randrange(len(ops))))
        names = [rng.choice([str(at), f"0{at}", f"v{at}"]) * (DEF in op.form.text) for at, op in enumerate(ops)]
        listings.append(Listing(ops, names))
    trace = trace_of(listings)
    agrees_with_python(show(trace), trace.kernels[0].steps, 0, [(a, b) for a in range(0, 40, 4) for b in range(40)])


def test_it_opens_on_the_guilty_step_and_the_keys_step(show):
    trace = samples.blamed()
    guilty, steps = trace.guilty.number, trace.worst.steps
    changed = [step.number for step in steps if step.changes]
    page = show(trace)
    expect(page.get_by_role("status").first).to_contain_text(f"miscompiled {trace.message.replace('`', '')}")
    expect(page.get_by_role("option", selected=True).filter(has_text="guilty").get_by_label("different")).to_have_text(
        "✗"
    )
    expect(page.locator(".qd-minus.qd-removed").first).to_contain_text(re.compile(r"-.*global load"))
    after = changed[changed.index(guilty) + 1]
    for key, number in [
        ("ArrowRight", after),
        ("ArrowLeft", guilty),
        ("Shift+ArrowLeft", guilty - 1),
        ("End", changed[-1]),
        ("ArrowRight", changed[-1]),
        ("Home", 0),
        ("g", guilty),
    ]:
        page.keyboard.press(key)
        assert step_of(page) == number, key


def test_unchanged_steps_fold_away_and_passes_can_be_searched(show):
    trace = samples.blamed()
    page = show(trace)
    page.keyboard.press("Home")
    idle = next(step for step in trace.worst.steps if step.phase == "simplify_I" and not step.changes)
    row = page.locator(f"[role=option][data-step='{idle.number}']")
    expect(row).to_have_count(0)
    page.locator(".qd-phase", has_text=re.compile(r"^simplify_I\d")).click()
    row.click()
    expect(page.locator(".qd-title")).to_contain_text("unchanged")
    page.get_by_label("Search passes").fill("codegen")
    page.keyboard.press("Enter")
    assert trace.worst.steps[step_of(page)].name == "codegen"
    assert set(page.locator(".qd-step .qd-label").all_inner_texts()) == {"codegen"}
    page.get_by_label("Kernel", exact=True).select_option("✓ double")
    assert step_of(page) == 0


def test_any_two_steps_compare_and_the_raw_text_and_options_are_there(show):
    trace = samples.blamed()
    steps, guilty = trace.worst.steps, trace.guilty
    guilty.command = "opt -passes=gvn k.ll"
    page = show(trace)
    page.locator("[role=option][data-step='1']").click(modifiers=["Shift"])
    kinds = [change.kind for change in diff.changes(steps[1].parts, guilty.parts)]
    size = ", ".join(f"{kinds.count(kind)} {kind}" for kind in asdict(Changes()) if kind in kinds)
    expect(page.locator(".qd-title .qd-size")).to_have_attribute("title", size)
    page.set_viewport_size({"width": 1280, "height": 3000})
    page.get_by_label("Layout").select_option("Unified")
    page.locator(".qd-listing").evaluate("pane => pane.scrollTo(0, 0)")
    expect(page.locator(".qd-listing .qd-minus.qd-removed")).to_have_count(kinds.count("removed"))
    page.get_by_label("Layout").select_option("Raw text")
    assert page.locator(".qd-listing .qd-text").all_text_contents() == guilty.lines
    with page.expect_download() as saved:
        page.get_by_role("button", name="Save").click()
    assert saved.value.path().read_text() == guilty.text
    page.get_by_role("button", name="Options").click()
    expect(page.locator(".qd-options")).to_contain_text("fast_mathTrue")
    expect(page.locator(".qd-command")).to_contain_text(guilty.command)


def test_source_and_ir_light_each_other_and_a_value_is_followed(show):
    trace = samples.blamed()
    guilty, load = samples.removed_load(trace.worst)
    page = show(trace)
    page.locator(f".qd-minus [data-value='{load.id}']").first.click()
    expect(page.locator(".qd-source .qd-lit")).to_contain_text("size[()]")
    expect(page.locator(".qd-definition")).to_contain_text("global load")
    expect(page.locator(".qd-uses button")).not_to_have_count(0)
    events = page.locator(".qd-history li")
    expect(events.first).to_contain_text(re.compile(r"made by .*lower_ast at step 1$"))
    expect(events.last).to_contain_text(
        re.compile(rf"replaced by {re.escape(guilty.name)} with \$\d+ at step {guilty.number}")
    )
    page.get_by_title("Follow this value").click()
    heir = diff.successors(diff.changes(trace.worst.steps[guilty.parent].parts, guilty.parts))[load.id]
    expect(page.locator(".qd-definition .qd-selected")).to_have_attribute("data-value", str(heir))
    events.first.get_by_role("button").click()
    assert step_of(page) == 1

    page.keyboard.press("g")
    page.locator(".qd-source").evaluate("pane => pane.scrollTo(0, 150)")
    page.locator(".qd-source [data-line='13']").click()
    lit = page.locator(".qd-listing .qd-lit")
    expect(lit.filter(has_text="atomic").first).to_be_visible()
    assert set(lit.locator(".qd-gutter").all_inner_texts()) == {"13"}

    page.keyboard.press("Escape")
    page.locator(".qd-listing").focus()
    page.keyboard.press("n")
    page.keyboard.press("Enter")
    expect(page.locator(".qd-definition")).to_contain_text("global load")


def test_a_huge_diff_folds_and_only_what_is_in_sight_is_drawn(show):
    form = Form(f"%{DEF} = call @work()", "call")
    ops = [Op(at, form, (), NOWHERE, 0, None) for at in range(30_000)]
    names = [str(at) for at in range(len(ops))]
    page = show(trace_of([Listing(ops, names), Listing(ops[:20_000] + ops[20_001:], names[:20_000] + names[20_001:])]))
    page.keyboard.press("ArrowRight")
    expect(page.locator(".qd-fold")).to_have_text(["⋯ 19,992 unchanged lines", "⋯ 9,991 unchanged lines"])
    page.keyboard.press("/")
    page.keyboard.type("%12345 ")
    expect(page.locator(".qd-cursor")).to_contain_text("%12345 = call")
    page.locator(".qd-listing").evaluate("pane => pane.scrollTo(0, 1e9)")
    page.locator(".qd-fold", has_text="9,991").click()
    page.locator(".qd-listing").evaluate("pane => pane.scrollTo(0, 1e9)")
    expect(page.locator(".qd-listing .qd-row").last).to_contain_text("%29999 = call")
    assert page.locator(".qd-listing .qd-row").count() < 60


def test_graphs_pan_zoom_export_and_lead_to_the_ir(show):
    page = show(samples.blamed())
    page.keyboard.press("4")
    expect(page.locator(".qd-box.qd-mark-removed", has_text=re.compile("- .*global load")).first).to_be_visible()
    page.keyboard.press("3")
    expect(page.locator(".qd-box.qd-mark-changed").first).to_contain_text("global load")
    page.keyboard.press("2")
    expect(page.locator(".qd-edge-back")).to_have_count(1)  # the last graph stays until this one is laid out
    expect(page.locator(".qd-edge-back")).to_contain_text("do_while")
    expect(page.locator(".qd-edge-data").first).to_contain_text("tmp")
    task = page.locator(".qd-box", has_text="task 1")
    start = task.bounding_box()
    page.mouse.move(start["x"] + 5, start["y"] + 5)
    page.mouse.down()
    page.mouse.move(start["x"] + 55, start["y"] + 25, steps=3)
    page.mouse.up()
    assert round(task.bounding_box()["x"] - start["x"]) == 50
    page.keyboard.press("+")
    assert task.bounding_box()["width"] > start["width"] * 1.2
    with page.expect_download() as saved:
        page.get_by_role("button", name="Export SVG").click()
    assert "do_while" in "".join(ElementTree.parse(saved.value.path()).getroot().itertext())
    task.click()
    expect(page.locator(".qd-listing .qd-cursor")).to_contain_text("offloaded range_for")


def test_results_show_values_plots_images_and_the_mismatch(show):
    trace = samples.blamed()
    odd = {
        "halves": np.array([0.5, -np.inf, np.nan], np.float16),
        "tenth": np.array(0.1, np.float32),
        "flags": np.array([True, False]),
        "none": np.zeros((0, 3)),
        "gaps": np.array([np.nan, 1e308, -1e308] * 9),
    }
    trace.worst.launches.append(Launch(2, 1.5, [Value(name, None, Array.of(array)) for name, array in odd.items()]))
    page = show(trace)
    page.get_by_role("button", name="results", exact=True).click()
    expect(page.locator(".qd-mismatch figcaption")).to_have_text(["expected", "actual", "difference"])
    difference = page.locator(".qd-mismatch figure").last
    difference.locator("canvas").hover(position={"x": 21, "y": 15})
    expect(difference).to_contain_text(re.compile(r"\[2, 3\] = (1|0\.9999)"))
    expect(page.locator(".qd-results")).to_contain_text("Launch 1 took 12.5 ms on cpu")
    expect(page.locator(".qd-array", has_text="wave").locator("svg")).to_have_count(2)
    expect(page.locator(".qd-array", has_text="count")).to_contain_text(str(2**62 + 1))
    cube = page.locator(".qd-array", has_text="cube")
    cube.get_by_label("axis 2").fill("2")
    cube.locator("canvas").hover(position={"x": 1, "y": 1})
    expect(cube).to_contain_text("[0, 0, 2] = 2")
    page.get_by_label("Launch", exact=True).select_option(index=1)
    expect(page.locator(".qd-scalar")).to_have_text(["[0.5, -inf, nan]", "0.1", "[True, False]", "[]"])


def test_markup_in_a_trace_is_text_in_every_view(show):
    page = show(samples.marked_up())
    page.locator(".qd-minus .qd-value").first.click()
    for pane in (".qd-verdict", ".qd-steps", ".qd-title", ".qd-listing", ".qd-source", ".qd-inspector"):
        expect(page.locator(pane)).to_contain_text(samples.MARKUP[:28])
    for key in "23456":
        page.keyboard.press(key)
        expect(page.locator(".qd-pane > :visible")).to_contain_text(samples.MARKUP[:12])
        assert page.locator("img").count() == 0
    assert page.evaluate("window.ran") is None


def test_a_narrow_window_gets_the_unified_diff_until_the_reader_chooses(show):
    page = show(samples.blamed())
    layout = page.get_by_label("Layout")
    expect(layout).to_have_value("split")
    page.set_viewport_size({"width": 700, "height": 700})
    expect(layout).to_have_value("unified")
    layout.select_option("Split")
    page.set_viewport_size({"width": 650, "height": 700})
    expect(page.locator(".qd-vacant")).to_have_count(1)


def test_a_trace_with_no_steps_shows_its_verdict(show):
    trace = trace_of([])
    trace.verdict, trace.message, trace.failure = "rejected", "It does not parse.", Failure("compile-error", "No.")
    for kernels in (trace.kernels, []):
        trace.kernels = kernels
        page = show(trace)
        page.keyboard.press("ArrowRight")
        expect(page.locator(".qd-verdict")).to_contain_text("rejected It does not parse.")


def test_many_kernels_start_with_a_table_that_sorts_and_opens_them(show):
    trace = trace_of([Listing([Op(0, Form("ret", "ret"), (), NOWHERE, 0, None)], [""])])
    verdicts = ["agrees", "undecided", "agrees", "miscompiled", "agrees"]
    steps = trace.kernels[0].steps
    trace.kernels = [
        Kernel(f"k{at}", f"<i>k{at}", steps, {}, launch_count=at, verdict=verdict)
        for at, verdict in enumerate(verdicts)
    ]
    page = show(trace)
    names = page.locator(".qd-overview tbody button")
    expect(names).to_have_text([f"<i>k{at}" for at in (3, 1, 0, 2, 4)])
    page.get_by_role("button", name="Launches").click()
    expect(names).to_have_text([f"<i>k{at}" for at in (4, 3, 2, 1, 0)])
    names.first.click()
    expect(page.locator(".qd-overview tr[aria-current=true]")).to_contain_text("k4")
    assert page.get_by_label("Kernel", exact=True).evaluate("select => select.selectedIndex") == 4


def test_a_verdict_that_is_not_complete_is_not_green(show):
    trace = explore("@qd.kernel\ndef draw() -> qd.f32:\n    return qd.random()\ndraw()")
    header = show(trace).locator(".qd-verdict")
    expect(header.locator(".qd-badge")).to_have_text("! agrees, in part")
    expect(header).to_contain_text("The real run was left out, because it draws random numbers")
    expect(header).to_have_class(re.compile("qd-tone-unsure"))
