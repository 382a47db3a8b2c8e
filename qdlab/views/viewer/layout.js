// Gives a graph's nodes and edges their places. Graphviz gets sizes alone, so no text from a trace reaches its parser.

// The size of the text that `graph.js` writes into the nodes. `views/drawing.py` has the same.
export const LINE = 14;
export const PADDING = 8;
const CHARACTER = 6.7;
const MARGIN = 8;
const GAP = 30;

const widthOf = (text) => Math.round(text.length * CHARACTER);

function sized({ nodes, edges }) {
  const numbers = new Map(nodes.map(({ key }, at) => [key, at]));
  const boxes = nodes.map((node) => ({
    ...node,
    width: Math.max(...node.lines.map(widthOf)) + 2 * PADDING,
    height: node.lines.length * LINE + PADDING,
  }));
  const arrows = edges.map(({ tail, head, kind, label, mark }) => {
    const sign = { added: "+", removed: "-" }[mark] ?? "";
    return { tail: numbers.get(tail), head: numbers.get(head), kind, mark, label: `${sign} ${label}`.trim() };
  });
  return { boxes, arrows };
}

function statementOf({ tail, head, kind, label }, at) {
  // A back edge is laid out forwards, so that the loop's head stays above its body.
  const ends = kind === "back" ? `${head} -> ${tail} [dir=back` : `${tail} -> ${head} [`;
  const size = `FIXEDSIZE="TRUE" WIDTH="${widthOf(label) + 10}" HEIGHT="${LINE}" BORDER="0"`;
  const room = label && `label=<<TABLE ${size}><TR><TD></TD></TR></TABLE>>`;
  // What follows a loop goes under its body, and not beside it, or a row of loops would be a staircase.
  const course = label === "done" ? "minlen=2" : `weight=${kind === "flow" ? 8 : 1}`;
  return `${ends} id=${at} ${course} ${room}]`;
}

/**
 * A drawing: its size, `boxes` with their corners, and `arrows` that each have a cubic spline from the tail.
 * `graphviz` takes DOT and gives the layout as `json0`. `direction` is `TB` or `LR`.
 */
export async function layOut(graph, graphviz, direction) {
  const { boxes, arrows } = sized(graph);
  const inches = (size) => (size / 72).toFixed(3);
  const statements = [
    `graph [rankdir=${direction} ranksep=0.25 nodesep=0.3 nslimit=4 mclimit=0.5]`,
    'node [shape=box fixedsize=true label=""]',
    ...boxes.map(({ width, height }, at) => `${at} [width=${inches(width)} height=${inches(height)}]`),
    ...arrows.map(statementOf),
  ];
  const placed = JSON.parse(await graphviz(`digraph {${statements.join(";")}}`));
  const [left, bottom, right, top] = placed.bb.split(",").map(Number);
  const point = (text) => {
    const [x, y] = text.split(",").slice(-2);
    return [x - left + MARGIN, top - y + MARGIN];
  };
  boxes.forEach((box, at) => {
    const [x, y] = point(placed.objects[at].pos);
    Object.assign(box, { x: x - box.width / 2, y: y - box.height / 2 });
  });
  const routes = (placed.edges ?? []).filter(({ pos }) => pos);
  const routed = routes.map(({ id, pos, lp }) => {
    const [tip, ...points] = pos.split(";")[0].split(" ").map(point);
    if (arrows[id].kind === "back") points.reverse();
    return { ...arrows[id], points, tip, labelAt: lp ? point(lp) : tip };
  });
  return { width: right - left + 2 * MARGIN, height: top - bottom + 2 * MARGIN, boxes, arrows: routed };
}

/** A drawing that needs no Graphviz: one column, with an arc at its right for each edge that is not to the next box. */
export function inOneColumn(graph) {
  const { boxes, arrows } = sized(graph);
  const widest = Math.max(0, ...boxes.map(({ width }) => width));
  let height = MARGIN;
  for (const box of boxes) {
    Object.assign(box, { x: MARGIN, y: height, width: widest });
    height += box.height + GAP;
  }
  const side = MARGIN + widest;
  const route = (arrow) => {
    const [from, to] = [boxes[arrow.tail], boxes[arrow.head]];
    if (arrow.head === arrow.tail + 1 && arrow.kind === "flow") {
      const x = MARGIN + widest / 2;
      const [start, end] = [from.y + from.height, to.y - 10].map((y) => [x, y]);
      const labelAt = [x + PADDING + widthOf(arrow.label) / 2, to.y - GAP / 2];
      return { ...arrow, points: [start, start, end, end], tip: [x, to.y], labelAt };
    }
    const [start, end] = [from.y + 0.7 * from.height, to.y + 0.3 * to.height];
    const bulge = 50 + 30 * Math.sqrt(Math.abs(arrow.head - arrow.tail));
    const points = [
      [side, start],
      [side + bulge, start],
      [side + bulge, end],
      [side + 10, end],
    ];
    const labelAt = [side + 0.75 * bulge + PADDING + widthOf(arrow.label) / 2, (start + end) / 2];
    return { ...arrow, points, tip: [side, end], labelAt };
  };
  const routed = arrows.map(route);
  const width = Math.max(side, ...routed.map(({ label, labelAt: [x] }) => x + widthOf(label) / 2)) + MARGIN;
  return { width, height: Math.max(height - GAP, 0) + MARGIN, boxes, arrows: routed };
}
