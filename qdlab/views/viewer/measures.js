// What the timeline shows of each step: the size of its change, the size of its IR, or the time that its pass took.

import { h } from "./dom.js";
import { duration, grouped, size } from "./phrases.js";
import { sizeOf } from "./tracefile.js";

/** A pass that changed nothing is worth a row if it took this share of the kernel's time. */
const SLOW = 0.02;

const figure = (text) => h("span.size", null, text);

/** `of` is a step's amount, `share` the length of its bar from 0 to 1, and `label` what its row says. */
export const MEASURES = {
  changes: {
    name: "Changes",
    of: sizeOf,
    share: (amount, most) => Math.log1p(amount) / Math.log1p(most),
    label: (_, step) => size(step.changes),
  },
  size: {
    name: "Size",
    of: (step, ir) => ir.lengthOf(step.parts),
    share: (amount, most) => amount / most,
    label: (amount) => figure(grouped(amount)),
  },
  time: {
    name: "Time",
    of: (step) => step.seconds ?? 0,
    share: (amount, most) => amount / most,
    label: (amount, step) => step.seconds != null && figure(duration(amount)),
  },
};

export function secondsOf(steps) {
  return steps.reduce((sum, step) => sum + (step.seconds ?? 0), 0);
}

const totals = new WeakMap();

export function isSlow(step, kernel) {
  if (!totals.has(kernel)) totals.set(kernel, secondsOf(kernel.steps));
  return step.seconds > SLOW * totals.get(kernel);
}
