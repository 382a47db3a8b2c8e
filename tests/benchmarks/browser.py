"""How quickly the viewer paints and steps: `python tests/benchmarks/browser.py [PROGRAM.py | TRACE.qdtrace]`.

The default is `mpm3d.py`, on Quadrants 1.3.3.
The trace is timed as it is, and then with every listing ten times as long.
The exit status is 1 if a figure misses its target.
"""

import argparse
import gc
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace

import qdlab
from qdlab.ir.model import NOWHERE, Listing
from qdlab.views import output, sharing

HERE = Path(__file__).resolve().parent
sys.path[0] = str(HERE.parent)  # this file would otherwise hide the folder of the same name

from browser import driving  # noqa: E402

MPM3D = HERE.parent / "cases" / "programs" / "quadrants" / "mpm3d.py"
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


def export(trace, path, checkout=None):
    """The page, as this qdlab writes it or as another checkout does."""
    if checkout is None:
        qdlab.html(trace, path)
        return
    qdlab.save(trace, saved := path.with_suffix(".qdtrace"))
    script = "import qdlab, sys; qdlab.html(qdlab.load(sys.argv[1]), sys.argv[2])"
    subprocess.run([sys.executable, "-c", script, saved, path], cwd=checkout, check=True)


def measure(browser, path, steps):
    figures = {}
    for name, pause in (("step", PAUSE_MS), ("held key", 0)):
        page = opened(browser, path)
        figures["first paint"] = page.evaluate("stopwatch.firstPaint")
        page.keyboard.press("Home")
        page.evaluate("stopwatch.lastKey")
        times = []
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
        for _ in range(steps):
            page.wait_for_timeout(pause)
            page.keyboard.press("ArrowRight")
            times.append(page.evaluate("stopwatch.lastKey"))
        assert page.get_by_label("Next step").get_attribute("aria-disabled") == "true"
        figures |= {f"{name}, median": statistics.median(times), f"{name}, worst": max(times)}
        # Unlike the others, this figure hardly depends on what else the machine is doing.
        metrics = {each["name"]: each["value"] for each in devtools.send("Performance.getMetrics")["metrics"]}
        figures[f"{name}, mean CPU"] = 1000 * metrics["TaskDuration"] / len(times)
        page.close()
    return figures


def tabulate(first, second, headings):
    print(f"{'times in ms':<20}{headings[0]:>12}{headings[1]:>12}{'ratio':>7}")
    for name in first:
        print(f"{name:<20}{first[name]:>12,.0f}{second[name]:>12,.0f}{second[name] / first[name]:>7.2f}")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", nargs="?", type=Path)
    parser.add_argument("--against", metavar="CHECKOUT", type=Path, help="time that checkout's viewer too, in turn")
    parser.add_argument("--repeats", type=int, default=3, help="each figure is the median of so many runs")
    given = parser.parse_args()
    gc.disable()
    trace = qdlab.explore(given.program) if given.program else qdlab.explore(MPM3D, quadrants="1.3.3")
    traces = {"as it is": trace, "ten times": enlarged(trace, 10)}
    steps = sum(bool(step.changes) for step in trace.worst.steps) - 1
    with tempfile.TemporaryDirectory() as folder, driving.chromium() as browser:
        kinds = [(size, checkout) for size in traces for checkout in {None, given.against}]
        pages = {kind: Path(folder, f"{at}.html") for at, kind in enumerate(kinds)}
        for (size, checkout), path in pages.items():
            export(traces[size], path, checkout)
        runs = [{kind: measure(browser, path, steps) for kind, path in pages.items()} for _ in range(given.repeats)]
    figures = {
        kind: {name: statistics.median(run[kind][name] for run in runs) for name in runs[0][kind]} for kind in kinds
    }
    real, large = (figures[size, None] for size in traces)
    tabulate(real, large, list(traces))
    for size in traces if given.against else ():
        tabulate(figures[size, given.against], figures[size, None], ["the other", size])
    print(f"{steps} steps, of up to {sharing.largest_step(trace.worst):,} lines.")
    print(f"It adds {len(json.dumps(output.of(trace).bundle())) // 1000:,} kB to a notebook.")
    targets = {
        "first paint within 1 s": real["first paint"] <= 1000,
        "the median step within 50 ms": real["step, median"] <= 50,
        "the worst step within 200 ms": real["step, worst"] <= 200,
        "ten times the IR at most twice as slow": large["step, median"] <= 2 * real["step, median"],
        "ten times the IR within 50 ms with no pause": large["held key, median"] <= 50,
    }
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    return not all(targets.values())


if __name__ == "__main__":
    sys.exit(main())
