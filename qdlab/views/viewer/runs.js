// The traces in one viewer: the original, and those that the reader made from it by an edit or by skipping a pass.

import { button, fill, h } from "./dom.js";
import { sentence, verdictOf } from "./phrases.js";

/**
 * A run is `{ stepper, name, ask }`. One that was made here also has the `token` by which the kernel knows its trace,
 * the run that is its `origin`, and perhaps the pass that it `skipped`.
 */
export class Runs {
  element = h("nav.bar.runs", { "aria-label": "Runs", hidden: true });
  current = null;
  #all = [];
  #shown;
  #closed;

  /** `shown` and `closed` are called with a run when that has happened to it. */
  constructor(shown, closed) {
    this.#shown = shown;
    this.#closed = closed;
  }

  get original() {
    return this.#all[0] ?? null;
  }

  [Symbol.iterator]() {
    return this.#all.values();
  }

  add(run) {
    this.#all.push(run);
    this.show(run);
  }

  /** A run that has been closed stands for the original. */
  show(run) {
    this.current = this.#all.includes(run) ? run : this.original;
    for (const each of this.#all) each.stepper.element.hidden = each !== this.current;
    this.draw();
    this.#shown(this.current);
  }

  /** The next run, and after the last the original. */
  turn() {
    this.show(this.#all[this.#all.indexOf(this.current) + 1]);
  }

  close(run) {
    this.#all = this.#all.filter((each) => each !== run);
    this.show(run === this.current ? run.origin : this.current);
    run.stepper.dispose();
    this.#closed(run);
  }

  clear() {
    for (const { stepper } of this.#all) stepper.dispose();
    this.#all = [];
    this.current = null;
    this.draw();
  }

  draw() {
    this.element.hidden = this.#all.length < 2;
    fill(this.element, !this.element.hidden && this.#all.map((run) => this.#tab(run)));
  }

  #tab(run) {
    const { trace } = run.stepper.place;
    const judged = trace.is_comparison ? trace.sides[1] : trace;
    const label = [sentence(run.name), judged && !trace.checking && [" ", verdictOf(judged)]];
    const opens = button(label, "Show this run (r)", () => this.show(run));
    opens.setAttribute("aria-pressed", run === this.current);
    const closes = run !== this.original && button("×", "Close this run", () => this.close(run));
    if (closes) closes.setAttribute("aria-label", `Close ${run.name.replaceAll("`", "")}`);
    return h("span.choices", null, opens, closes);
  }
}
