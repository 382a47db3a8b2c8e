// Finds the values for the reader's place: among those that the trace keeps, or else by asking the notebook's kernel.
// Nothing is asked until the reader has moved, so opening a trace runs nothing.

import { Reading, Snapshot } from "./reading.js";
import { partingsOf } from "./tracefile.js";

/** A held key passes many steps, and only the one that it stops at is run. */
const REST = 120;
const REMEMBERED = 8;
const TAKES = "a notebook's running kernel";

const isSameCode = (a, b) => Boolean(a && b) && `${a.parts}` === `${b.parts}`;

export class Watch {
  /** The values to draw, if any; why some are lacking; and whether they are about to give way to others. */
  reading = null;
  lack = "";
  isPending = false;
  /** The numbers of the launches that the notebook's kernel can run again, once it has said. */
  #launches = new WeakMap();
  #place;
  #ask;
  #wanted = null;
  #drawnDiff = null;
  #answers = new Map();
  #waiting = 0;

  constructor(place, ask) {
    this.#place = place;
    this.#ask = ask;
  }

  dispose() {
    clearTimeout(this.#waiting);
    this.#wanted = null;
  }

  get launches() {
    const { kernel } = this.#place;
    return this.#launches.get(kernel) ?? kernel.launches.map(({ number }) => number);
  }

  update() {
    const place = this.#place;
    const { trace, kernel, step, point, isLive, held } = place;
    const isOn = place.showsValues && (place.tab === "diff" || place.tab === "data");
    const mayRun = isLive && held && !trace.checking;
    const wanted = isOn && JSON.stringify([place.edition, place.diffName, point.launch, point.turns, mayRun]);
    if (wanted === this.#wanted) return;
    this.#wanted = wanted;
    clearTimeout(this.#waiting);
    if (!isOn) return this.#take(null, "");
    const steps = [place.baseOf(step), step];
    const kept = steps.map((each) => this.#kept(each));
    const isWhole = steps.every((each, side) => !each || kept[side]);
    if (isWhole || !mayRun) return this.#take(kept, this.#why(kept[1]));
    if (this.#answers.has(wanted)) return this.#take(...this.#answers.get(wanted));
    if (this.#drawnDiff !== place.diffAt(step)) this.#take(kept, "");
    this.isPending = true;
    const request = { kernel: trace.kernels.indexOf(kernel), steps: steps.map((each) => each?.number ?? null) };
    const run = () => this.#fetch(wanted, kernel, { ...request, launch: point.launch, turns: point.turns });
    this.#waiting = setTimeout(run, this.reading ? 0 : REST);
  }

  #take(sides, lack) {
    this.#drawnDiff = sides && this.#place.diffAt(this.#place.step);
    this.reading = sides?.some(Boolean) ? new Reading(this.#drawnDiff, sides, this.#place.kernel.divergence) : null;
    this.lack = lack;
    this.isPending = false;
  }

  /** A step that changed nothing has the values of the one before. */
  #kept(step) {
    const { trace, kernel, point } = this.#place;
    const snapshots = partingsOf(kernel)[point.parting]?.snapshots ?? [];
    const found = snapshots.find((each) => isSameCode(kernel.steps[each.step], step));
    return found ? new Snapshot(found, trace.blobs) : null;
  }

  /** Why there are no values, or with those that were kept, no others. */
  #why(isKept) {
    const { trace, kernel, step, isLive } = this.#place;
    if (trace.checking) return "The values come with the verdict.";
    if (isLive) return "";
    if (isKept) return "Other iterations take a running kernel.";
    const instead = `\`qdlab FILE --values ${step.number}\` prints them`;
    if (partingsOf(kernel).length)
      return `Only the values at the divergence were saved. Others are found by running again, which takes ${TAKES}; ${instead}.`;
    if (kernel.divergence) return "This trace was saved without its values.";
    return `Values are found by running again, which takes ${TAKES}; ${instead}.`;
  }

  async #fetch(wanted, kernel, request) {
    let answer;
    try {
      const { snapshots, blobs, lack, launches } = await this.#ask("values", request);
      answer = [snapshots.map((each) => each && new Snapshot(each, blobs)), lack];
      this.#launches.set(kernel, launches);
      this.#answers.set(wanted, answer);
      if (this.#answers.size > REMEMBERED) this.#answers.delete(this.#answers.keys().next().value);
    } catch (error) {
      answer = [[null, null], error.message];
    }
    if (wanted !== this.#wanted) return;
    this.#take(...answer);
    this.#place.adapt({});
  }
}
