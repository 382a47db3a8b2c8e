// A step as a tree of operations, and what its pass did to it. It is `Body` and `Scene` of `qdlab/ir/graphs.py`.

import { KINDS, REMOVED } from "./diff.js";
import { clipped, pushed } from "./graphs.js";
import { DEF, Role } from "./packing.js";
import { SIGNS } from "./phrases.js";

const LONGEST_TYPE = 28;

export class Tree {
  ops = [];
  byId = new Map();
  children = new Map();
  #body;

  constructor(body) {
    this.#body = body;
    for (let line = 0; line < body.length; line++) {
      const op = { id: body.id(line), line, form: body.form(line), parent: body.ir.parent[body.entries[line]] };
      if (this.byId.has(op.id)) throw new Error("two operations have one identity");
      this.ops.push(op);
      this.byId.set(op.id, op);
      if (!(op.form.role & Role.DECOR)) pushed(this.children, op.parent, op);
    }
  }

  inside(id) {
    return this.children.get(id) ?? [];
  }

  operands(op) {
    return Array.from(this.#body.operands(op.line));
  }

  where(op) {
    return this.#body.ir.locations[this.#body.where(op.line)];
  }

  /** The operation's line with no indent. A long type before its name would push the rest out of sight. */
  text(op, whole = false) {
    const line = this.#body.text(op.line).slice(this.#body.indent(op.line));
    const space = op.form.text.slice(0, Math.max(op.form.text.indexOf(DEF), 0)).lastIndexOf(" ");
    return space > LONGEST_TYPE && !whole ? `${line.slice(0, 12)}…${line.slice(space - 1)}` : line;
  }

  /** The operation, then those around it, outwards. It is bounded, since a stranger's trace may hold a cycle. */
  *ancestry(id) {
    let op = this.byId.get(id);
    for (let count = 0; op && count < this.ops.length; count++) {
      yield op;
      op = this.byId.get(op.parent);
    }
  }
}

export class Scene {
  /** The kind of each change, by identity. */
  kinds = new Map();
  /** Each removed operation, under the nearest one that is still in its place. */
  goneNear = new Map();

  constructor(diff) {
    this.before = new Tree(diff.old);
    this.after = new Tree(diff.now);
    const removed = this.before.ops.filter((op) => diff.before[op.line] === REMOVED);
    for (const op of removed) this.kinds.set(op.id, "removed");
    for (const op of this.after.ops) if (diff.after[op.line]) this.kinds.set(op.id, KINDS[diff.after[op.line]]);
    const heirs = removed.length ? this.#heirs() : null;
    for (const op of removed) {
      const near = [...this.before.ancestry(op.id)].find(({ id }) => heirs.has(id));
      if (near) pushed(this.goneNear, heirs.get(near.id), op);
    }
  }

  /** For each old operation, itself, or else the next or the last of its siblings that stayed. */
  #heirs() {
    const heirs = new Map();
    for (const siblings of this.before.children.values()) {
      let waiting = [];
      let last = null;
      for (const { id, form } of siblings) {
        waiting.push(id);
        if (!this.after.byId.has(id) || this.kinds.get(id) === "moved" || form.role & Role.CONSTANT) continue;
        last = id;
        for (const each of waiting) heirs.set(each, last);
        waiting = [];
      }
      if (last !== null) for (const each of waiting) heirs.set(each, last);
    }
    return heirs;
  }

  /** The operation's text after the sign of its change. */
  line(op) {
    const kind = this.kinds.get(op.id);
    const tree = kind === "removed" ? this.before : this.after;
    return clipped(`${SIGNS[kind] ?? " "} ${tree.text(op)}`);
  }

  /** The changes among these operations, as in `-3 +1`. Empty if there are none. */
  tally(ops) {
    const counts = { removed: 0, added: 0, moved: 0, replaced: 0 };
    for (const { id } of ops) {
      if (this.kinds.has(id)) counts[this.kinds.get(id)]++;
      counts.removed += this.goneNear.get(id)?.length ?? 0;
    }
    const present = Object.keys(SIGNS).filter((kind) => counts[kind]);
    return present.map((kind) => SIGNS[kind] + counts[kind]).join(" ");
  }
}
