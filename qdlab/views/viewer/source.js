// The user's source. It marks the lines whose operations a step changed, and lights the selected one.

import { band, plainCode } from "./code.js";
import { h } from "./dom.js";
import { printable } from "./phrases.js";
import { Rows } from "./rows.js";

const HINT = "Source. Up and down light a line's operations.";

function languageOf(file, trace) {
  if (file.endsWith(".ll") || (file === trace.main && trace.compiler.toLowerCase() === "llvm")) return "llvm";
  return file.endsWith(".mlir") || /^\s*(func\.func|module)\s.*\{/m.test(trace.sources[file]) ? "mlir" : "python";
}

export class Source {
  #place;
  #rows = new Rows(
    "source",
    { tabindex: 0, role: "group", "aria-label": HINT },
    18,
    (at) => this.#row(at),
    (at) => this.#key(at),
  );
  #files;
  #file = null;
  #lines = [];
  #language;
  /** For each line number of the file, its index in `ir.locations`. */
  #locations = new Map();
  #diff = null;
  #lit = -1;

  constructor(place) {
    this.#place = place;
    const names = Object.keys(place.trace.sources);
    const onchange = () => this.#show(names[this.#files.selectedIndex], 1);
    this.#files = h(
      "select",
      { "aria-label": "Source file", onchange },
      names.map((name) => h("option", null, printable(name))),
    );
    const bar = h(
      "div.bar",
      null,
      h("b", null, "Source"),
      names.length > 1 ? this.#files : h("span.dim", null, printable(names[0] ?? "")),
    );
    this.element = h("section.source-pane", null, bar, this.#rows.element);
    this.#rows.element.addEventListener("keydown", (event) => this.#pressed(event));
  }

  dispose() {
    this.#rows.dispose();
  }

  draw() {
    const { trace, kernel, step, location } = this.#place;
    const diff = this.#place.diffAt(step);
    const { locations } = trace.ir;
    let target = location !== this.#lit ? locations[location] : null;
    if (!target && diff !== this.#diff) {
      const blamed = (step.number === kernel.guilty || !this.#diff) && kernel.locations[0];
      const touched = locations.filter((_, at) => diff.touched[at]);
      const own = touched.filter(({ file }) => file === trace.main).sort((a, b) => a.line - b.line);
      const first = () => locations[diff.now.where(diff.now.entries.findIndex((entry) => trace.ir.where[entry] >= 0))];
      target = blamed ? { file: blamed[0], line: blamed[1] } : (own[0] ?? touched[0] ?? (this.#diff ? null : first()));
    }
    [this.#diff, this.#lit] = [diff, location];
    const known = target && Object.hasOwn(trace.sources, target.file);
    this.#show(known ? target.file : (this.#file ?? trace.main), known ? target.line : null);
  }

  #show(file, line) {
    const { trace } = this.#place;
    if (file !== this.#file) {
      this.#file = file;
      this.#lines = Object.hasOwn(trace.sources, file) ? trace.sources[file].trimEnd().split(/\r\n|\r|\n/) : [];
      this.#language = languageOf(file, trace);
      this.#locations = new Map(
        trace.ir.locations.flatMap((each, at) => (each.file === file ? [[each.line, at]] : [])),
      );
      this.#files.selectedIndex = Object.keys(trace.sources).indexOf(file);
      const widest = this.#lines.reduce((most, text) => Math.max(most, text.length), 0);
      this.#rows.overhang(`${Math.min(widest, 2000) + 10}ch - 100%`);
    }
    this.#rows.show(this.#lines.length, line === null ? null : line - 1);
  }

  #key(at) {
    const location = this.#locations.get(at + 1);
    const { kernel, location: lit } = this.#place;
    return `${at} ${location === lit} ${this.#diff.touched[location]} ${this.#file} ${kernel.label}`;
  }

  #row(at) {
    const place = this.#place;
    const location = this.#locations.get(at + 1);
    const blamed = place.kernel.locations.some(([file, line]) => file === this.#file && line === at + 1);
    const changed = this.#diff.touched[location];
    const onclick = () =>
      getSelection().isCollapsed && this.#light(location === place.location ? -1 : (location ?? -1));
    return h(
      `div.row.line.${location === place.location ? "lit" : ""}.${changed ? "touched" : ""}`,
      { "data-where": location, "data-line": at + 1, onclick },
      h("span.gutter", { style: band(place.trace.ir.locations[location]) }, at + 1),
      h("span.sign", { title: changed ? "This step changed operations from this line" : null }, changed ? "~" : " "),
      h("span.clip", null, h("span.text", null, plainCode(this.#language, this.#lines[at]))),
      blamed && h("span.tag.bad", { title: "The verdict names this line" }, "◀"),
    );
  }

  #light(location) {
    this.#place.set({ location, value: null, tab: "diff", reveal: this.#place.reveal + (location >= 0) });
  }

  #pressed(event) {
    const direction = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!direction) return;
    const lines = [...this.#locations.keys()].sort((a, b) => (a - b) * direction);
    const at = lines.findIndex((line) => this.#locations.get(line) === this.#place.location);
    if (at + 1 < lines.length) this.#light(this.#locations.get(lines[at + 1]));
    event.preventDefault();
    event.stopPropagation();
  }
}
