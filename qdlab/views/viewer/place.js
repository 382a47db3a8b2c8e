// Where the reader is in a trace. Every pane draws from it, and changes it through `set`.

import { Diffs } from "./diff.js";
import { TONES } from "./phrases.js";
import { baseline, opening, sizeOf } from "./tracefile.js";

export class Place {
  tab = "diff";
  /** The layout that the reader chose, if any, and whether there is room for two columns. */
  chosenLayout = null;
  wide = true;
  whole = false;
  allSteps = false;
  /** Words that a step's name or phase must hold. */
  filter = "";
  /** The step that diffs are against, in place of each step's own parent. */
  against = null;
  /** The selected identity, and the lit source line as an index into `ir.locations`. */
  value = null;
  location = -1;
  /** Counts the requests to bring the selection into sight. */
  reveal = 0;
  #changed;

  constructor(trace, changed) {
    this.trace = trace;
    this.diffs = new Diffs(trace.ir);
    this.#changed = changed;
    const rank = (kernel) => (kernel.steps.length ? [...TONES.keys()].indexOf(kernel.verdict) : TONES.size);
    this.kernel = trace.kernels.reduce((worst, each) => (worst && rank(worst) <= rank(each) ? worst : each), null);
    this.step = this.kernel?.steps[opening(this.kernel)] ?? null;
  }

  get layout() {
    return this.chosenLayout ?? (this.wide ? "split" : "unified");
  }

  set(changes) {
    Object.assign(this, changes);
    this.#changed();
  }

  open(kernel, number = opening(kernel)) {
    const cleared = kernel === this.kernel ? {} : { against: null, value: null, location: -1 };
    this.set({ ...cleared, kernel, step: kernel.steps[number] ?? kernel.steps.at(-1) ?? null });
  }

  /** The identities that the verdict rests on, if this is the step that it is about. */
  get evidence() {
    return this.step.number === opening(this.kernel) ? this.kernel.evidence : [];
  }

  diffAt(step, alone = false) {
    return this.diffs.between(alone ? null : (this.against ?? baseline(this.kernel, step)), step);
  }

  /** Select a value, and light its source line. `more` changes with it. */
  select(value, more = null) {
    const { old, now } = this.diffAt(more?.step ?? this.step);
    const body = [now, old].find((each) => value !== null && each.lineOf(value) >= 0);
    const location = body ? body.where(body.lineOf(value)) : -1;
    this.set({ value, location, ...(more && { ...more, reveal: this.reveal + 1 }) });
  }

  /** Whether the timeline lists a step without being unfolded, and the arrow keys stop at it. */
  stopsAt(step) {
    const notable = this.allSteps || sizeOf(step) > 0 || step.number === this.kernel.guilty;
    if (!notable || !this.filter) return notable;
    const text = `${step.number} ${step.stage} ${step.phase} ${step.name}`.toLowerCase();
    return this.filter
      .toLowerCase()
      .split(/\s+/)
      .every((word) => text.includes(word));
  }

  neighbour(direction, everyStep = false, from = this.step.number) {
    const { steps } = this.kernel;
    for (let at = from + direction; steps[at]; at += direction)
      if (everyStep || this.stopsAt(steps[at])) return steps[at];
    return null;
  }

  go(step) {
    if (step) this.set({ step });
  }
}
