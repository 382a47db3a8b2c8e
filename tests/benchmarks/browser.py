"""How quickly the viewer paints and steps: `python tests/benchmarks/browser.py [PROGRAM.py | TRACE.qdtrace]`.

The default is `mpm3d.py`. The trace is timed as it is, and then with every listing ten times as long.
The exit status is 1 if a figure misses its target.
"""

import gc
import json
import statistics
import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace

import qdlab
from qdlab.ir.model import NOWHERE, Listing
from qdlab.views import output

HERE = Path(__file__).resolve().parent
sys.path[0] = str(HERE.parent)  # this file would otherwise hide the folder of the same name

from browser import driving  # noqa: E402

MPM3D = HERE.parents[2] / "shared" / "cases" / "quadrants" / "mpm3d.py"
STOPWATCH = HERE.parent / "browser" / "stopwatch.js"
PAUSE_MS = 150
"""Between keys. The viewer uses such a pause to work out the next diff, so a run with none is timed too."""


def enlarged(trace, times):
    """Each listing repeated, with new identities, so that every diff grows as much as its steps."""
    listings = {part for kernel in trace.kernels for step in kernel.steps for part in step.parts}
    span = 1 + max(op.id for listing in listings for op in listing.ops)
    copies = {}

    def copy(op, by):
        parent = op.parent if op.parent == NOWHERE else op.parent + by
        return op._replace(id=op.id + by, operands=tuple(use + by for use in op.operands), parent=parent)

    def longer(listing):
        for op in listing.ops:
            if id(op) not in copies:
                copies[id(op)] = [copy(op, span * at) for at in range(times)]
        return Listing([copies[id(op)][at] for at in range(times) for op in listing.ops], list(listing.names) * times)

    new = {listing: longer(listing) for listing in listings}
    kernels = [
        replace(kernel, steps=[replace(step, parts=tuple(map(new.get, step.parts))) for step in kernel.steps])
        for kernel in trace.kernels
    ]
    return replace(trace, kernels=kernels)


def opened(browser, path):
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.add_init_script(path=STOPWATCH)
    page.goto(path.as_uri())
    return page


def measure(browser, trace, path):
    qdlab.html(trace, path)
    changed = sum(bool(step.changes) for step in trace.worst.steps)
    figures = {"lines": max(sum(map(len, step.parts)) for step in trace.worst.steps), "steps": changed - 1}
    paints = []
    for _ in range(5):
        page = opened(browser, path)
        paints.append(page.evaluate("stopwatch.firstPaint"))
        page.close()
    figures["first paint"] = statistics.median(paints)
    for name, pause in (("step", PAUSE_MS), ("held key", 0)):
        page = opened(browser, path)
        page.evaluate("stopwatch.firstPaint")
        page.keyboard.press("Home")
        page.evaluate("stopwatch.lastKey")
        times = []
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
        for _ in range(changed - 1):
            page.wait_for_timeout(pause)
            page.keyboard.press("ArrowRight")
            times.append(page.evaluate("stopwatch.lastKey"))
        assert page.get_by_label("Next step").get_attribute("aria-disabled") == "true"
        figures |= {f"{name}, median": statistics.median(times), f"{name}, worst": max(times)}
        if pause:  # unlike the others, this figure hardly depends on what else the machine is doing
            metrics = {each["name"]: each["value"] for each in devtools.send("Performance.getMetrics")["metrics"]}
            figures["step, mean CPU"] = 1000 * metrics["TaskDuration"] / len(times)
        page.close()
    return figures


def main(program=MPM3D):
    gc.disable()
    trace = qdlab.explore(Path(program))
    with tempfile.TemporaryDirectory() as folder, driving.chromium() as browser:
        real, large = (measure(browser, each, Path(folder, "trace.html")) for each in (trace, enlarged(trace, 10)))
    print(f"{'times in ms':<18}{'as it is':>10}{'ten times':>11}{'ratio':>7}")
    for name in real:
        print(f"{name:<18}{real[name]:>10,.0f}{large[name]:>11,.0f}{large[name] / real[name]:>7.2f}")
    print(f"It adds {len(json.dumps(output.of(trace).bundle())) // 1000:,} kB to a notebook.")
    targets = {
        "first paint within 1 s": real["first paint"] <= 1000,
        "the median step within 50 ms": real["step, median"] <= 50,
        "the worst step within 200 ms": real["step, worst"] <= 200,
        "ten times the IR at most twice as slow": large["step, median"] <= 2 * real["step, median"],
    }
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    return not all(targets.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
