// Puts the panes together around one trace, and gives them the keys.

import { Address } from "./address.js";
import { choices, h } from "./dom.js";
import { Editor } from "./editor.js";
import { Functions } from "./functions.js";
import { Graph } from "./graph.js";
import { holdsTokenGraph } from "./graph_choice.js";
import { Heading } from "./heading.js";
import { Inspector } from "./inspector.js";
import { isChord } from "./keyboard.js";
import { Listing } from "./listing.js";
import { MEASURES } from "./measures.js";
import { Options } from "./options.js";
import { Overview } from "./overview.js";
import { Place } from "./place.js";
import { Results } from "./results.js";
import { SCROLLED } from "./rows.js";
import { Skipping } from "./skipping.js";
import { Source } from "./source.js";
import { Timeline } from "./timeline.js";
import { Verdict } from "./verdict.js";
import { Watch } from "./watch.js";

const TABS = {
  diff: "IR",
  tasks: "Tasks",
  control: "Control",
  data: "Data",
  results: "Results",
  options: "Options",
  edit: "Edit",
};

const NARROWEST_SPLIT = 960;

export class Stepper {
  #always;
  #withSteps;
  #panes;
  #address;
  #fullWindow;
  #skipping;
  #watch;
  #nextRun;
  #tabs = choices("View", TABS, (tab) => this.place.set({ tab }));
  #work;
  #preparing = 0;
  #resizes = new ResizeObserver(([{ contentRect }]) => {
    const wide = contentRect.width >= NARROWEST_SPLIT;
    if (contentRect.width && wide !== this.place.wide) this.place.adapt({ wide });
  });

  /**
   * `changed` is called in place of drawing whenever the place changes. `graphviz` lays a graph out, and `ask` puts a
   * request about this trace to the notebook's kernel. `edit` and `skip` make another run, and `nextRun` shows one.
   * There is an `unskip` only in the view that `skip` made, and there may be no `fullWindow`.
   */
  constructor(trace, { changed, graphviz, ask, edit, skip, unskip, nextRun, fullWindow, hasAddress }) {
    const place = (this.place = new Place(trace, changed));
    this.#fullWindow = fullWindow;
    this.#nextRun = nextRun;
    this.#address = hasAddress ? new Address(place, Object.keys(TABS)) : null;
    const watch = (this.#watch = new Watch(place, ask));
    this.#skipping = new Skipping(place, skip, unskip);
    const heading = new Heading(place, this.#skipping.tools, [this.#address?.tools, fullWindow?.newButton()]);
    const [timeline, source, inspector] = (this.#withSteps = [
      new Timeline(place),
      new Source(place, watch),
      new Inspector(place, watch),
    ]);
    const graph = new Graph(place, graphviz);
    const [diff, results, options] = [new Listing(place, watch), new Results(place, ask), new Options(place)];
    const editor = new Editor(place, edit);
    this.#panes = { diff, tasks: graph, control: graph, data: graph, results, options, edit: editor };
    const above = [
      this.#address,
      new Verdict(place),
      new Overview(place),
      new Functions(place),
      heading,
      this.#skipping,
    ];
    this.#always = above.filter(Boolean);
    const panes = [diff, graph, results, options, editor];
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
    for (const use of ["input", SCROLLED]) this.element.addEventListener(use, () => (place.held = true));
    this.#resizes.observe(this.element);
  }

  dispose() {
    this.#resizes.disconnect();
    this.#watch.dispose();
    clearTimeout(this.#preparing);
    for (const pane of [...this.#always, ...this.#withSteps, ...Object.values(this.#panes)]) pane.dispose?.();
    this.element.remove();
  }

  followAddress() {
    this.#address?.follow();
  }

  draw() {
    const { trace, step, tab } = this.place;
    for (const pane of this.#always) pane.draw();
    this.#work.hidden = !step;
    if (!step) return;
    this.#watch.update();
    this.#work.classList.toggle("qd-watching", this.place.showsValues);
    this.#work.classList.toggle("qd-pending", this.#watch.isPending);
    this.element.dataset.step = step.number;
    this.#work.dataset.tab = tab;
    this.#tabs.choose(tab);
    this.#tabs.rename("control", holdsTokenGraph(trace.ir, step) ? "Tokens" : TABS.control);
    const current = this.#panes[tab];
    for (const pane of Object.values(this.#panes)) pane.element.hidden = pane.tools.hidden = pane !== current;
    for (const pane of [...this.#withSteps, current]) pane.draw();
    this.#prepare([1, -1]);
  }

  /** While the reader looks at one step, work out its neighbours. */
  #prepare([direction, ...rest]) {
    clearTimeout(this.#preparing);
    if (!direction) return;
    this.#preparing = setTimeout(() => {
      const step = this.place.step && this.place.neighbour(direction);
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
    if (isChord(event) || event.defaultPrevented) return;
    const typing = event.target.matches("select, textarea, input:not([type=checkbox])");
    if (typing && event.key === "Escape") {
      event.preventDefault(); // a search box would lose its text
      return this.element.focus({ preventScroll: true });
    }
    const keys = { ...this.#windowKeys(), ...(this.place.step && this.#stepKeys(event)) };
    if (typing || !Object.hasOwn(keys, event.key) || !keys[event.key]) return;
    event.preventDefault();
    keys[event.key]();
  }

  #windowKeys() {
    const { place } = this;
    const toggle = () => this.#fullWindow?.toggle();
    const hasSelection = place.step && (place.value !== null || place.location >= 0);
    return {
      f: toggle,
      r: this.#nextRun,
      Escape: hasSelection ? () => place.select(null) : this.#fullWindow?.isOn && toggle,
    };
  }

  #stepKeys({ target, shiftKey }) {
    const { place } = this;
    const move = (direction) => () => place.go(place.neighbour(direction, shiftKey));
    const inListing = (act) => () => {
      place.set({ tab: "diff" });
      act(this.#panes.diff);
    };
    const measures = Object.keys(MEASURES);
    const scrolls = target.closest(".qd-scrolls");
    return {
      ArrowLeft: move(-1),
      ArrowRight: move(1),
      ArrowUp: !scrolls && move(-1),
      ArrowDown: !scrolls && move(1),
      Home: () => place.go(place.neighbour(1, shiftKey, -1)),
      End: () => place.go(place.neighbour(-1, shiftKey, place.kernel.steps.length)),
      g: () => place.go(place.kernel.steps[place.kernel.guilty]),
      b: () => place.set({ against: place.against ? null : place.step }),
      t: () => place.set({ measure: measures[(measures.indexOf(place.measure) + 1) % measures.length] }),
      e: () => (place.set({ tab: "edit" }), this.#panes.edit.focus()),
      v: () => place.set({ wantsValues: !place.showsValues, tab: "diff" }),
      S: () => this.#skipping.toggle(),
      n: inListing((listing) => listing.nextChange(1)),
      p: inListing((listing) => listing.nextChange(-1)),
      "/": inListing((listing) => listing.focusFind()),
      ...Object.fromEntries(Object.keys(TABS).map((tab, at) => [at + 1, () => place.set({ tab })])),
      ...this.#panes[place.tab].keys,
    };
  }
}
