// A step that is itself a graph: its operations are in no order, and values flow along every edge, backwards too.

import { clipped, edge, folded, node } from "./graphs.js";

export const GRAPH = "graph";
const TYPES = / : [^{}]*$|(?<=\S) : \w+(?=\}+$)|"|(?<=\d):\d+(?= = )/g;
const RESULT = /\x02(#\d+)?/g;
const NAMED = /(\.\w+)(?: |(?=\((?!\))))/;
const REMARK = "  // ";

/** An operation with regions is one node, which takes all that they use. */
export function tokenGraph(scene, rejected, focus) {
  const tree = scene.after;
  const members = tree.ops.filter((op) => op.form.kind === GRAPH).flatMap((holder) => tree.inside(holder.id));
  const places = new Map(members.map((op, at) => [op.id, at]));
  const homes = new Map();
  for (const { id, parent } of tree.ops) {
    if (places.has(id) || homes.has(parent)) homes.set(id, homes.get(parent) ?? id);
  }
  const edges = [];
  for (const op of tree.ops.filter(({ id }) => homes.has(id))) {
    const head = homes.get(op.id);
    const results = [...op.form.text.matchAll(RESULT)];
    tree.operands(op).forEach((tail, at) => {
      if (!places.has(tail) || (tail === head && op.id !== head)) return;
      const kind = places.get(tail) >= places.get(head) ? "back" : "flow";
      edges.push(edge(tail, head, { kind, label: results[at][1] }));
    });
  }
  const nodes = members.map((op) => nodeOf(scene, op, rejected.includes(op.id)));
  const note = edges.some(({ kind }) => kind === "back") ? "Heavy edges run back to the head of a loop." : "";
  return folded({ nodes, edges, note }, focus === null ? rejected[0] : homes.get(focus), "operations");
}

function nodeOf(scene, op, isRejected) {
  const bare = scene.after.text(op, true).split(REMARK)[0].replace(TYPES, "");
  const code = bare.replace(TYPES, "") + (bare.endsWith("{") ? " … }" : "");
  // The operands go on a line of their own, or the graph would be far wider than it is tall.
  const lines = code.replace(NAMED, "$1\n  ").split("\n");
  const drawn = (texts, mark) => node(op.id, texts.map(clipped), { mark });
  // It is drawn like what a pass removes: red, and dashed for those who cannot tell.
  if (isRejected) return drawn([...lines, "✗ rejected: the count goes wrong here"], "removed");
  const signed = lines.map((line) => `+ ${line}`);
  return scene.kinds.get(op.id) === "added" ? drawn(signed, "added") : drawn(lines, null);
}
