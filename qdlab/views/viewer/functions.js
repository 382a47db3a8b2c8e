// A table of a kernel's device functions: what each needs of the GPU, and how long it ran there.

import { fill, h } from "./dom.js";
import { counted, duration, grouped, printable } from "./phrases.js";

const bytes = (count) => `${grouped(count)} B`;
const known = (value, show = String) => (value === null || value === undefined ? null : show(value));

const COLUMNS = {
  Function: (each) => each.name,
  Target: (each) => each.target || null,
  Time: (each) => known(each.seconds, duration),
  Threads: (each) => known(each.threads),
  Registers: (each) => known(each.registers),
  Occupancy: (each) => known(each.occupancy, (share) => `${Math.round(100 * share)}%`),
  Shared: (each) => known(each.shared, (size) => bytes(size + each.dynamic_shared)),
  Stack: (each) => known(each.stack, bytes),
  "Spill stores": (each) => known(each.spill_stores, bytes),
  "Spill loads": (each) => known(each.spill_loads, bytes),
};

export class Functions {
  element = h("details.overview.functions", { hidden: true });
  #place;
  #kernel = null;

  constructor(place) {
    this.#place = place;
  }

  draw() {
    const { kernel } = this.#place;
    if (kernel === this.#kernel) return;
    const isSame = kernel?.label === this.#kernel?.label && !this.element.hidden;
    this.#kernel = kernel;
    const functions = (kernel?.functions ?? []).filter((each) => each.registers !== null || each.seconds !== null);
    this.element.hidden = !functions.length;
    if (!isSame) this.element.open = functions.length <= 3;
    const columns = Object.entries(COLUMNS).filter(([, text]) => functions.some((each) => text(each) !== null));
    const row = (tag, cells) =>
      h(
        "tr",
        null,
        cells.map((cell) => h(tag, null, printable(cell ?? ""))),
      );
    const head = row(
      "th",
      columns.map(([heading]) => heading),
    );
    const rows = functions.map((each) =>
      row(
        "td",
        columns.map(([, text]) => text(each)),
      ),
    );
    fill(
      this.element,
      h("summary", null, counted(functions.length, "device function")),
      h("div.scrolls", null, h("table", null, h("thead", null, head), h("tbody", null, rows))),
    );
  }
}
