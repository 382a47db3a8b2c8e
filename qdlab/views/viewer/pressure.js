// What a line of machine code costs: the registers that are live there, and whether it goes to local memory.

import { h } from "./dom.js";
import { counted } from "./phrases.js";

const MEANINGS = new Map([
  ["local", "This instruction uses local memory"],
  ["spill", "This instruction spills a register, or reloads one"],
]);
const peaks = new WeakMap();

function peakOf(step) {
  if (!peaks.has(step))
    peaks.set(
      step,
      step.live.reduce((most, count) => Math.max(most, count), 0),
    );
  return peaks.get(step);
}

/** A gutter with the count of live registers over a bar. Nothing for a step that has no counts. */
export function liveRegisters(step, line) {
  if (!step?.live?.length) return null;
  const count = step.live[line];
  if (!(count >= 0)) return h("span.live");
  const isPeak = count > 0 && count === peakOf(step);
  const title = `${counted(count, "live register")}${isPeak ? ", the most in this step" : ""}`;
  const style = { "--qd-share": `${(100 * count) / (peakOf(step) || 1)}%` };
  return h(`span.live.${isPeak ? "peak" : ""}`, { title, style }, String(count));
}

export function localMark(step, line) {
  const kind = step?.local?.[line];
  return MEANINGS.has(kind) && h(`span.tag.${kind}`, { title: MEANINGS.get(kind) }, kind);
}

/** What there is to find in a step, as `{ words, lines }`. */
export function costsOf(step) {
  const costs = [];
  if (step.live?.length && peakOf(step)) {
    const lines = step.live.flatMap((count, line) => (count === peakOf(step) ? [line] : []));
    costs.push({ words: `at most ${counted(peakOf(step), "live register")}`, lines });
  }
  for (const [kind, noun] of [
    ["spill", "spill instruction"],
    ["local", "local memory access"],
  ]) {
    const lines = Object.keys(step.local ?? {}).filter((line) => step.local[line] === kind);
    if (lines.length) costs.push({ words: counted(lines.length, noun), lines: lines.map(Number) });
  }
  return costs;
}
