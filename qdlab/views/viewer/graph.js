// The pane with a graph. Python lays graphs out; this draws the numbers and text that it sends.

import { button, download, fill, h, svg } from "./dom.js";
import { TASK } from "./packing.js";
import { printable } from "./phrases.js";
import { sizeOf } from "./tracefile.js";

const NAMES = { tasks: "task graph", control: "control-flow graph", data: "data-flow graph" };
const LINE = 14;
const TONES = { "-": "removed", "+": "added", ">": "moved", "~": "replaced" };
const PAINTED = ["fill", "stroke", "stroke-width", "stroke-dasharray", "font-family", "font-size", "font-weight"];
const PATIENCE = 250;

function drawArrow({ points, tip, kind, label, label_at: [x, y], mark }) {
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
    return svg("text", { x: x + 8, y: y + LINE * (row + 1), class: tone ? `qd-${tone}` : null }, printable(text));
  };
  const classes = `qd-box qd-mark-${mark}${op !== null && op === selected ? " qd-selected" : ""}`;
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
  #saved;
  #live;
  #scene = svg("g");
  #canvas = svg("svg", { class: "qd-canvas", tabindex: 0, role: "group" }, this.#scene);
  #note = h("p.note", { role: "status" });
  #resizes = new ResizeObserver(() => this.#moved || this.#fit(0.7));
  #drawing = null;
  #asked = null;
  #focus = {};
  #view = { x: 0, y: 0, scale: 1 };
  #moved = false;
  #dragged = false;

  /** `live()` gives the link to a running kernel, or null. */
  constructor(place, saved, live) {
    this.#place = place;
    this.#saved = saved;
    this.#live = live;
    this.element = h("div.graph", null, this.#note, this.#canvas);
    this.tools = h(
      "span.tools",
      null,
      button("−", "Zoom out (-)", () => this.#zoom(1 / 1.25)),
      button("+", "Zoom in (+)", () => this.#zoom(1.25)),
      button("Fit", "Show the whole graph (0)", () => this.#fit(0)),
      button("Export SVG", "Save this graph", () => this.#export()),
    );
    this.#canvas.addEventListener("pointerdown", (event) => this.#drag(event));
    this.#canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    this.#canvas.addEventListener("click", (event) => this.#dragged || this.#activate(event));
    this.#canvas.addEventListener("keydown", (event) => this.#pressed(event));
    this.#resizes.observe(this.element);
  }

  dispose() {
    this.#resizes.disconnect();
  }

  draw() {
    const { trace, kernel, step, tab: kind, value } = this.#place;
    const opened = this.#focus.step === step && this.#focus.kind === kind && this.#focus.value === value;
    const focus = opened ? this.#focus.id : value;
    const request = { kernel: trace.kernels.indexOf(kernel), step: step.number, kind, focus };
    const link = this.#live();
    const key = JSON.stringify([request, Boolean(link)]);
    if (key === this.#asked) return;
    this.#asked = key;
    this.#canvas.setAttribute("aria-label", `The ${NAMES[kind]}. Plus and minus zoom; W, A, S and D pan.`);
    if (kind === "tasks" && !trace.ir.forms.some(({ role }) => role & TASK)) {
      return this.#show({ ...request, drawing: { boxes: [], arrows: [] } });
    }
    const saved = this.#savedFor(request);
    if (saved?.step === step.number && (focus === null || saved.focus === focus)) return this.#show(saved);
    const makeDo = (reason) => key === this.#asked && (saved ? this.#show(saved) : this.#lack(request, reason));
    if (!link) return makeDo("Drawing it takes a running kernel, and qdlab.widget(trace).");
    const slow = setTimeout(() => makeDo("Waiting for the kernel to draw it…"), PATIENCE);
    link
      .graph(request)
      .then((answer) => key === this.#asked && this.#show(answer))
      .catch((error) => makeDo(error.message))
      .finally(() => clearTimeout(slow));
  }

  #savedFor({ kernel, step, kind, focus }) {
    const own = this.#saved.filter((each) => each.kernel === kernel && each.kind === kind);
    const { steps } = this.#place.kernel;
    const exact = own.filter((each) => each.step === step);
    const found = exact.find((each) => each.focus === focus) ?? (kind !== "data" || focus === null ? exact[0] : null);
    if (found || kind !== "tasks") return found;
    // The latest task graph up to this step is the next best, and before offload the first.
    const near = own.findLast((each) => each.step <= step) ?? own[0];
    return near && steps[near.step] ? near : null;
  }

  #lack({ kernel, kind }, reason) {
    const place = this.#place;
    const others = this.#saved.filter(
      (each) => each.kernel === kernel && each.kind === kind && place.kernel.steps[each.step],
    );
    const nearest = others.sort(
      (a, b) => Math.abs(a.step - place.step.number) - Math.abs(b.step - place.step.number),
    )[0];
    const go = () => place.select(nearest.focus, { step: place.kernel.steps[nearest.step] });
    this.#drawing = null;
    fill(this.#scene);
    fill(
      this.#note,
      `This ${NAMES[kind]} was not saved. ${reason} `,
      nearest && button(`Show that of step ${nearest.step}`, null, go, "link"),
    );
  }

  #show({ step, kind, drawing }) {
    const place = this.#place;
    const shown = place.kernel.steps[step];
    const empty = {
      tasks: "This kernel has no offloaded tasks.",
      control: "This step has no operations.",
      data: "Click a value in this step's IR to see the data flow around it.",
    };
    const elsewhere = shown !== place.step && `These are the tasks of step ${step}, ${shown.name}.`;
    const marked =
      sizeOf(shown) && drawing.boxes.some((box) => box.mark) && "Marks: - removed, + added, > moved, ~ changed.";
    const notes = drawing.boxes.length ? [elsewhere, drawing.note, marked] : [empty[kind]];
    this.#drawing = { ...drawing, step: shown };
    fill(this.#note, printable(notes.filter(Boolean).join(" ")));
    fill(
      this.#scene,
      drawing.arrows.map(drawArrow),
      drawing.boxes.map((box, at) => drawBox(box, at, place.value)),
    );
    this.#fit(0.7);
  }

  /** Show all of the graph; if that would shrink it below `smallest`, show what matters most in it. */
  #fit(smallest) {
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    const drawing = this.#drawing;
    if (!drawing?.boxes.length || !width) return;
    const scale = Math.max(smallest, Math.min(1.1, width / drawing.width, height / drawing.height));
    const wanted = this.#focus.id ?? this.#place.value;
    const box =
      drawing.boxes.find(({ op }) => op === wanted) ?? drawing.boxes.find(({ mark }) => mark) ?? drawing.boxes[0];
    const along = (room, size, middle) =>
      size * scale <= room + 1
        ? (room - size * scale) / 2
        : Math.max(room - size * scale, Math.min(0, room / 2 - middle * scale));
    this.#look(
      along(width, drawing.width, box.x + box.width / 2),
      along(height, drawing.height, box.y + box.height / 2),
      scale,
    );
    this.#moved = false;
  }

  #look(x, y, scale) {
    this.#view = { x, y, scale };
    this.#moved = true;
    this.#scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }

  #pan(dx, dy) {
    this.#look(this.#view.x + dx, this.#view.y + dy, this.#view.scale);
  }

  #zoom(factor, atX = this.#canvas.clientWidth / 2, atY = this.#canvas.clientHeight / 2) {
    const { x, y, scale } = this.#view;
    const by = Math.max(0.02, Math.min(scale * factor, 4)) / scale;
    this.#look(atX - (atX - x) * by, atY - (atY - y) * by, scale * by);
  }

  #wheel(event) {
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && !this.#canvas.matches(":focus-within")) return; // the reader is scrolling past
    event.preventDefault();
    const { left, top } = this.#canvas.getBoundingClientRect();
    if (zooms) this.#zoom(Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
    else this.#pan(-event.deltaX, -event.deltaY);
  }

  #drag(start) {
    if (start.button) return;
    const { x, y, scale } = this.#view;
    const dragging = new AbortController();
    this.#dragged = false;
    const move = ({ clientX, clientY }) => {
      const [dx, dy] = [clientX - start.clientX, clientY - start.clientY];
      if ((this.#dragged ||= Math.hypot(dx, dy) > 3)) this.#look(x + dx, y + dy, scale);
    };
    addEventListener("pointermove", move, { signal: dragging.signal });
    for (const end of ["pointerup", "pointercancel"])
      addEventListener(end, () => dragging.abort(), { signal: dragging.signal });
  }

  #activate({ target, shiftKey }) {
    const box = this.#drawing?.boxes[target.closest("[data-box]")?.dataset.box];
    if (!box || box.op === null) return;
    const { step, tab: kind, value } = this.#place;
    if (box.opens === null || shiftKey || !this.#live()) {
      return this.#place.select(box.op, { step: this.#drawing.step, against: null, tab: "diff" });
    }
    this.#focus = { step, kind, value, id: box.opens };
    this.#canvas.focus({ preventScroll: true });
    this.draw();
  }

  #pressed(event) {
    const act = {
      "+": () => this.#zoom(1.25),
      "=": () => this.#zoom(1.25),
      "-": () => this.#zoom(1 / 1.25),
      0: () => this.#fit(0),
      w: () => this.#pan(0, 60),
      a: () => this.#pan(60, 0),
      s: () => this.#pan(0, -60),
      d: () => this.#pan(-60, 0),
      Enter: () => this.#activate(event),
    }[event.key];
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    act();
  }

  #export() {
    if (!this.#drawing) return;
    const { width, height, step } = this.#drawing;
    const copy = this.#scene.cloneNode(true);
    copy.removeAttribute("transform");
    const copies = copy.querySelectorAll("*");
    this.#scene.querySelectorAll("*").forEach((original, at) => {
      const style = getComputedStyle(original);
      if (original.tagName === "text") copies[at].style.whiteSpace = "pre";
      for (const name of PAINTED) copies[at].setAttribute(name, style.getPropertyValue(name));
    });
    copy.querySelectorAll("title").forEach((hint) => hint.remove());
    const paper = svg("rect", { width, height, fill: getComputedStyle(this.element).backgroundColor });
    const picture = svg("svg", { width, height, viewBox: `0 0 ${width} ${height}` }, paper, copy);
    const name = `${this.#place.kernel.label}-${step.number}-${this.#place.tab}.svg`;
    download(name, "image/svg+xml", new XMLSerializer().serializeToString(picture));
  }
}
