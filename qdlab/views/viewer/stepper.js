// Puts the panes together around one trace, and gives them the keys.

import { choices, fill, h } from "./dom.js";
import { Functions } from "./functions.js";
import { Graph } from "./graph.js";
import { Heading } from "./heading.js";
import { Inspector } from "./inspector.js";
import { Listing } from "./listing.js";
import { Options } from "./options.js";
import { Overview } from "./overview.js";
import { Place } from "./place.js";
import { Results } from "./results.js";
import { Source } from "./source.js";
import { Timeline } from "./timeline.js";
import { Verdict } from "./verdict.js";

const TABS = { diff: "IR", tasks: "Tasks", control: "Control", data: "Data", results: "Results", options: "Options" };

const NARROWEST_SPLIT = 960;

export class Stepper {
  #always;
  #withSteps;
  #panes;
  #tabs = choices("View", TABS, (tab) => this.place.set({ tab }));
  #work;
  #preparing = 0;
  #resizes = new ResizeObserver(([{ contentRect }]) => {
    const wide = contentRect.width >= NARROWEST_SPLIT;
    if (contentRect.width && wide !== this.place.wide) this.place.set({ wide });
  });

  /** `changed` is called in place of drawing whenever the place changes; `live` gives the link to a kernel. */
  constructor(trace, graphs, { checking, changed, live }) {
    const place = (this.place = new Place(trace, changed));
    const verdict = new Verdict(place, checking);
    const heading = new Heading(place);
    const [timeline, source, inspector] = (this.#withSteps = [
      new Timeline(place),
      new Source(place),
      new Inspector(place),
    ]);
    const graph = new Graph(place, graphs, live);
    const [diff, results, options] = [new Listing(place), new Results(place), new Options(place)];
    this.#panes = { diff, tasks: graph, control: graph, data: graph, results, options };
    const overview = trace.kernels.length > 1 && new Overview(place);
    const functions = trace.kernels.some((kernel) => kernel.functions?.length) && new Functions(place);
    this.#always = [verdict, overview, functions, place.kernel && heading].filter(Boolean);
    const panes = [diff, graph, results, options];
    this.#work = h(
      "div.work",
      null,
      timeline.element,
      h(
        "div.bar.tabs",
        null,
        this.#tabs.element,
        panes.map((pane) => pane.tools),
      ),
      h(
        "div.pane",
        null,
        panes.map((pane) => pane.element),
      ),
      h("div.below", null, source.element, inspector.element),
    );
    const events = { onkeydown: (event) => this.#pressed(event), onpointerover: (event) => this.#hover(event) };
    this.element = h(
      "div.stepper",
      { tabindex: -1, ...events },
      this.#always.map((each) => each.element),
      this.#work,
    );
    this.#resizes.observe(this.element);
  }

  dispose() {
    this.#resizes.disconnect();
    clearTimeout(this.#preparing);
    for (const pane of [...this.#withSteps, ...Object.values(this.#panes)]) pane.dispose?.();
    fill(this.element);
  }

  draw() {
    const { step, tab } = this.place;
    const focused = this.element.matches(":focus-within");
    for (const pane of this.#always) pane.draw();
    this.#work.hidden = !step;
    if (!step) return;
    this.element.dataset.step = step.number;
    this.#work.dataset.tab = tab;
    this.#tabs.choose(tab);
    const current = this.#panes[tab];
    for (const pane of Object.values(this.#panes)) pane.element.hidden = pane.tools.hidden = pane !== current;
    for (const pane of [...this.#withSteps, current]) pane.draw();
    // What had the focus may just have been redrawn or hidden, and the keys must go on working.
    const active = this.element.getRootNode().activeElement;
    if (focused && (!this.element.contains(active) || active.closest("[hidden]")))
      this.element.focus({ preventScroll: true });
    this.#prepare([1, -1]);
  }

  /** While the reader looks at one step, work out its neighbours. */
  #prepare([direction, ...rest]) {
    clearTimeout(this.#preparing);
    if (!direction) return;
    this.#preparing = setTimeout(() => {
      const step = this.place.neighbour(direction);
      if (step) this.#panes.diff.prepare(step);
      this.#prepare(rest);
    }, 40);
  }

  #hover({ target }) {
    const where = target.closest("[data-where]")?.dataset.where;
    for (const line of this.element.querySelectorAll("[data-where]")) {
      line.classList.toggle("qd-near", line.dataset.where === where);
    }
  }

  #pressed(event) {
    const { place } = this;
    const typing = event.target.matches("select, input:not([type=checkbox])");
    if (typing && event.key === "Escape") return this.element.focus({ preventScroll: true });
    if (typing || !place.step || event.ctrlKey || event.metaKey || event.altKey) return;
    const move = (direction) => () => place.go(place.neighbour(direction, event.shiftKey));
    const inListing = (act) => () => {
      if (place.tab !== "diff") place.set({ tab: "diff" });
      act(this.#panes.diff);
    };
    const scrolls = event.target.closest(".qd-scrolls");
    const act = {
      ArrowLeft: move(-1),
      ArrowRight: move(1),
      ArrowUp: !scrolls && move(-1),
      ArrowDown: !scrolls && move(1),
      Home: () => place.go(place.neighbour(1, event.shiftKey, -1)),
      End: () => place.go(place.neighbour(-1, event.shiftKey, place.kernel.steps.length)),
      g: () => place.go(place.kernel.steps[place.kernel.guilty]),
      b: () => place.set({ against: place.against ? null : place.step }),
      n: inListing((listing) => listing.nextChange(1)),
      p: inListing((listing) => listing.nextChange(-1)),
      "/": inListing((listing) => listing.focusFind()),
      Escape: () => place.select(null),
      ...Object.fromEntries(Object.keys(TABS).map((tab, at) => [at + 1, () => place.set({ tab })])),
    }[event.key];
    if (!act) return;
    event.preventDefault();
    event.stopPropagation();
    act();
  }
}
