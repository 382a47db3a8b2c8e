// The user's source. It marks the lines whose operations a step changed, and lights the selected one.

import { band, plainCode } from "./code.js";
import { fill, h } from "./dom.js";
import { isChord } from "./keyboard.js";
import { printable } from "./phrases.js";
import { Rows } from "./rows.js";
import { sourceLines } from "./tracefile.js";
import { bothSides } from "./values.js";

const HINT = "Source. Up and down light a line's operations.";

function languageOf(file, trace) {
  if (/\.(c|cc|cpp|cxx|cu|cuh|h|hpp|rs)$/.test(file)) return "c";
  if (/\.(ttir|ttgir|mlirbc)$/.test(file)) return "mlir";
  if (file.endsWith(".ll") || (file === trace.main && trace.compiler.toLowerCase() === "llvm")) return "llvm";
  if (file === trace.main && trace.compiler === "ptx") return "ptx";
  return file.endsWith(".mlir") || /^\s*(func\.func|module)\s.*\{/m.test(trace.sources[file]) ? "mlir" : "python";
}

export class Source {
  #place;
  #watch;
  /** Counts the readings that have been drawn. */
  #readings = 0;
  #rows = new Rows(
    "source",
    { tabindex: 0, role: "group", "aria-label": HINT },
    18,
    (at) => this.#row(at),
    (at) => this.#key(at),
  );
  #files = h("select", { "aria-label": "Source file", onchange: () => this.#choose() });
  #name = h("span.dim");
  #trace = null;
  #file = null;
  #lines = [];
  #language;
  /** For each line number of the file, its index in `ir.locations`. */
  #locations = new Map();
  #diff = null;
  #drawn = {};

  constructor(place, watch) {
    this.#place = place;
    this.#watch = watch;
    const bar = h("div.bar", null, h("b", null, "Source"), this.#files, this.#name);
    this.element = h("section.source-pane", null, bar, this.#rows.element);
    this.#rows.element.addEventListener("keydown", (event) => this.#pressed(event));
  }

  dispose() {
    this.#rows.dispose();
  }

  draw() {
    const { trace, kernel, step, location, diffName, edition, held } = this.#place;
    const lit = trace.ir.locations[location];
    const before = edition === this.#drawn.edition || held ? this.#drawn : {};
    const { reading } = this.#watch;
    if (reading !== this.#drawn.reading) this.#readings++;
    this.#drawn = { label: kernel.label, diffName, edition, lit, reading };
    this.#diff = this.#place.diffAt(step);
    const isNewKernel = kernel.label !== before.label;
    const isNewlyLit = lit && (isNewKernel || lit.file !== before.lit?.file || lit.line !== before.lit.line);
    let target = isNewlyLit ? lit : null;
    if (!lit && diffName !== before.diffName) target = this.#mostTelling(isNewKernel);
    const known = target && Object.hasOwn(trace.sources, target.file);
    this.#show(known ? target.file : (this.#file ?? trace.main), known ? target.line : null);
  }

  /** The line that the verdict names, or that the step changed; in a kernel just come to, at least its first. */
  #mostTelling(isNewKernel) {
    const { trace, kernel, step } = this.#place;
    const { locations } = trace.ir;
    const [file, line] = kernel.locations[0] ?? kernel.divergence?.effect.where ?? [];
    if (line !== undefined && (isNewKernel || step.number === kernel.guilty)) return { file, line };
    const earliest = (marked) => {
      const found = locations.filter((_, at) => marked[at]);
      return found.filter((each) => each.file === trace.main).sort((a, b) => a.line - b.line)[0] ?? found[0];
    };
    return earliest(this.#diff.touched) ?? (isNewKernel ? this.#firstOfKernel() : null);
  }

  #firstOfKernel() {
    const { trace, kernel, step, diffs } = this.#place;
    for (const each of [step, ...kernel.steps.slice(0, 2)]) {
      const located = diffs.body(each).entries.find((entry) => trace.ir.where[entry] >= 0);
      if (located !== undefined) return trace.ir.locations[trace.ir.where[located]];
    }
    return null;
  }

  #choose() {
    this.#show(Object.keys(this.#trace.sources)[this.#files.selectedIndex], 1);
  }

  #show(file, line) {
    const { trace } = this.#place;
    if (file !== this.#file || trace !== this.#trace) {
      if (trace !== this.#trace) this.#listFiles(Object.keys(trace.sources));
      this.#trace = trace;
      this.#file = file;
      this.#lines = sourceLines(trace, file);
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

  #listFiles(names) {
    fill(
      this.#files,
      names.map((name) => h("option", null, printable(name))),
    );
    fill(this.#name, printable(names[0] ?? ""));
    this.#files.hidden = names.length < 2;
    this.#name.hidden = names.length > 1;
  }

  #key(at) {
    const location = this.#locations.get(at + 1);
    const { edition, kernel, location: lit } = this.#place;
    return `${edition} ${this.#readings} ${at} ${location === lit} ${this.#diff.touched[location]} ${this.#file} ${kernel.label}`;
  }

  #row(at) {
    const place = this.#place;
    const location = this.#locations.get(at + 1);
    const blamed = place.kernel.locations.some(([file, line]) => file === this.#file && line === at + 1);
    const changed = this.#diff.touched[location];
    const { reading } = this.#watch;
    const held = reading?.source(location);
    const onclick = () =>
      getSelection().isCollapsed && this.#light(location === place.location ? -1 : (location ?? -1));
    return h(
      `div.row.line.${location === place.location ? "lit" : ""}.${changed ? "touched" : ""}.${held?.isIdle ? "idle" : ""}`,
      { "data-where": location, "data-line": at + 1, onclick },
      h("span.gutter", { style: band(place.trace.ir.locations[location]) }, at + 1),
      h("span.sign", { title: changed ? "This step changed operations from this line" : null }, changed ? "~" : " "),
      h("span.clip", null, h("span.text", null, plainCode(this.#language, this.#lines[at]))),
      blamed && h("span.tag.bad", { title: "The verdict names this line" }, "◀"),
      reading && bothSides(reading, held?.side, held?.id),
    );
  }

  #light(location) {
    this.#place.set({ location, value: null, tab: "diff", reveal: this.#place.reveal + (location >= 0) });
  }

  #pressed(event) {
    const direction = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!direction || isChord(event)) return;
    const lines = [...this.#locations.keys()].sort((a, b) => (a - b) * direction);
    const at = lines.findIndex((line) => this.#locations.get(line) === this.#place.location);
    if (at + 1 < lines.length) this.#light(this.#locations.get(lines[at + 1]));
    event.preventDefault();
  }
}
