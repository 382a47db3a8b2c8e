// The pane with a graph. It is built here from the trace, so every step has its graphs with no kernel.

import { Camera, fitting, isReadableWhole } from "./camera.js";
import { button, download, fill, h, svg } from "./dom.js";
import { graphOf, holdsTokenGraph } from "./graph_choice.js";
import { LINE, PADDING, inOneColumn, layOut } from "./layout.js";
import { printable } from "./phrases.js";
import { sizeOf } from "./tracefile.js";

const NAMES = { tasks: "task graph", control: "control-flow graph", tokens: "token graph", data: "data-flow graph" };
const EMPTY = {
  tasks: "This kernel has no offloaded tasks.",
  control: "This step has no operations.",
  tokens: "This graph has no operations.",
  data: "Click a value in this step's IR to see the data flow around it.",
};
const TONES = { "-": "removed", "+": "added", ">": "moved", "~": "replaced" };
const PAINTED = ["fill", "stroke", "stroke-width", "stroke-dasharray", "font-family", "font-size", "font-weight"];
const MOST_TURNED = 20;
/** How long Graphviz is waited for, in a kernel that may be busy, before one column is shown meanwhile. */
const PATIENCE = 1500;

function drawArrow({ points, tip, kind, label, labelAt: [x, y], mark }) {
  const end = points.at(-1);
  const [dx, dy] = [(tip[0] - end[0]) * 0.35, (tip[1] - end[1]) * 0.35];
  return svg(
    "g",
    { class: `qd-arrow qd-edge-${kind} qd-mark-${mark}` },
    svg("path", { d: `M${points[0]}C${points.slice(1).join(" ")}` }),
    svg("polygon", { points: `${tip} ${end[0] - dy},${end[1] + dx} ${end[0] + dy},${end[1] - dx}` }),
    label && svg("text", { x, y: y + 4, "text-anchor": "middle" }, printable(label)),
  );
}

function drawBox({ x, y, width, height, lines, op, mark, opens }, at, selected) {
  const line = (text, row) => {
    const tone = text[1] === " " && TONES[text[0]];
    const attributes = { x: x + PADDING, y: y + LINE * (row + 1), class: tone ? `qd-${tone}` : null };
    return svg("text", attributes, printable(text));
  };
  const classes = `qd-box qd-mark-${mark}${op === selected ? " qd-selected" : ""}`;
  return svg(
    "g",
    { class: classes, "data-box": at, tabindex: 0, role: "button" },
    svg("title", null, opens === null ? "Go to the IR" : "Show what is folded here (Shift: go to the IR)"),
    svg("rect", { x, y, width, height, rx: 4 }),
    lines.map(line),
  );
}

export class Graph {
  #place;
  #graphviz;
  #camera = new Camera();
  #note = h("p.note", { role: "status" });
  #drawing = null;
  #asked = {};
  #unfolded = {};

  /** `graphviz` takes DOT and gives the layout. Where it cannot, its error says why. */
  constructor(place, graphviz) {
    this.#place = place;
    this.#graphviz = graphviz;
    const camera = this.#camera;
    const viewport = h("div.viewport", null, camera.canvas, camera.map);
    this.element = h("div.graph", null, this.#note, viewport);
    this.tools = h(
      "span.tools",
      null,
      button("−", "Zoom out (-)", camera.keys["-"]),
      button("+", "Zoom in (+)", camera.keys["+"]),
      button("Fit", "Show the whole graph (0)", () => camera.fit()),
      button("Export SVG", "Save this graph", () => this.#export()),
    );
    camera.canvas.addEventListener("click", (event) => camera.dragged || this.#activate(event));
    camera.canvas.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && !event.shiftKey && !event.ctrlKey && !event.metaKey) this.#activate(event);
    });
    camera.watch(viewport);
  }

  get keys() {
    return this.#camera.keys;
  }

  dispose() {
    this.#asked = {};
    this.#camera.dispose();
  }

  draw() {
    const { trace, kernel, step, tab, value, isLive } = this.#place;
    const kind = tab === "control" && holdsTokenGraph(trace.ir, step) ? "tokens" : tab;
    const subject = JSON.stringify([kernel.label, step.number, kind, value]);
    const focus = this.#unfolded.subject === subject ? this.#unfolded.id : value;
    const before = this.#asked;
    const isSame = subject === before.subject && focus === before.focus;
    if (isSame && trace === before.trace && isLive === before.isLive) return;
    const asked = (this.#asked = { subject, focus, trace, isLive, kind, stay: isSame });
    this.#camera.canvas.setAttribute("aria-label", `The ${NAMES[kind]}. Plus and minus zoom; W, A, S and D pan.`);
    this.element.setAttribute("aria-busy", true);
    // Under a held key, the steps that are passed over cost nothing.
    setTimeout(() => asked === this.#asked && this.#build(asked));
  }

  async #build(asked) {
    let graph;
    try {
      graph = graphOf(this.#place, this.#place.step, asked.kind, asked.focus);
    } catch (error) {
      graph = { nodes: [], edges: [], note: `This graph cannot be drawn, as the trace is damaged (${error.message}).` };
    }
    const show = (drawing, excuse) => asked === this.#asked && this.#show(asked, graph, drawing, excuse);
    const makeDo = (reason) => show(inOneColumn(graph), graph.nodes.length && `It is drawn in one column. ${reason}`);
    if (!graph.nodes.length) return makeDo();
    const slow = setTimeout(() => makeDo("Graphviz has not answered yet."), PATIENCE);
    try {
      show(await this.#laidOut(graph));
    } catch (error) {
      makeDo(error.message);
    } finally {
      clearTimeout(slow);
    }
  }

  /** From the top down, unless the graph is small and only shows whole on its side. */
  async #laidOut(graph) {
    const upright = await layOut(graph, this.#graphviz, "TB");
    const { room } = this.#camera;
    if (graph.nodes.length > MOST_TURNED || isReadableWhole(upright, room)) return upright;
    const turned = await layOut(graph, this.#graphviz, "LR");
    return isReadableWhole(turned, room) && fitting(turned, room) > fitting(upright, room) ? turned : upright;
  }

  #show({ kind, stay }, { step, focus, note }, drawing, excuse) {
    const place = this.#place;
    const { boxes, arrows } = drawing;
    const isMarked = boxes.some((box) => box.mark) && sizeOf(step);
    const notes = [
      !boxes.length && !note && EMPTY[kind],
      boxes.length && step.number !== place.step.number && `These are the tasks of step ${step.number}, ${step.name}.`,
      note,
      isMarked && "Marks: - removed, + added, > moved, ~ changed.",
      excuse,
    ];
    this.#drawing = { ...drawing, step };
    fill(this.#note, printable(notes.filter(Boolean).join(" ")));
    fill(
      this.#camera.scene,
      arrows.map(drawArrow),
      boxes.map((box, at) => drawBox(box, at, place.value)),
    );
    const marked = boxes.filter(({ mark }) => mark);
    const subject =
      boxes.find(({ op }) => op === focus) ??
      marked.find(({ op }) => place.evidence.includes(op)) ??
      marked[0] ??
      boxes[0];
    this.#camera.show(drawing, subject, stay);
    this.element.removeAttribute("aria-busy");
  }

  #activate({ target, shiftKey }) {
    const box = this.#drawing?.boxes[target.closest("[data-box]")?.dataset.box];
    if (!box || this.element.hasAttribute("aria-busy")) return;
    if (box.opens === null || shiftKey) {
      return this.#place.select(box.op, { step: this.#drawing.step, against: null, tab: "diff" });
    }
    this.#unfolded = { subject: this.#asked.subject, id: box.opens };
    this.draw();
  }

  #export() {
    if (!this.#drawing?.boxes.length) return;
    const { width, height, step } = this.#drawing;
    const { scene } = this.#camera;
    const copy = scene.cloneNode(true);
    copy.removeAttribute("transform");
    const copies = copy.querySelectorAll("*");
    scene.querySelectorAll("*").forEach((original, at) => {
      const style = getComputedStyle(original);
      if (original.tagName === "text") copies[at].style.whiteSpace = "pre";
      for (const name of PAINTED) copies[at].setAttribute(name, style.getPropertyValue(name));
    });
    copy.querySelectorAll("title").forEach((hint) => hint.remove());
    const paper = svg("rect", { width, height, fill: getComputedStyle(this.element).backgroundColor });
    const picture = svg("svg", { width, height, viewBox: `0 0 ${width} ${height}` }, paper, copy);
    const name = `${this.#place.kernel.label}-${step.number}-${this.#asked.kind}.svg`;
    download(name, "image/svg+xml", new XMLSerializer().serializeToString(picture));
  }
}
