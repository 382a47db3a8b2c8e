// The difference between any two steps, by identity. It gives the same changes and rows as `qdlab/ir/diff.py`.

import { Body } from "./body.js";
import { Role } from "./packing.js";

export const [SAME, REMOVED, ADDED, MOVED, REPLACED] = [0, 1, 2, 3, 4];
export const KINDS = [null, "removed", "added", "moved", "replaced"];
const { CONSTANT, DECOR } = Role;
const UNPLACED = CONSTANT | DECOR;
const REMEMBERED = 6;

function longestRising(numbers) {
  let sorted = true;
  for (let at = 1; sorted && at < numbers.length; at++) sorted = numbers[at - 1] < numbers[at];
  if (sorted) return numbers;
  const tails = new Int32Array(numbers.length);
  const earlier = new Int32Array(numbers.length);
  let length = 0;
  for (let at = 0; at < numbers.length; at++) {
    let low = length && numbers[tails[length - 1]] < numbers[at] ? length : 0;
    for (let high = length; low < high;) {
      const middle = (low + high) >> 1;
      if (numbers[tails[middle]] < numbers[at]) low = middle + 1;
      else high = middle;
    }
    earlier[at] = low ? tails[low - 1] : -1;
    tails[low] = at;
    if (low === length) length++;
  }
  const rising = new Int32Array(length);
  for (let at = tails[length - 1]; length; at = earlier[at]) rising[--length] = numbers[at];
  return rising;
}

export class Diff {
  #rows;

  constructor(old, now) {
    this.old = old;
    this.now = now;
    /** The kind of change at each line of the two steps. */
    this.before = new Uint8Array(old.length);
    this.after = new Uint8Array(now.length);
    this.changes = { removed: 0, added: 0, moved: 0, replaced: 0 };
    /** For each source location, whether an operation from it changed. */
    this.touched = new Uint8Array(now.ir.locations.length);
    if (old.length) this.#compare();
  }

  #compare() {
    const { old, now } = this;
    const { id, role, parent, where } = now.ir;
    const counts = [0, 0, 0, 0, 0];
    const mark = (kind, was, line) => {
      if (was >= 0) this.before[was] = kind;
      if (line >= 0) this.after[line] = kind;
      const location = where[line >= 0 ? now.entries[line] : old.entries[was]];
      if (location >= 0) this.touched[location] = 1;
      counts[kind]++;
    };
    const inOrder = new Uint8Array(old.length);
    const stayed = this.#survivors((was, line) => parent[old.entries[was]] === parent[now.entries[line]]);
    for (const was of longestRising(stayed)) inOrder[was] = 1;
    for (let was = 0; was < old.length; was++) {
      const entry = old.entries[was];
      if (now.lines[id[entry]] < 0 && !(role[entry] & DECOR)) mark(REMOVED, was, -1);
    }
    for (let line = 0; line < now.length; line++) {
      const entry = now.entries[line];
      const was = old.lines[id[entry]];
      if (role[entry] & DECOR) continue;
      if (was < 0) mark(ADDED, -1, line);
      else if (!inOrder[was] && !(role[entry] & CONSTANT)) mark(MOVED, was, line);
      else if (old.entries[was] !== entry && !this.#alike(old.entries[was], entry)) mark(REPLACED, was, line);
    }
    counts.forEach((count, kind) => kind && (this.changes[KINDS[kind]] = count));
  }

  /** In the new order, the old lines of the operations that have a place in both steps and pass a test. */
  #survivors(test) {
    const { old, now } = this;
    const { id, role } = now.ir;
    const found = new Int32Array(now.length);
    let count = 0;
    for (let line = 0; line < now.length; line++) {
      const entry = now.entries[line];
      const was = old.lines[id[entry]];
      if (was >= 0 && !(role[entry] & UNPLACED) && test(was, line)) found[count++] = was;
    }
    return found.subarray(0, count);
  }

  #alike(first, second) {
    const { forms, form, operands, firstOperand } = this.now.ir;
    if (forms[form[first]].shape !== forms[form[second]].shape) return false;
    const value = (body, id) => {
      const made = body.form(body.lineOf(id));
      return made?.role & CONSTANT ? -1 - made.shape : id; // equal constants are equal operands
    };
    for (let at = 0; at < forms[form[first]].uses; at++) {
      const was = value(this.old, operands[firstOperand[first] + at]);
      if (was !== value(this.now, operands[firstOperand[second] + at])) return false;
    }
    return true;
  }

  /** Both steps in full, merged in reading order: each row's line in the old step and in the new one, or -1. */
  get rows() {
    return (this.#rows ??= this.#merge());
  }

  #merge() {
    const { old, now } = this;
    const { id } = now.ir;
    const left = new Int32Array(old.length + now.length);
    const right = new Int32Array(left.length);
    let [count, oldEnd, newEnd] = [0, 0, 0];
    const put = (was, line) => ((left[count] = was), (right[count++] = line));
    const lineNow = (was) => (was < old.length ? now.lines[id[old.entries[was]]] : now.length);
    const upTo = (was) => {
      const line = lineNow(was);
      while (oldEnd < was) put(oldEnd++, -1);
      while (newEnd < line) put(-1, newEnd++);
      if (was < old.length) put(oldEnd++, newEnd++);
    };
    const anchors = longestRising(this.#survivors((_, line) => this.after[line] !== MOVED));
    for (let at = 0; at <= anchors.length; at++) {
      const stop = at < anchors.length ? anchors[at] : old.length;
      if (oldEnd < stop) {
        const kept = [];
        for (let line = newEnd, end = lineNow(stop); line < end; line++) {
          const was = old.lines[id[now.entries[line]]];
          if (was >= oldEnd && was < stop && this.after[line] !== MOVED) kept.push(was);
        }
        for (const was of longestRising(kept)) upTo(was);
      }
      upTo(stop);
    }
    return { left: left.subarray(0, count), right: right.subarray(0, count) };
  }

  /** The value that the users of a removed one now name in its place, if any. */
  successor(id) {
    for (const was of this.old.users(id)) {
      const line = this.now.lineOf(this.old.id(was));
      if (line < 0 || this.now.operands(line).length !== this.old.operands(was).length) continue;
      return this.now.operands(line)[this.old.operands(was).indexOf(id)];
    }
    return null;
  }
}

function remembered(cache, key, make) {
  const value = cache.get(key) ?? make();
  cache.delete(key);
  cache.set(key, value);
  if (cache.size > REMEMBERED) cache.delete(cache.keys().next().value);
  return value;
}

/** The bodies and diffs of one trace. It keeps the latest few. */
export class Diffs {
  #ir;
  #bodies = new Map();
  #diffs = new Map();

  constructor(ir) {
    this.#ir = ir;
  }

  body(step) {
    return remembered(this.#bodies, `${step?.parts}`, () => new Body(this.#ir, step));
  }

  /** With no step `before`, nothing is marked. */
  between(before, after) {
    return remembered(
      this.#diffs,
      `${before?.parts}:${after.parts}`,
      () => new Diff(this.body(before), this.body(after)),
    );
  }
}
