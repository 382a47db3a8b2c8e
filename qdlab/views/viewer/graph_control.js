// The control-flow graph of a step, from its nested regions or from its labelled blocks.

import { MOST_NODES, clipped, edge, folded, node } from "./graphs.js";
import { NOWHERE, Role } from "./packing.js";
import { grouped } from "./phrases.js";

/** The kind of a function whose blocks fall through. In one, a JUMP that is also a BRANCH may not be taken. */
const ASSEMBLY = "assembly";
const LINES_IN_A_NODE = 7;
const LEAVES = Role.BREAK | Role.CONTINUE | Role.RETURN;
const NOTABLE = Role.LOOP | Role.BRANCH | Role.TASK | Role.LABEL | Role.JUMP | Role.WRITES | LEAVES;

const isSection = (op) => Boolean(op.form.role & Role.SECTION);

/** Regions that do not fit stay closed, as one line each. Those around `focus`, then around changes, open first. */
export function controlGraph(scene, focus) {
  const tree = scene.after;
  const hasLabels = tree.ops.some(({ form }) => form.role & Role.LABEL || form.kind === ASSEMBLY);
  const { blocks, edges, closed } = hasLabels ? labelled(tree) : new Walk(tree, regionsToOpen(scene, focus));
  const nodes = blocks.map((block) => nodeOf(scene, block, closed, focus));
  const centre = blocks.find((block) => block.some(({ id }) => id === focus));
  const note = closed.size ? `Closed regions: ${grouped(closed.size)}.` : "";
  return folded({ nodes, edges, note }, centre?.[0].id, "blocks");
}

function labelled(tree) {
  const blocks = [];
  const fallsTo = new Map();
  for (const holder of functionsOf(tree)) {
    const isAssembly = holder.form.kind === ASSEMBLY;
    tree.inside(holder.id).forEach((op, at) => {
      const before = at ? blocks.at(-1).at(-1).form.role : 0;
      if (at === 0) {
        blocks.push([holder]);
      } else if (op.form.role & Role.LABEL || (isAssembly && before & Role.JUMP)) {
        if (isAssembly && (before & Role.BRANCH || !(before & Role.JUMP))) fallsTo.set(blocks.at(-1)[0].id, op.id);
        blocks.push([]);
      }
      blocks.at(-1).push(op);
    });
  }
  const keys = new Map(blocks.flatMap((block) => block.map(({ id }) => [id, block[0].id])));
  const targets = (block) =>
    block
      .filter((op) => op.form.role & Role.JUMP)
      .flatMap((op) => tree.operands(op))
      .filter((use) => keys.has(use) && tree.byId.get(use).form.role & Role.LABEL)
      .map((use) => keys.get(use));
  const successors = new Map(blocks.map((block) => [block[0].id, targets(block)]));
  for (const [tail, head] of fallsTo) successors.get(tail).push(head);
  const back = backEdges(successors);
  const edges = [...successors].flatMap(([tail, heads]) =>
    heads.map((head, at) => {
      const kind = back.has(`${tail} ${head}`) ? "back" : "flow";
      return edge(tail, head, { kind, label: heads.length === 2 ? ["true", "false"][at] : "" });
    }),
  );
  return { blocks, edges, closed: new Set() };
}

/** The regions that are made of blocks, at any depth: a module holds functions, and no blocks of its own. */
function functionsOf(tree) {
  const ofBlocks = Role.LABEL | Role.JUMP | Role.RETURN;
  const parents = new Set(tree.ops.filter((op) => op.form.role & ofBlocks).map((op) => op.parent));
  return tree.ops.filter(({ id }) => parents.has(id));
}

/** Blocks are not printed in the order in which they run, so only a search can tell a loop from a jump upwards. */
function backEdges(successors) {
  const back = new Set();
  const onPath = new Map();
  const visit = (key) => ({ tail: key, heads: successors.get(key).values() });
  for (const root of successors.keys()) {
    const path = onPath.has(root) ? [] : [visit(root)];
    while (path.length) {
      const { tail, heads } = path.at(-1);
      const { value: head, done } = heads.next();
      onPath.set(tail, !done);
      if (done) path.pop();
      else if (!onPath.has(head)) path.push(visit(head));
      else if (onPath.get(head)) back.add(`${tail} ${head}`);
    }
  }
  return back;
}

function regionsToOpen(scene, focus) {
  const tree = scene.after;
  const budget = MOST_NODES / 4; // a region adds its head, up to two arms, and the block after it
  const changed = [...scene.goneNear.keys(), ...scene.kinds.keys()].filter((id) => tree.byId.has(id));
  const around = [focus, ...changed.slice(0, budget)].flatMap((id) => [...tree.ancestry(id)].reverse());
  const opened = new Set();
  for (const op of [...around, ...descendants(tree, NOWHERE)]) {
    if (opened.size < budget && tree.children.has(op.id) && !isSection(op)) opened.add(op.id);
  }
  return opened;
}

/** Breadth first. */
function descendants(tree, id) {
  const found = new Set(tree.inside(id));
  for (const op of found) for (const child of tree.inside(op.id)) found.add(child);
  return [...found];
}

/** The blocks and edges of nested regions. An *exit* is an edge that still lacks a head, as `{ tail, label }`. */
class Walk {
  blocks = [];
  edges = [];
  closed = new Set();
  #tree;
  #opened;

  constructor(tree, opened) {
    this.#tree = tree;
    this.#opened = opened;
    this.#region(tree.inside(NOWHERE), [], null);
  }

  /** Add the blocks of a run of siblings, entered from `exits`, and give the ways out of it. */
  #region(ops, exits, loop) {
    let block = null;
    for (const op of ops) {
      if (this.#opened.has(op.id)) {
        exits = this.#compound(op, this.#start([op], exits), loop);
        block = null;
        continue;
      }
      if (block) block.push(op);
      else exits = [{ tail: this.#start((block = [op]), exits) }];
      if (this.#tree.children.has(op.id)) {
        this.closed.add(op.id);
      } else if (op.form.role & LEAVES) {
        exits = this.#leave(op, block[0].id, loop);
        block = null;
      }
    }
    return exits;
  }

  #start(block, exits) {
    this.blocks.push(block);
    for (const { tail, label } of exits) this.edges.push(edge(tail, block[0].id, { label }));
    return block[0].id;
  }

  #leave({ form }, key, loop) {
    if (loop && form.role & Role.CONTINUE) this.edges.push(edge(key, loop.head, { kind: "back", label: "continue" }));
    else if (loop && form.role & Role.BREAK) loop.breaks.push({ tail: key, label: "break" });
    return form.role & Role.BREAK && form.uses ? [{ tail: key }] : []; // with an operand, it is conditional
  }

  #compound(op, key, loop) {
    const children = this.#tree.inside(op.id);
    const own = children.filter((child) => !isSection(child));
    const sections = children.filter(isSection);
    const from = (label) => [{ tail: key, label }];
    if (op.form.role & Role.BRANCH) {
      const otherwise = sections.flatMap(({ id }) => this.#tree.inside(id));
      return [...this.#region(own, from("true"), loop), ...this.#region(otherwise, from("false"), loop)];
    }
    if (!(op.form.role & Role.LOOP)) return this.#region(this.#inline(children), from(""), loop);
    // A prologue stands before the body and an epilogue after it, and neither repeats.
    const lead = own.length ? children.indexOf(own[0]) : children.length;
    if (lead) {
      const entries = this.edges.filter(({ head }) => head === key);
      this.blocks.pop();
      this.edges = this.edges.filter(({ head }) => head !== key);
      this.#start([op], this.#region(this.#inline(children.slice(0, lead)), entries, loop));
    }
    const inner = { head: key, breaks: [] };
    for (const { tail, label } of this.#region(own, from(""), inner)) {
      this.edges.push(edge(tail, key, { kind: "back", label }));
    }
    const isEndless = inner.breaks.length && op.form.kind === "while" && !op.form.uses;
    const exits = isEndless ? inner.breaks : [...inner.breaks, ...from("done")];
    return this.#region(this.#inline(sections.slice(lead)), exits, loop);
  }

  #inline(ops) {
    return ops.flatMap((op) => (isSection(op) ? [op, ...this.#tree.inside(op.id)] : [op]));
  }
}

function nodeOf(scene, block, closed, focus) {
  const hidden = new Map();
  for (const { id } of block.filter((op) => closed.has(op.id))) {
    const inside = descendants(scene.after, id);
    hidden.set(id, { count: inside.length, changes: scene.tally(inside) });
  }
  const ops = block.flatMap((op) => [...(scene.goneNear.get(op.id) ?? []), op]);
  const isChanged = ({ id }) => scene.kinds.has(id) || Boolean(hidden.get(id)?.changes);
  const isNotable = (op) => Boolean(op.form.role & NOTABLE) || op === block[0];
  const interest = (op) => 4 * (op.id === focus) + 2 * isChanged(op) + isNotable(op);
  const ranked = ops.toSorted((a, b) => interest(b) - interest(a));
  const line = (op) => {
    if (!hidden.has(op.id)) return scene.line(op);
    const { count, changes } = hidden.get(op.id);
    return clipped(`${scene.line(op).slice(0, 32)} ${grouped(count)} lines } ${changes}`.trimEnd());
  };
  let mark = ops.some(isChanged) ? "changed" : null;
  if (ops.every(({ id }) => scene.kinds.get(id) === "added")) mark = "added";
  const lines = abridged(ops, new Set(ranked.slice(0, LINES_IN_A_NODE)), line);
  return node(block[0].id, lines, { op: ranked[0].id, mark, opens: ranked.find(({ id }) => hidden.has(id))?.id });
}

/** A line for each operation that is `shown`, and one for each run of the others. */
function abridged(ops, shown, line) {
  const lines = [];
  for (let at = 0, end = 1; at < ops.length; at = end++) {
    while (!shown.has(ops[at]) && end < ops.length && !shown.has(ops[end])) end++;
    lines.push(end - at === 1 ? line(ops[at]) : `  … ${grouped(end - at)} lines`);
  }
  return lines;
}
