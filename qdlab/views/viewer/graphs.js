// What every graph is made of, and how a large one is folded to a size that lays out at once.
// With nothing selected, the graphs are those of `qdlab/ir/graph*.py`, which the terminal and the saved summary draw.

import { grouped } from "./phrases.js";

export const MOST_NODES = 60;
const MOST_EDGES = 160;
const WIDEST_LINE = 56;

/** A click on a node leads to `op`. If it hides something, `opens` is the focus under which the graph shows it. */
export function node(key, lines, { op = key, mark = null, opens = null } = {}) {
  return { key, lines, op, mark, opens };
}

export function edge(tail, head, { kind = "flow", label = "", mark = null } = {}) {
  return { tail, head, kind, label, mark };
}

export function clipped(line) {
  return line.length <= WIDEST_LINE ? line : `${line.slice(0, WIDEST_LINE - 1)}…`;
}

/** Add to the list that a map has under a key. */
export function pushed(lists, key, item) {
  if (lists.has(key)) lists.get(key).push(item);
  else lists.set(key, [item]);
}

/** Keep the run of nodes around the key `centre`, or around the first change, and fold each end into one node. */
export function folded({ nodes, edges, note = "" }, centre, noun) {
  if (nodes.length > MOST_NODES) {
    const places = [nodes.findIndex(({ key }) => key === centre), nodes.findIndex(({ mark }) => mark), 0];
    const kept = MOST_NODES - 2;
    const start = Math.max(0, Math.min(places.find((at) => at >= 0) - kept / 2, nodes.length - kept));
    const earlier = nodes.slice(0, start);
    const later = nodes.slice(start + kept);
    const home = new Map([earlier, later].flatMap((end) => end.map(({ key }) => [key, end[0].key])));
    const housed = (key) => home.get(key) ?? key;
    note = `${grouped(home.size)} of ${grouped(nodes.length)} ${noun} are folded.`;
    nodes = [
      ...fold(earlier, earlier.at(-1), `earlier ${noun}`),
      ...nodes.slice(start, start + kept),
      ...fold(later, later[0], `later ${noun}`),
    ];
    edges = edges
      .map((each) => ({ ...each, tail: housed(each.tail), head: housed(each.head) }))
      .filter(({ tail, head }) => tail !== head || !home.has(tail));
  }
  edges = [...new Map(edges.map((each) => [JSON.stringify(each), each])).values()];
  if (edges.length > MOST_EDGES) {
    const dullness = ({ kind, mark }) => 2 * (kind === "data") + (mark === null);
    note = `${note} ${grouped(edges.length - MOST_EDGES)} edges are left out.`.trimStart();
    edges = edges.sort((a, b) => dullness(a) - dullness(b)).slice(0, MOST_EDGES);
  }
  return { nodes, edges, note };
}

function fold(nodes, nearest, what) {
  if (!nodes.length) return [];
  const mark = nodes.some((each) => each.mark) ? "changed" : null;
  return [node(nodes[0].key, [`${grouped(nodes.length)} ${what}`], { op: nearest.op, mark, opens: nearest.op })];
}
