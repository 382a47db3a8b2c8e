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

/** The rows of a diff, as far as they have been merged. */
class Merged {
  count = 0;
  oldEnd = 0;
  newEnd = 0;

  constructor(most) {
    this.left = new Int32Array(most);
    this.right = new Int32Array(most);
  }

  /** Give a row of its own to each line before these. */
  skipTo(was, line) {
    while (this.oldEnd < was) this.#put(this.oldEnd++, -1);
    while (this.newEnd < line) this.#put(-1, this.newEnd++);
  }

  pair(was, line) {
    this.skipTo(was, line);
    this.#put(this.oldEnd++, this.newEnd++);
  }

  #put(was, line) {
    this.left[this.count] = was;
    this.right[this.count++] = line;
  }
}

export class Diff {
  #rows;
  /** Each old line's new one, or -1. */
  #heirs;
  /** The old lines of the operations that kept their order and their parent. */
  #anchors = new Int32Array();

  constructor(old, now) {
    this.old = old;
    this.now = now;
    /** The kind of change at each line of the two steps. */
    this.before = new Uint8Array(old.length);
    this.after = new Uint8Array(now.length);
    this.changes = { removed: 0, added: 0, moved: 0, replaced: 0 };
    /** For each source location, whether an operation from it changed. */
    this.touched = new Uint8Array(now.ir.locations.length);
    this.#heirs = new Int32Array(old.length).fill(-1);
    if (old.length) this.#compare();
  }

  // A step can have a million lines, so each loop over all of them is kept to plain reads of typed arrays.
  #compare() {
    const { role } = this.now.ir;
    const [olds, news] = [this.old.entries, this.now.entries];
    const twins = this.#pair();
    const [heirs, anchors] = [this.#heirs, this.#anchors];
    for (let was = 0; was < olds.length; was++) {
      if (heirs[was] < 0 && !(role[olds[was]] & DECOR)) this.#mark(REMOVED, was, -1);
    }
    for (let line = 0, next = 0; line < news.length; line++) {
      const entry = news[line];
      const was = twins[line];
      const isAnchor = next < anchors.length && anchors[next] === was;
      if (isAnchor) next++;
      if ((isAnchor && olds[was] === entry) || role[entry] & DECOR) continue;
      if (was < 0) this.#mark(ADDED, -1, line);
      else if (!isAnchor && !(role[entry] & CONSTANT)) this.#mark(MOVED, was, line);
      else if (olds[was] !== entry && !this.#alike(olds[was], entry)) this.#mark(REPLACED, was, line);
    }
  }

  /** Find the heirs and the anchors, and give each new line's old one, or -1. */
  #pair() {
    const { id, role, parent } = this.now.ir;
    const [old, olds, news, heirs] = [this.old, this.old.entries, this.now.entries, this.#heirs];
    const twins = new Int32Array(news.length);
    const stayed = new Int32Array(news.length);
    let count = 0;
    for (let line = 0; line < news.length; line++) {
      const entry = news[line];
      const was = (twins[line] = old.lineOf(id[entry]));
      if (was < 0) continue;
      heirs[was] = line;
      if (!(role[entry] & UNPLACED) && (olds[was] === entry || parent[olds[was]] === parent[entry]))
        stayed[count++] = was;
    }
    this.#anchors = longestRising(stayed.subarray(0, count));
    return twins;
  }

  #mark(kind, was, line) {
    if (was >= 0) this.before[was] = kind;
    if (line >= 0) this.after[line] = kind;
    const location = line >= 0 ? this.now.where(line) : this.old.where(was);
    if (location >= 0) this.touched[location] = 1;
    this.changes[KINDS[kind]]++;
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
    const [heirs, anchors] = [this.#heirs, this.#anchors];
    const rows = new Merged(heirs.length + this.now.length);
    for (let at = 0; at < anchors.length; at++) {
      const was = anchors[at];
      if (rows.oldEnd < was) this.#pairUnplaced(rows, was, heirs[was]);
      rows.pair(was, heirs[was]);
    }
    if (rows.oldEnd < heirs.length) this.#pairUnplaced(rows, heirs.length, this.now.length);
    rows.skipTo(heirs.length, this.now.length);
    return { left: rows.left.subarray(0, rows.count), right: rows.right.subarray(0, rows.count) };
  }

  /** Before the next anchor, constants and punctuation stand side by side as far as their order allows. */
  #pairUnplaced(rows, oldStop, newStop) {
    const kept = [];
    for (let line = rows.newEnd; line < newStop; line++) {
      const was = this.old.lineOf(this.now.id(line));
      if (was >= rows.oldEnd && was < oldStop && this.after[line] !== MOVED) kept.push(was);
    }
    for (const was of longestRising(kept)) rows.pair(was, this.#heirs[was]);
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
