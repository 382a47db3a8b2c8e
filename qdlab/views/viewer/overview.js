// A sortable table of a trace's kernels, the worst on top. With many kernels it comes first.

import { button, fill, h } from "./dom.js";
import { TONES, counted, duration, grouped, printable } from "./phrases.js";
import { verdictsOf } from "./sides.js";

const OPEN_FROM = 5;

export class Overview {
  #place;
  #trace = null;
  #rows;
  #count = h("summary");
  #head = h("tr");
  #body = h("tbody");
  #sorting = { column: 0, reversed: false };
  #drawn = null;
  // Each column has its heading, its sort key and its text. Numbers sort with the largest first.
  #columns = [
    ["Verdict", ({ kernel }) => [...TONES.keys()].indexOf(kernel.verdict), ({ kernel }) => this.#verdict(kernel)],
    ["Kernel", ({ kernel }) => kernel.label, ({ kernel }) => this.#name(kernel)],
    ["Launches", ({ kernel }) => -kernel.launch_count, ({ kernel }) => grouped(kernel.launch_count)],
    ["Compile time", ({ kernel }) => -kernel.compile_seconds, ({ kernel }) => duration(kernel.compile_seconds)],
    ["Most lines of IR", ({ lines }) => -lines, ({ lines }) => grouped(lines)],
  ];

  constructor(place) {
    this.#place = place;
    this.element = h(
      "details.overview",
      { open: place.trace.kernels.length >= OPEN_FROM },
      this.#count,
      h("div.scrolls", null, h("table", null, h("thead", null, this.#head), this.#body)),
    );
  }

  #list({ kernels, ir }) {
    this.element.hidden = kernels.length < 2;
    this.#rows = (this.element.hidden ? [] : kernels).map((kernel) => ({
      kernel,
      lines: kernel.steps.reduce((most, step) => Math.max(most, ir.lengthOf(step.parts)), kernel.absent),
    }));
    fill(this.#count, counted(kernels.length, "kernel"));
    this.#sort();
  }

  #verdict(kernel) {
    return verdictsOf(kernel, this.#trace);
  }

  #name(kernel) {
    return button(printable(kernel.label), printable(kernel.message), () => this.#place.open(kernel), "link");
  }

  #sort() {
    const { column, reversed } = this.#sorting;
    const key = this.#columns[column][1];
    const order = (a, b) => (key(a) < key(b) ? -1 : key(a) > key(b) ? 1 : 0) * (reversed ? -1 : 1);
    const choose = (at) => () => {
      this.#sorting = { column: at, reversed: at === column && !reversed };
      this.#sort();
      this.#head.children[at].firstChild.focus();
    };
    const falling = column > 1 !== reversed;
    fill(
      this.#head,
      this.#columns.map(([heading], at) =>
        h(
          "th",
          { "aria-sort": at === column && (falling ? "descending" : "ascending") },
          button(heading + (at === column ? (falling ? " ▾" : " ▴") : ""), "Sort", choose(at), "link"),
        ),
      ),
    );
    for (const row of this.#rows) {
      row.element ??= h(
        "tr",
        null,
        this.#columns.map(([, , text]) => h("td", null, text(row))),
      );
    }
    this.#body.replaceChildren();
    for (const { element } of this.#rows.toSorted(order)) this.#body.append(element);
  }

  draw() {
    if (this.#trace !== this.#place.trace) this.#list((this.#trace = this.#place.trace));
    if (this.#drawn === this.#place.kernel) return;
    this.#drawn = this.#place.kernel;
    for (const { kernel, element } of this.#rows) element.setAttribute("aria-current", kernel === this.#drawn);
  }
}
