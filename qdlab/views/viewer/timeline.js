// The list of steps, under their stages and phases, each with its size of change and its check result.

import { choices, fill, h } from "./dom.js";
import { isChord } from "./keyboard.js";
import { MEASURES, secondsOf } from "./measures.js";
import { CHECKS, counted, duration, phase, place as placeOf, printable } from "./phrases.js";
import { Rows } from "./rows.js";
import { sizeOf } from "./tracefile.js";

const NAMES = Object.fromEntries(Object.entries(MEASURES).map(([key, { name }]) => [key, name]));
const UNTIMED = "The compiler gave no times for these passes.";

let timelines = 0;

export class Timeline {
  #place;
  #id = `qd-step-${timelines++}-${Math.random().toString(36).slice(2)}`;
  #rows = new Rows(
    "steps",
    { tabindex: 0, role: "listbox", "aria-label": "Steps" },
    20,
    (at) => this.#row(this.#items[at]),
    (at) => this.#key(at),
  );
  #items = [];
  #unfolded = new Set();
  #largest = 1;
  #measures = choices("Measure", NAMES, (measure) => this.#place.set({ measure }));
  #total = h("span.dim.label");
  #current = null;
  #none = h("p.dim.none", { role: "status" });

  constructor(place) {
    this.#place = place;
    const filter = h("input", {
      type: "search",
      placeholder: "Search passes",
      "aria-label": "Search passes",
      oninput: () => place.set({ filter: filter.value }),
      onkeydown: (event) => {
        if (event.key === "Enter" && !isChord(event)) place.go(place.neighbour(1) ?? place.neighbour(1, false, -1));
      },
    });
    const all = h("input", { type: "checkbox", onchange: () => place.set({ allSteps: all.checked }) });
    const head = h(
      "div.bar",
      null,
      filter,
      h("label", { title: "List the steps that changed nothing, too" }, all, "All"),
    );
    const foot = h("div.bar.measures", null, this.#measures.element, this.#total);
    this.element = h("nav.timeline", { "aria-label": "Timeline" }, head, this.#none, this.#rows.element, foot);
  }

  dispose() {
    this.#rows.dispose();
  }

  draw() {
    const { trace, kernel, step, measure } = this.#place;
    this.#largest = kernel.steps.reduce((most, each) => Math.max(most, MEASURES[measure].of(each, trace.ir)), 0) || 1;
    this.#measures.choose(measure);
    const seconds = secondsOf(kernel.steps);
    const totals = { size: "lines", time: seconds > 0 && duration(seconds) };
    fill(this.#total, totals[measure]);
    this.#items = this.#list();
    const at = this.#items.findIndex((item) => item.step === step);
    const current = `${measure} ${this.#nameOf(step)}`;
    this.#rows.show(this.#items.length, current === this.#current ? null : at);
    this.#rows.element.setAttribute("aria-activedescendant", `${this.#id}-${step.number}`);
    this.#current = current;
    this.element.dataset.measure = measure;
    const lack = this.#lack();
    this.#none.hidden = !lack;
    if (lack) fill(this.#none, lack);
  }

  /** What to say where there are no times, or of a search that lists no step. */
  #lack() {
    const place = this.#place;
    const { steps } = place.kernel;
    if (place.measure === "time" && !secondsOf(steps)) return UNTIMED;
    if (!place.filter.trim() || steps.some((step) => place.stopsAt(step))) return null;
    const unchanged = steps.filter((step) => place.matches(step)).length;
    return unchanged ? `No match, but for ${counted(unchanged, "unchanged step")}; tick All.` : "No pass matches.";
  }

  /** It outlasts an edition of the trace. */
  #nameOf(step) {
    return `${step.number} ${this.#place.kernel.label}`;
  }

  #list() {
    const place = this.#place;
    const groups = [];
    for (const step of place.kernel.steps) {
      const first = groups.at(-1)?.[0];
      if (first?.stage === step.stage && phase(first) === phase(step)) groups.at(-1).push(step);
      else groups.push([step]);
    }
    const items = [];
    let stage = null;
    for (const steps of groups) {
      const [first] = steps;
      const listed = steps.filter((step) => place.stopsAt(step) || step === place.step || step === place.against);
      if (place.filter.trim() && !listed.length) continue;
      if (first.stage !== stage) items.push({ stage: (stage = first.stage) });
      const open = this.#unfolded.has(this.#nameOf(first));
      const last = items.at(-1);
      if (!listed.length && !open && last.quiet)
        last.quiet.push(steps); // a run of idle phases takes one row
      else
        items.push({
          first,
          steps,
          open,
          folded: steps.length - listed.length,
          quiet: listed.length || open ? null : [steps],
        });
      for (const step of open ? steps : listed) items.push({ step });
    }
    return items;
  }

  #key(at) {
    const { edition, kernel, step: current, against, measure } = this.#place;
    const { step, stage, first, open, folded, quiet } = this.#items[at];
    const state = step
      ? [step.number, step === current, step === against]
      : [at, stage, first?.number, open, folded, quiet?.length];
    return `${edition} ${measure} ${state} ${kernel.label}`;
  }

  #row(item) {
    if (item.step) return this.#stepRow(item.step);
    if (!item.first) return h("div.row.stage", { role: "presentation" }, printable(item.stage));
    const { first, open, quiet } = item;
    const folded = quiet ? quiet.flat().length : item.folded;
    const onclick = () => {
      for (const [each] of quiet ?? [[first]]) this.#unfolded[open ? "delete" : "add"](this.#nameOf(each));
      this.#place.set({});
    };
    const name = quiet?.length > 1 ? `${first.phase} and ${quiet.length - 1} more` : phase(first);
    const title = folded ? `${name}: ${open ? "fold" : "list"} ${counted(folded, "unchanged step")}` : name;
    const seconds = this.#place.measure === "time" ? secondsOf(quiet?.flat() ?? item.steps) : 0;
    return h(
      "div.row.phase",
      { role: "presentation", title, onclick },
      h("span.label", null, printable(name)),
      seconds > 0 && h("span.size", null, duration(seconds)),
      folded > 0 && h("span", null, open ? "▾" : `${folded} ▸`),
    );
  }

  #stepRow(step) {
    const place = this.#place;
    const check = CHECKS.get(step.check);
    const guilty = step.number === place.kernel.guilty;
    const measure = MEASURES[place.measure];
    const amount = measure.of(step, place.trace.ir);
    const onclick = ({ shiftKey }) =>
      shiftKey ? place.set({ against: step === place.against ? null : step }) : place.go(step);
    const attributes = {
      id: `${this.#id}-${step.number}`,
      role: "option",
      "aria-selected": String(step === place.step),
      "data-step": step.number,
      title: `${step.name} (${placeOf(step)}). Shift-click to compare against it.`,
      style: { "--qd-share": `${100 * measure.share(amount, this.#largest)}%` },
      onclick,
    };
    return h(
      `div.row.step.${guilty ? "guilty" : ""}.${sizeOf(step) ? "" : "dim"}`,
      attributes,
      h("span.ordinal", null, step.number),
      h("span.label", null, printable(step.name)),
      guilty && h("span.tag.bad", null, "guilty"),
      step === place.against && h("span.tag", null, "base"),
      step.number === place.kernel.edited && h("span.tag.altered", null, "edited"),
      measure.label(amount, step),
      h(`span.check.${check?.tone ?? ""}`, { title: check?.words, "aria-label": check?.words }, check?.symbol),
    );
  }
}
