// Where the reader is in a trace. Every pane draws from it, and changes it through `set`.

import { Diffs } from "./diff.js";
import { holdsTokenGraph } from "./graph_choice.js";
import { isSlow } from "./measures.js";
import { TONES } from "./phrases.js";
import { mergedTurns } from "./reading.js";
import { baseline, opening, partingsOf, sizeOf } from "./tracefile.js";

const NOWHERE = Object.freeze({ launch: null, turns: null });
const points = new WeakMap();

function pointAt(kernel, parting) {
  const found = partingsOf(kernel)[parting];
  if (found && !points.has(found)) {
    const turns = mergedTurns(found.snapshots);
    points.set(found, { launch: found.snapshots[0].launch, turns, parting });
  }
  return found ? points.get(found) : NOWHERE;
}

export class Place {
  tab = "diff";
  /** The layout that the reader chose, if any, and whether there is room for two columns. */
  chosenLayout = null;
  wide = true;
  whole = false;
  allSteps = false;
  /** A key of `MEASURES`. */
  measure = "changes";
  /** Words that a step's name or phase must hold. */
  filter = "";
  kernel = null;
  step = null;
  /** The step that diffs are against, in place of each step's own parent. */
  against = null;
  /** The selected identity, and the lit source line as an index into `ir.locations`. */
  value = null;
  location = -1;
  /** Counts the requests to bring the selection into sight. */
  reveal = 0;
  /** Whether the reader has made this place their own. If not, a verdict may lead to its step. */
  held = false;
  /** Whether a running kernel can be asked. */
  isLive = false;
  /** Whether the reader wants values, if they have said. */
  wantsValues = null;
  /** Counts the traces that have been shown here. */
  edition = 0;
  /** By label, where the reader left each kernel, in terms that outlast the trace's objects. */
  #visits = new Map();
  /** By label, the point of the run that the reader chose. */
  #points = new Map();
  #changed;
  /** Half a pane would hide the ends of lines with tensor types, which is where most of their changes are. */
  #hasLongLines = false;

  constructor(trace, changed) {
    this.#changed = changed;
    this.#take(trace);
  }

  get layout() {
    return this.chosenLayout ?? (this.wide && !this.#hasLongLines ? "split" : "unified");
  }

  /** At first, wherever the trace keeps some. A comparison's steps cannot be run. */
  get showsValues() {
    return !this.trace.is_comparison && (this.wantsValues ?? partingsOf(this.kernel).length > 0);
  }

  /** Where values are from, as `{ launch, turns }`. Null is the first. `parting` is its place in `partingsOf`. */
  get point() {
    return this.#points.get(this.kernel.label) ?? pointAt(this.kernel, 0);
  }

  /** Show the values at that point. `more` changes with it. */
  watchAt(point, more = {}) {
    this.#points.set(this.kernel.label, point);
    this.set({ wantsValues: true, ...more });
  }

  /** Go to the step and the point where the values part, or to the cause of that. */
  goToParting(at) {
    const step = this.kernel.steps[this.kernel.divergence.step];
    const there = { step, against: null, tab: "diff", value: null, location: -1, reveal: this.reveal + 1 };
    this.watchAt(pointAt(this.kernel, at), there);
  }

  /** If the values part at this step, the operations at which they do, as `{ id, side, name }`: the cause first. */
  get parted() {
    const { divergence } = this.kernel;
    if (divergence?.step !== this.step.number) return [];
    const named = (name) => (divergence[name]?.ops ?? []).map((id, side) => ({ id, side, name }));
    return ["cause", "effect"].flatMap(named).filter(({ id }) => id !== null);
  }

  /** The identities that the verdict is about, the most telling first. */
  get telling() {
    return [...this.parted.map(({ id }) => id), ...this.evidence];
  }

  /** Names the diff that is shown. A later edition of the trace has the same name for it. */
  get diffName() {
    return JSON.stringify([this.kernel.label, this.step.number, this.against?.number]);
  }

  /** The kernel that the trace opens on: the first with the worst verdict. */
  get openingKernel() {
    const hasSteps = (kernel) => kernel.steps.length > 0;
    const rank = (kernel) => (hasSteps(kernel) ? [...TONES.keys()].indexOf(kernel.verdict) : TONES.size);
    return this.trace.kernels.reduce((worst, each) => (worst && rank(worst) <= rank(each) ? worst : each), null);
  }

  /** A change by the reader. */
  set(changes) {
    this.adapt({ ...changes, held: true });
  }

  /** A change of circumstances. */
  adapt(changes) {
    Object.assign(this, changes);
    this.#changed();
  }

  /** Take the reader's kernel and preferences from the place in another run. */
  inherit(other) {
    const { chosenLayout, wide, whole, measure, kernel } = other;
    Object.assign(this, { chosenLayout, wide, whole, measure, held: true });
    const same = this.trace.kernels.find(({ label }) => label === kernel.label);
    if (same) this.#enter(same);
    if (!other.showsValues || !same || this.kernel.divergence) return;
    // An edit that mends the fault is then seen at the point where that was.
    const { launch, turns } = other.point;
    this.#points.set(kernel.label, { launch, turns });
    this.wantsValues = true;
    const [file, line] = (kernel.divergence?.cause ?? kernel.divergence?.effect)?.where ?? [];
    this.location = this.#locationOf({ file, line });
  }

  /** Go to a kernel, where it was left; or to its step with that number. */
  open(kernel, number) {
    this.#leave();
    this.#enter(kernel, number);
    this.set({});
  }

  /** Go on in a later edition of the trace: with its verdict, or with other kernels' steps. */
  renew(trace) {
    if (this.held) this.#leave();
    this.#take(trace);
    this.#changed();
  }

  #take(trace) {
    this.trace = trace;
    this.diffs = new Diffs(trace.ir);
    this.edition++;
    this.#hasLongLines = trace.ir.forms.some(({ text }) => text.includes("tensor<"));
    const same = this.held && trace.kernels.find(({ label }) => label === this.kernel?.label);
    const kernel = same || this.openingKernel;
    if (kernel) this.#enter(kernel);
    else this.kernel = this.step = null;
    const isGraph = this.step && kernel.guilty === null && holdsTokenGraph(trace.ir, this.step);
    if (!this.held) this.tab = isGraph && !trace.is_comparison ? "control" : "diff";
  }

  #leave() {
    const { kernel, step, against, value, location, trace } = this;
    if (!step) return;
    const where = trace.ir.locations[location];
    this.#visits.set(kernel.label, { step: step.number, against: against?.number, value, where });
  }

  #enter(kernel, number) {
    const visit = { ...this.#visits.get(kernel.label), ...(number !== undefined && { step: number }) };
    const { step = opening(kernel), against, value = null, where } = visit;
    if (!kernel.steps.length) this.#visits.set(kernel.label, visit); // for when they have been fetched
    this.kernel = kernel;
    this.step = kernel.steps[step] ?? kernel.steps.at(-1) ?? null;
    this.against = kernel.steps[against] ?? null;
    this.value = value;
    this.location = this.#locationOf(where);
  }

  #locationOf(where) {
    return this.trace.ir.locations.findIndex(({ file, line }) => file === where?.file && line === where.line);
  }

  /** The identities that the verdict rests on, if this is the step that it is about. */
  get evidence() {
    return this.step.number === opening(this.kernel) ? this.kernel.evidence : [];
  }

  /** The step that a step's diff is against. In a comparison, a step of the first side stands alone. */
  baseOf(step) {
    if (this.against) return this.against;
    return this.trace.is_comparison && step.number % 2 === 0 ? null : baseline(this.kernel, step);
  }

  diffAt(step, alone = false) {
    return this.diffs.between(alone ? null : this.baseOf(step), step);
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
    const { kernel } = this;
    const isSingledOut = step.number === kernel.guilty || step.number === kernel.edited;
    const notable =
      this.allSteps || sizeOf(step) > 0 || isSingledOut || (this.measure === "time" && isSlow(step, kernel));
    return notable && this.matches(step);
  }

  matches(step) {
    if (!this.filter) return true;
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
