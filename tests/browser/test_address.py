"""The exported page keeps the reader's place in its address."""

import pytest
from browser.driving import at_step, on_tab
from playwright.sync_api import expect
from views import samples


def test_the_address_follows_the_reader_and_leads_back(show):
    page = show(samples.blamed())
    page.get_by_label("Kernel", exact=True).select_option(index=0)
    page.locator("[role=option][data-step='1']").click()
    page.wait_for_url("**#kernel=double&step=1")
    page.locator(".qd-plus .qd-value").first.click()
    definition = page.locator(".qd-definition").inner_text()
    page.keyboard.press("4")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy link").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    link = page.evaluate("navigator.clipboard.readText()")
    page.goto("about:blank")
    page.goto(link)
    at_step(page, 1)
    on_tab(page, "Data")
    expect(page.locator(".qd-definition")).to_have_text(definition)
    page.evaluate("location.hash = '#step=40'")
    at_step(page, 40)
    expect(page.get_by_label("Kernel", exact=True)).to_have_value("✗ drain")


def test_one_kernel_needs_no_name_and_a_refused_clipboard_shows_the_link(show):
    page = show(samples.long_diffs(), "#step=2")
    at_step(page, 2)
    page.keyboard.press("ArrowLeft")
    page.wait_for_url("**.html#step=1")
    page.evaluate("void (navigator.clipboard.writeText = () => Promise.reject())")
    page.get_by_role("button", name="Copy link").click()
    expect(page.get_by_label("Link to this step")).to_have_value(page.url)


@pytest.mark.parametrize(
    ("fragment", "said"),
    [
        ("#step=99999", "The link names step 99999, and drain has steps 0 to"),
        ("#step=-1", "The link names step -1"),
        ("#kernel=%3Cb%3E&step=1", "no kernel called <b>."),
    ],
)
def test_a_link_to_nowhere_says_so_and_opens_as_usual(show, fragment, said):
    page = show(samples.blamed(), fragment)
    expect(page.get_by_role("alert")).to_contain_text(said)
    at_step(page, samples.blamed().guilty.number)
