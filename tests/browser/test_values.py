"""What a page shows of values, times and registers, with no kernel to ask."""

import re

import pytest
from browser.driving import at_step
from playwright.sync_api import expect
from views import samples

import qdlab
from qdlab.views import excerpt, sharing


def test_a_page_opens_at_the_divergence_and_says_why_it_has_no_other_values(show):
    trace = samples.diverged()
    page = show(trace)
    at_step(page, 1)
    listing = page.locator(".qd-listing")
    expect(listing.locator("[data-op='6'] .qd-parts")).to_have_text(["1.5", "inf"])
    expect(listing.locator(".qd-parting")).to_have_text(["cause", "cause", "effect", "effect"])
    expect(page.locator(".qd-lack")).to_have_text("Other iterations take a running kernel.")
    assert [each.get_attribute("data-op") for each in listing.locator(".qd-idle").all()] == ["7", "8", "8"]
    by_line = ["3 ⇒ 2", "(3) ⇒ (2)", "← 1.5 ⇒ inf", "True ⇒ not run", ""]
    expect(page.locator(".qd-source .qd-held")).to_have_text(by_line)
    expect(page.locator(".qd-source .qd-idle")).to_have_attribute("data-line", "5")
    expect(page.get_by_role("group", name="loop at line 2")).to_contain_text("3 turns before, 2 after")
    listing.locator("[data-op='4']").first.click()
    expect(page.locator(".qd-inspector figcaption")).to_have_text(["before", "after", "difference"])

    page.get_by_label("Layout").select_option("unified")
    lines = excerpt.with_values(trace, trace.kernel(), trace.kernel().snapshots).lines
    expect(listing.locator(".qd-held")).to_have_text(["" if line.held.is_idle else line.held.text for line in lines])

    page.locator("[role=option][data-step='2']").click()
    expect(listing.locator("[data-op='6'] .qd-held")).to_have_text("← inf")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".qd-lack")).to_contain_text("Only the values at the divergence were saved.")
    expect(listing.locator("[data-op='10'] .qd-held")).to_have_text("")
    page.get_by_role("button", name="Divergence").click()
    at_step(page, 1)
    page.get_by_role("switch", name="Skip pass").click()
    expect(page.locator(".qd-skipping")).to_contain_text("--skip pass1")
    expect(page.get_by_role("switch", name="Skip pass")).not_to_be_checked()
    page.keyboard.press("e")
    expect(page.locator(".qd-editor")).to_contain_text("--edit 1=FILE")

    page = show(sharing.without_arrays(trace))
    page.keyboard.press("v")
    expect(page.locator(".qd-lack")).to_have_text("This trace was saved without its values.")


def test_a_line_in_another_loop_at_other_indices_is_not_said_to_differ(show):
    page = show(samples.fused(0))
    expect(page.locator("[data-op='3'] .qd-held")).to_have_text(["← 8", "← 7 (0)"])
    expect(page.get_by_role("group", name="loop at line 2, before")).to_be_visible()
    expect(page.locator(".qd-parts")).to_have_count(0)
    expect(show(samples.fused(1)).locator(".qd-listing .qd-parts")).to_have_text(["8", "7"])


def test_the_lines_that_the_divergence_pairs_are_compared_though_they_are_other_operations(show):
    pytest.importorskip("torch_mlir")
    module = """
        func.func @f(%x: i32, %out: memref<1xi32>) {
          %c0 = arith.constant 0 : index
          %twice = arith.addi %x, %x : i32
          affine.store %twice, %out[0] : memref<1xi32>
          return
        }
    """
    trace = qdlab.explore(module, passes="symbol-dce", args=[3, [0]])
    text = trace.kernel().steps[1].text.replace("addi", "subi").replace("affine.", "memref.").replace("[0]", "[%c0]")
    trace = qdlab.edit(trace, 1, text)
    expect(show(trace).locator(".qd-listing .qd-parts")).to_have_text(["6", "0"])
    lines = excerpt.with_values(trace, trace.kernel(), trace.kernel().snapshots).lines
    assert [line.held.text for line in lines if line.held.differs] == ["← 6", "← 0 (0)"]


def test_times_sizes_registers_and_spills_are_shown_and_so_is_an_altered_run(show):
    trace = samples.long_diffs()
    first, second, last = trace.kernel().steps
    first.seconds, second.seconds = 0.25, 0.75
    last.live, last.local = (-1, *[3] * 499, 40, *[3] * 69), {300: "spill", 400: "spill", 7: "local"}
    trace.kernel().edited, trace.skipped = 2, ("licm",)
    page = show(trace)
    at_step(page, 2)
    expect(page.locator(".qd-badge")).to_have_text(["○ unchecked", "edited", "pass skipped"])
    page.keyboard.press("t")
    expect(page.locator(".qd-step .qd-size")).to_have_text(["600", "600", "570"])
    page.keyboard.press("t")
    expect(page.locator(".qd-steps .qd-size")).to_have_text(["1 s", "250 ms", "750 ms"])
    page.get_by_role("button", name="at most 40 live registers").click()
    expect(page.locator(".qd-cursor .qd-peak")).to_have_text("40")
    for line in (330, 430):
        page.get_by_role("button", name="2 spill instructions").click()
        expect(page.locator(".qd-cursor")).to_contain_text(re.compile(f"work{line}spill$"))


def test_an_old_file_that_left_something_out_agrees_in_part(show):
    trace = samples.long_diffs()
    trace.verdict = trace.kernel().verdict = "agrees"
    trace.kernel().message = "Every step agrees. The real run was left out."
    expect(show(trace).locator(".qd-badge")).to_have_text("! agrees, in part")
