// The part of a drawing that is in sight: panning, zooming, and a map of the whole for when not all of it is.

import { fill, svg } from "./dom.js";

/** A graph opens with its 11 px text at 10 px or more, and a small one is not blown up without end. */
const SMALLEST_OPENING = 10 / 11;
const LARGEST_OPENING = 1.4;
const MAP = { width: 150, height: 220 };
const CLEARANCE = 24;

/** The largest scale at which all of a drawing is in a room of that size. */
export function fitting(drawing, room) {
  return Math.min(room.width / drawing.width, room.height / drawing.height);
}

export function isReadableWhole(drawing, room) {
  return fitting(drawing, room) >= SMALLEST_OPENING;
}

export class Camera {
  scene = svg("g");
  canvas = svg("svg", { class: "qd-canvas", tabindex: 0, role: "group" }, this.scene);
  map = svg("svg", { class: "qd-map", "aria-hidden": "true", hidden: true });
  /** Whether the last press of the pointer was a drag, and so no click. */
  dragged = false;
  #frame = svg("rect", { class: "qd-frame" });
  #resizes = new ResizeObserver(() => (this.#moved ? this.#pan(0, 0) : this.#open()));
  #view = { x: 0, y: 0, scale: 1 };
  #drawing = null;
  #subject = null;
  #moved = false;

  constructor() {
    this.canvas.addEventListener("pointerdown", (event) => this.#drag(event));
    this.canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    this.canvas.addEventListener("focusin", ({ target }) => target.matches(":focus-visible") && this.#reach(target));
    this.map.addEventListener("pointerdown", (event) => this.#steer(event));
  }

  /** What each key does. */
  get keys() {
    return {
      "+": () => this.zoom(1.25),
      "=": () => this.zoom(1.25),
      "-": () => this.zoom(1 / 1.25),
      0: () => this.fit(),
      w: () => this.#pan(0, 60),
      a: () => this.#pan(60, 0),
      s: () => this.#pan(0, -60),
      d: () => this.#pan(-60, 0),
    };
  }

  get room() {
    return { width: this.canvas.clientWidth, height: this.canvas.clientHeight };
  }

  /** Follow the size of the element around the canvas. */
  watch(element) {
    this.#resizes.observe(element);
  }

  dispose() {
    this.#resizes.disconnect();
  }

  /** Open on the box `subject`. With `stay`, the drawing is the one that was there, and the view is kept. */
  show(drawing, subject, stay) {
    this.#drawing = drawing;
    this.#subject = subject;
    const scale = fitting(drawing, MAP);
    const outline = ({ x, y, width, height, mark }) => svg("rect", { x, y, width, height, class: `qd-mark-${mark}` });
    this.map.setAttribute("viewBox", `0 0 ${drawing.width} ${drawing.height}`);
    this.map.style.width = `${Math.max(drawing.width * scale, 40)}px`;
    this.map.style.height = `${Math.max(drawing.height * scale, 40)}px`;
    this.map.setAttribute("preserveAspectRatio", "none");
    fill(this.map, drawing.boxes.map(outline), this.#frame);
    if (!subject) this.map.toggleAttribute("hidden", true);
    else if (!(stay && this.#moved)) this.#open();
  }

  fit() {
    if (!this.#subject) return;
    const { width, height } = this.#drawing;
    this.#centre(width / 2, height / 2, Math.min(fitting(this.#drawing, this.room), LARGEST_OPENING));
  }

  zoom(factor, atX = this.room.width / 2, atY = this.room.height / 2) {
    const { x, y, scale } = this.#view;
    const by = Math.max(0.02, Math.min(scale * factor, 4)) / scale;
    this.#look(atX - (atX - x) * by, atY - (atY - y) * by, scale * by);
  }

  #open() {
    if (!this.#subject || !this.room.width) return;
    if (isReadableWhole(this.#drawing, this.room)) this.fit();
    else this.#look(...this.#fullestView(), 1);
    this.#moved = false;
    const { x, scale } = this.#view;
    const middle = x + scale * (this.#subject.x + this.#subject.width / 2);
    this.map.classList.toggle("qd-at-left", middle > this.room.width / 2); // so that it does not cover the subject
  }

  /** Of the views that hold the subject, the one with the most boxes in it. A changed box counts for several. */
  #fullestView() {
    const { room } = this;
    const drawing = this.#drawing;
    const subject = this.#subject;
    const starts = (corner, side) => {
      const spare = room[side] - subject[side] - 2 * CLEARANCE;
      if (drawing[side] <= room[side]) return [(drawing[side] - room[side]) / 2];
      const within = (start) => Math.max(0, Math.min(start, drawing[side] - room[side]));
      const shares = [0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.1, 0.9, 0, 1]; // of equal views, the most central wins
      return shares.map((share) => within(subject[corner] - CLEARANCE - share * Math.max(spare, 0)));
    };
    const worth = ([left, top]) => {
      const isAcross = ({ x, width }) => x >= left && x + width <= left + room.width;
      const isDown = ({ y, height }) => y >= top && y + height <= top + room.height;
      return drawing.boxes.reduce((sum, box) => sum + (isAcross(box) && isDown(box)) * (box.mark ? 4 : 1), 0);
    };
    const views = starts("x", "width").flatMap((left) => starts("y", "height").map((top) => [left, top]));
    return views.reduce((best, view) => (worth(view) > worth(best) ? view : best)).map((start) => -start);
  }

  #centre(x, y, scale = this.#view.scale) {
    this.#look(this.room.width / 2 - x * scale, this.room.height / 2 - y * scale, scale);
  }

  /** Bring into sight the box that Tab has come to. */
  #reach(element) {
    const box = this.#drawing?.boxes[element.dataset.box];
    if (box) this.#centre(box.x + box.width / 2, box.y + box.height / 2);
  }

  #look(x, y, scale) {
    this.#view = { x, y, scale };
    this.#moved = true;
    this.scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    if (!this.#subject) return;
    const seen = { x: -x / scale, y: -y / scale, width: this.room.width / scale, height: this.room.height / scale };
    for (const [name, value] of Object.entries(seen)) this.#frame.setAttribute(name, value);
    const covers = (corner, side) => seen[corner] <= 1 && seen[corner] + seen[side] >= this.#drawing[side] - 1;
    this.map.toggleAttribute("hidden", covers("x", "width") && covers("y", "height"));
  }

  #pan(dx, dy) {
    this.#look(this.#view.x + dx, this.#view.y + dy, this.#view.scale);
  }

  #wheel(event) {
    const zooms = event.ctrlKey || event.metaKey;
    const isInUse = this.canvas.matches(".qd-stepper:focus-within *");
    if (!zooms && !isInUse) return; // the reader is scrolling past
    event.preventDefault();
    const { left, top } = this.canvas.getBoundingClientRect();
    if (zooms) this.zoom(Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
    else this.#pan(-event.deltaX, -event.deltaY);
  }

  #drag(start) {
    const { x, y, scale } = this.#view;
    this.dragged = false;
    whilePressed(start, ({ clientX, clientY }) => {
      const [dx, dy] = [clientX - start.clientX, clientY - start.clientY];
      if ((this.dragged ||= Math.hypot(dx, dy) > 3)) this.#look(x + dx, y + dy, scale);
    });
  }

  #steer(start) {
    const { left, top, width, height } = this.map.getBoundingClientRect();
    const go = ({ clientX, clientY }) =>
      this.#centre(((clientX - left) / width) * this.#drawing.width, ((clientY - top) / height) * this.#drawing.height);
    go(start);
    whilePressed(start, go);
  }
}

function whilePressed(start, move) {
  if (start.button) return;
  const pressed = new AbortController();
  const { signal } = pressed;
  addEventListener("pointermove", move, { signal });
  for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => pressed.abort(), { signal });
}
