// The data flow around one value: what it is made from and what uses it, before and after the step's pass.

import { edge, folded, node, pushed } from "./graphs.js";
import { Role } from "./packing.js";
import { counted } from "./phrases.js";

const DEPTH = 3;
const MOST_ON_A_SIDE = 16;

/** Empty if neither this step nor the one before holds `focus`. */
export function dataGraph(scene, focus) {
  const opOf = (id) => (scene.kinds.get(id) === "removed" ? scene.before : scene.after).byId.get(id);
  if (!opOf(focus)) return { nodes: [], edges: [], note: "" };
  const links = linksOf(scene, opOf);
  const operands = new Map();
  const users = new Map();
  for (const { tail, head } of links) {
    pushed(operands, head, tail);
    pushed(users, tail, head);
  }
  const kept = new Set([...reach(focus, operands), ...reach(focus, users)]);
  // What took a removed value's place is an operand of its users, and lies on no path through it.
  for (const user of (users.get(focus) ?? []).filter((id) => kept.has(id))) {
    for (const value of operands.get(user).slice(0, 3)) kept.add(value);
  }
  const nodes = [...kept].map((id) => {
    const kind = scene.kinds.get(id) ?? null;
    const beyond = [...(operands.get(id) ?? []), ...(users.get(id) ?? [])].filter((other) => !kept.has(other)).length;
    const lines = [scene.line(opOf(id))];
    if (beyond) lines.push(`  … ${counted(beyond, "more link")}`);
    const mark = kind === "moved" || kind === "replaced" ? "changed" : kind;
    return node(id, lines, { mark, opens: beyond && id !== focus ? id : null });
  });
  const edges = links.filter(({ tail, head }) => kept.has(tail) && kept.has(head));
  return folded({ nodes, edges }, focus, "values");
}

/** An edge from each value to each of its users, in either step. */
function linksOf(scene, opOf) {
  const links = [];
  for (const op of scene.after.ops) {
    const was = scene.kinds.size ? valuesUsed(scene.before, op.id) : null;
    for (const value of valuesUsed(scene.after, op.id)) {
      links.push(edge(value, op.id, { mark: was && !was.includes(value) ? "added" : null }));
    }
  }
  for (const op of scene.before.ops.filter(({ id }) => opOf(id))) {
    const now = valuesUsed(scene.after, op.id);
    for (const value of valuesUsed(scene.before, op.id)) {
      if (!now.includes(value) && opOf(value)) links.push(edge(value, op.id, { mark: "removed" }));
    }
  }
  return links;
}

function valuesUsed(tree, id) {
  const isValue = (use) => tree.byId.has(use) && !(tree.byId.get(use).form.role & Role.LABEL);
  const operands = tree.byId.has(id) ? tree.operands(tree.byId.get(id)) : [];
  return operands.filter((use, at) => operands.indexOf(use) === at && isValue(use));
}

/** Breadth first: a map's iteration goes on through what is added meanwhile. */
function reach(start, neighbours) {
  const depths = new Map([[start, 0]]);
  for (const [here, depth] of depths) {
    if (depth === DEPTH) break;
    for (const other of neighbours.get(here) ?? []) {
      if (!depths.has(other) && depths.size <= MOST_ON_A_SIDE) depths.set(other, depth + 1);
    }
  }
  return depths.keys();
}
