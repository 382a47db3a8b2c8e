"""The table of device functions."""

from playwright.sync_api import expect

from qdlab.trace import DeviceFunction, Kernel, Trace


def test_each_kernel_shows_what_is_known_of_its_functions(show):
    functions = [
        DeviceFunction("<b>k</b>", "sm_90", 128, 40, 0.75, 1024, 512),
        DeviceFunction("timed", seconds=2.5e-6),
        DeviceFunction("never assembled", threads=32),
    ]
    kernels = [Kernel("a", "a", [], {}, functions=functions), Kernel("b", "b", [], {})]
    page = show(Trace("none", "0", "none", {}, kernels, "cpu"))
    assert [row.split("\t") for row in page.locator(".qd-functions tr").all_inner_texts()] == [
        ["Function", "Target", "Time", "Threads", "Registers", "Occupancy", "Shared"],
        ["<b>k</b>", "sm_90", "", "128", "40", "75%", "1,536 B"],
        ["timed", "", "2.5 µs", "", "", "", ""],
    ]
    page.get_by_label("Kernel", exact=True).select_option(index=1)
    expect(page.locator(".qd-functions")).to_be_hidden()
