// What the lines of a diff held at one point of a run, and where its two sides differ. `views/reading.py` is its twin.
//
// A line is compared with its counterpart: the same operation on the other side, or else the one whose uses it took
// over or gave up, or that the divergence pairs it with. Values that cannot be set side by side, such as a scalar and
// a vector, are not said to differ. Nor are those of a line that went from one loop to another, unless both are at the
// same indices.

import { unpack } from "./arrays.js";
import { REPLACED } from "./diff.js";
import { Role } from "./packing.js";

export const [BEFORE, AFTER] = [0, 1];

/** One step's snapshot, by identity. */
export class Snapshot {
  #blobs;
  #unpacked = new WeakMap();

  /** `blobs` are the contents of its arrays. */
  constructor({ step, launch, turns, held, idle = [], fault = "" }, blobs) {
    Object.assign(this, { step, launch, turns, fault });
    this.held = new Map(held.map(({ op, gives = [], takes = [] }) => [op, { op, gives, takes }]));
    this.idle = new Set(idle);
    this.#blobs = blobs;
  }

  bytesOf(array) {
    return this.#blobs[array.blob];
  }

  unpack(array) {
    if (!this.#unpacked.has(array)) this.#unpacked.set(array, unpack(array, this.bytesOf(array)));
    return this.#unpacked.get(array);
  }
}

function isSame(a, b) {
  return typeof a === typeof b ? Object.is(a, b) : String(a) === String(b);
}

/** How well an operation stands for its source line. What was hoisted runs even where the line's own store does not. */
function rankOf(role, held, hasFault) {
  if (role & Role.CONSTANT) return 0;
  if (!held) return role & Role.WRITES && !hasFault ? 4 : 1;
  if (held.takes.length || role & Role.WRITES) return 5;
  return held.gives.length ? 3 : 2;
}

export class Reading {
  #diff;
  #pairs;
  #heirs = null;
  #differing = null;
  #byLocation = null;

  /** Either of `sides` may be null. */
  constructor(diff, sides, divergence) {
    this.#diff = diff;
    this.#pairs = [divergence?.effect, divergence?.cause].flatMap((each) => (each ? [each.ops] : []));
    this.sides = sides;
  }

  get isPaired() {
    return this.sides.every(Boolean);
  }

  body(side) {
    return side === BEFORE ? this.#diff.old : this.#diff.now;
  }

  isIdle(side, id) {
    return this.sides[side]?.idle.has(id) ?? false;
  }

  /** The identity of its counterpart on the other side, if it has one. */
  counterpart(side, id) {
    if (this.body(1 - side).lineOf(id) >= 0) return id;
    return (this.#heirs ??= this.#findHeirs())[side].get(id);
  }

  #findHeirs() {
    const { old, now, before } = this.#diff;
    const heirs = [new Map(), new Map()];
    for (let was = before.indexOf(REPLACED); was >= 0; was = before.indexOf(REPLACED, was + 1)) {
      const [olds, news] = [old.operands(was), now.operands(now.lineOf(old.id(was)))];
      for (let at = 0; olds.length === news.length && at < olds.length; at++) {
        if (!heirs[BEFORE].has(olds[at])) heirs[BEFORE].set(olds[at], news[at]);
        if (!heirs[AFTER].has(news[at])) heirs[AFTER].set(news[at], olds[at]);
      }
    }
    for (const pair of this.#pairs.filter((ops) => !ops.includes(null)))
      for (const side of [BEFORE, AFTER]) heirs[side].set(pair[side], pair[1 - side]);
    return heirs;
  }

  /**
   * A line's `{ gives, takes, isStore, isAlone, differs }`, or null if it did not run. Each value is `{ array, other, at }`, with the
   * other side's array, and the place of the first element that differs from it or -1.
   */
  line(side, id) {
    const held = this.sides[side]?.held.get(id);
    if (!held) return null;
    const twin = this.counterpart(side, id);
    const theirs = this.#isOutOfStep(side, id, twin) ? null : this.sides[1 - side]?.held.get(twin);
    const form = this.body(side).form(this.body(side).lineOf(id));
    const isStore = Boolean(form?.role & Role.WRITES) && (held.takes.length === 1 || form.kind.includes("store"));
    // What takes another's place gives the same, from other operands.
    const [gives, takes] = [
      this.#compared(side, held.gives, theirs?.gives),
      this.#compared(side, held.takes, twin === id ? theirs?.takes : isStore && theirs?.takes.slice(0, 1), isStore),
    ];
    const isAlone = twin === id && this.isIdle(1 - side, id);
    return { gives, takes, isStore, isAlone, differs: isAlone || [...gives, ...takes].some(({ at }) => at >= 0) };
  }

  #isOutOfStep(side, id, twin) {
    if (!this.isPaired) return false;
    const [own, theirs] = [this.#loopsAround(side, id), this.#loopsAround(1 - side, twin)];
    const indices = (turns, others) =>
      turns.filter(({ loop }) => !others.some((each) => each.loop === loop)).flatMap((turn) => turn.indices);
    const [first, second] = [indices(own, theirs), indices(theirs, own)];
    return first.length > 0 && second.length > 0 && `${first}` !== `${second}`;
  }

  #loopsAround(side, id) {
    const body = this.body(side);
    const around = new Set();
    for (let at = id; body.lineOf(at) >= 0 && !around.has(at); at = body.ir.parent[body.entries[body.lineOf(at)]])
      around.add(at);
    return this.sides[side].turns.filter(({ loop }) => around.has(loop));
  }

  /** What a store stores comes first, however many indices follow it. */
  #compared(side, arrays, others, isStore = false) {
    const [own, theirs] = [this.sides[side], this.sides[1 - side]];
    return arrays.map((packed, which) => {
      const given = others?.length === arrays.length || (isStore && !which) ? others?.[which] : null;
      const isAlike = given && `${given.shape} ${given.every}` === `${packed.shape} ${packed.every}`;
      const [array, other] = [own.unpack(packed), isAlike ? theirs.unpack(given) : null];
      const isEqual = !other || own.bytesOf(packed) === theirs.bytesOf(given);
      const at = isEqual ? -1 : array.values.findIndex((value, place) => !isSame(value, other.values[place]));
      return { array, other, at };
    });
  }

  /** The identities of the lines that both sides have, and whose values differ. */
  get differing() {
    if (this.#differing) return this.#differing;
    const ids = this.isPaired ? new Set(this.sides.flatMap(({ held }) => [...held.keys()])) : [];
    const bytes = (side, id) => {
      const { gives, takes } = this.sides[side].held.get(id) ?? {};
      return gives && [...gives, ...takes].map((array) => this.sides[side].bytesOf(array)).join();
    };
    const differs = (id) => bytes(BEFORE, id) !== bytes(AFTER, id) && (this.line(AFTER, id) ?? this.line(BEFORE, id));
    return (this.#differing = [...ids].filter((id) => this.#diff.now.lineOf(id) >= 0 && differs(id)?.differs));
  }

  /**
   * What stands for a source line: `{ side, id }` of its last operation to store, branch or loop, or else of its last
   * with a value; `{ isIdle }` if none of its operations ran; or nothing.
   */
  source(location) {
    return (this.#byLocation ??= this.#bySource()).get(location);
  }

  #bySource() {
    const found = new Map();
    const offer = (side, id, held) => {
      const [body, line] = [this.body(side), this.body(side).lineOf(id)];
      if (line < 0) return;
      const rank = rankOf(body.form(line).role, held, Boolean(this.sides[side].fault));
      if (rank >= (found.get(body.where(line))?.rank ?? 0))
        found.set(body.where(line), held ? { side, id, rank } : { isIdle: true, rank });
    };
    this.sides.forEach((snapshot, side) => {
      for (const id of snapshot?.idle ?? []) offer(side, id, null);
      for (const held of snapshot?.held.values() ?? []) offer(side, held.op, held);
    });
    return found;
  }
}

/** The loops of some snapshots, each once, with its `counts` in those that have it. */
export function mergedTurns(snapshots) {
  const merged = new Map();
  for (const turn of snapshots.flatMap((snapshot) => snapshot?.turns ?? [])) {
    const key = `${turn.kind} ${turn.loop}`;
    const earlier = merged.get(key);
    const counts = [...(earlier?.counts ?? []), turn.count];
    const telling = earlier && turn.number >= turn.count ? earlier : turn;
    merged.set(key, { ...telling, count: Math.max(...counts), counts });
  }
  return [...merged.values()];
}
