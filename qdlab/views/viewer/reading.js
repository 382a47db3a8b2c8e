// What the lines of a diff held at one point of a run, and where its two sides differ. `views/reading.py` is its twin.
//
// A line is compared with its counterpart: the same operation on the other side, or else the one whose uses it took
// over or gave up. Values that cannot be set side by side, such as a scalar and a vector, are not said to differ.

import { unpack } from "./arrays.js";
import { REPLACED } from "./diff.js";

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

export class Reading {
  #diff;
  #heirs = null;
  #differing = null;
  #byLocation = null;

  /** Either of `sides` may be null. */
  constructor(diff, sides) {
    this.#diff = diff;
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
    return heirs;
  }

  /**
   * A line's `{ gives, takes, differs }`, or null if it did not run. Each value is `{ array, other, at }`, with the
   * other side's array, and the place of the first element that differs from it or -1.
   */
  line(side, id) {
    const held = this.sides[side]?.held.get(id);
    if (!held) return null;
    const twin = this.counterpart(side, id);
    const theirs = this.sides[1 - side]?.held.get(twin);
    // What takes another's place gives the same, from other operands.
    const [gives, takes] = [
      this.#compared(side, held.gives, theirs?.gives),
      this.#compared(side, held.takes, twin === id ? theirs?.takes : null),
    ];
    const isAlone = twin === id && this.isIdle(1 - side, id);
    return { gives, takes, isAlone, differs: isAlone || [...gives, ...takes].some(({ at }) => at >= 0) };
  }

  #compared(side, arrays, others) {
    const [own, theirs] = [this.sides[side], this.sides[1 - side]];
    return arrays.map((packed, which) => {
      const given = others?.length === arrays.length ? others[which] : null;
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
    const offer = (side, id, rank, entry) => {
      const line = this.body(side).lineOf(id);
      const location = line < 0 ? -1 : this.body(side).where(line);
      if (rank >= (found.get(location)?.rank ?? 0)) found.set(location, { ...entry, rank });
    };
    this.sides.forEach((snapshot, side) => {
      for (const id of snapshot?.idle ?? []) offer(side, id, 0, { isIdle: true });
      for (const { op: id, gives, takes } of snapshot?.held.values() ?? [])
        offer(side, id, takes.length ? 3 : gives.length ? 2 : 1, { side, id });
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
