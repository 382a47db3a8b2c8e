// Follows one value through the passes.

import { KINDS, REMOVED } from "./diff.js";
import { baseline, sizeOf } from "./tracefile.js";

/** What happened to an identity, in order: `{ step, kind }`, and for a removal the `successor` that took its uses. */
export function history(ir, diffs, kernel, id) {
  const found = new Map();
  const entryIn = (step) => {
    for (const part of step?.parts ?? []) {
      if (!found.has(part)) found.set(part, search(ir.id, ir.listing(part).entries, id));
      if (found.get(part) >= 0) return found.get(part);
    }
    return -1;
  };
  const events = [];
  for (const step of kernel.steps) {
    const before = baseline(kernel, step);
    const [was, now] = [entryIn(before), entryIn(step)];
    if (was < 0) {
      if (now >= 0) events.push({ step, kind: "added" });
    } else if (sizeOf(step) && (was !== now || step.changes.moved)) {
      const diff = diffs.between(before, step);
      const kind = diff.before[diff.old.lineOf(id)];
      if (kind) events.push({ step, kind: KINDS[kind], successor: kind === REMOVED ? diff.successor(id) : null });
    }
  }
  return events;
}

function search(ids, entries, id) {
  for (let line = 0; line < entries.length; line++) if (ids[entries[line]] === id) return entries[line];
  return -1;
}
