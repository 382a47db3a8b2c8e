// Arrays of one shape side by side. A click zooms them all, down to their elements.

import { difference, planeOf, range, spell } from "./arrays.js";
import { button, fill, h } from "./dom.js";
import { printable } from "./phrases.js";
import { numeral, picture, table } from "./pictures.js";

const MOST_SPELLED = 12;
const ZOOM = 4;
/** The closest view has so many elements along each axis, and shows their numbers. */
const CLOSEST = 6;

const brief = (value) => String(Number(value.toPrecision(4)));
const isPreview = ({ every }) => every.some((stride) => stride > 1);

/** The axes that a picture spans: the two longest, in order, less any of length one. */
function pictured(shape) {
  const axes = [...shape.keys()].filter((axis) => shape[axis] > 1);
  return axes
    .sort((a, b) => shape[b] - shape[a])
    .slice(0, 2)
    .sort((a, b) => a - b);
}

export class Figures {
  #arrays;
  #isPair;
  #fetch;
  #axes;
  /** The element that a picture passes through, and that a key zooms in on. */
  #index;
  /** The views that were zoomed into, the closest last. Each has `[start, stop]` for each pictured axis. */
  #zooms = [];
  #figures;
  #thinning = h("span");
  #where = h("span.dim", { role: "status" });
  #out = button("Zoom out", null, () => this.#zoomOut());
  #asked = null;

  /**
   * `arrays` go under their `captions`. A pair is set on one scale, beside its difference; other arrays each have
   * their own. `fetch` gives a part of each whole array, or null with no kernel to ask. Each of `pickers`
   * takes the index of an element that was clicked in its array's figure.
   */
  constructor(name, captions, arrays, { isPair = false, index = [], fetch, pickers = [] }) {
    const { dtype, shape } = arrays[0];
    this.#arrays = arrays;
    this.#isPair = isPair;
    this.#fetch = fetch;
    this.#axes = pictured(shape);
    this.#index = shape.map((size, axis) => Math.max(0, Math.min(size - 1, index[axis] ?? size >> 1)));
    this.#figures = [...captions, ...(isPair ? ["difference"] : [])].map((caption, at) =>
      this.#figure(caption, pickers[at]),
    );
    const kind = h("span.dim", null, ` ${dtype}${shape.length ? `[${shape.join(", ")}]` : ""}`, this.#thinning);
    this.element = h(
      "div.array",
      null,
      h("div", null, h("b", null, printable(name)), kind),
      h(
        "div.figures",
        null,
        this.#figures.map(({ element }) => element),
      ),
      shape.map((size, axis) => size > 1 && !this.#axes.includes(axis) && this.#slider(size, axis)),
      h("div.zoom", null, this.#out, this.#where),
    );
    this.#draw(arrays);
  }

  #figure(caption, pick) {
    const clicked = (event) => {
      if (!pick || !event.shiftKey || !event.detail) return this.#zoomIn(figure, event);
      pick(figure.plane.middleOf(spotUnder(figure, event)).map((at, axis) => Math.min(at, this.#box[axis][1] - 1)));
    };
    const lens = button(
      null,
      pick ? "Zoom in. Shift-click for the store that wrote an element" : "Zoom in",
      clicked,
      "lens",
    );
    const [text, readout] = [h("div"), h("div.readout")];
    const element = h("figure", null, h("figcaption", null, printable(caption)), lens, text, readout);
    const figure = { element, lens, text, readout, pick, plane: null, extent: "" };
    lens.addEventListener("pointerleave", () => fill(readout, figure.extent));
    lens.addEventListener("pointermove", (event) => {
      const { plane } = figure;
      const spot = spotUnder(figure, event);
      const value = spell(plane.at(...spot), plane.dtype);
      fill(readout, `${plane.isExact ? "" : "near "}[${plane.indexOf(spot).join(", ")}] = ${value}`);
    });
    return figure;
  }

  #slider(size, axis) {
    const shown = h("span", null, this.#index[axis]);
    const oninput = ({ target }) => {
      this.#index[axis] = Number(target.value);
      fill(shown, target.value);
      this.#look();
    };
    const input = h("input", { type: "range", max: size - 1, value: this.#index[axis], oninput });
    return h("label.dim", null, `axis ${axis}`, input, shown);
  }

  /** What is in view, as `[start, stop]` along every axis. */
  get #box() {
    return this.#arrays[0].shape.map((size, axis) => {
      const which = this.#axes.indexOf(axis);
      if (which < 0) return [this.#index[axis], this.#index[axis] + 1];
      return this.#zooms.at(-1)?.[which] ?? [0, size];
    });
  }

  get #isClosest() {
    return this.#zooms.at(-1)?.every(([start, stop]) => stop - start <= CLOSEST) ?? false;
  }

  #zoomIn(figure, event) {
    if (this.#isClosest) return;
    const { plane } = figure;
    const box = this.#box;
    const centre = event.detail ? plane.middleOf(spotUnder(figure, event)) : this.#index;
    const around = (axis) => {
      const [start, stop] = box[axis];
      const closer = Math.ceil((stop - start) / ZOOM);
      const size = Math.min(stop - start, closer < 2 * CLOSEST ? CLOSEST : closer);
      const first = Math.max(start, Math.min(centre[axis] - (size >> 1), stop - size));
      return [first, first + size];
    };
    this.#zooms.push(this.#axes.map(around));
    this.#look();
    if (figure.lens.hidden) this.#out.focus({ preventScroll: true });
  }

  #zoomOut() {
    this.#zooms.pop();
    this.#look();
  }

  /** A preview is enlarged at once, and gives way to the elements themselves when the kernel sends them. */
  async #look() {
    const asked = (this.#asked = isPreview(this.#arrays[0]) ? this.#fetch(this.#box) : null);
    this.#draw(this.#arrays, asked ? "Fetching the elements…" : "");
    try {
      const arrays = await asked;
      if (arrays && asked === this.#asked) this.#draw(arrays);
    } catch (error) {
      if (asked === this.#asked) this.#draw(this.#arrays, error.message);
    }
  }

  #draw(given, remark = "") {
    const arrays = this.#isPair ? [...given, difference(...given)] : given;
    const { values, every } = arrays[0];
    fill(this.#thinning, isPreview(arrays[0]) && `, a preview: one element of each ${every.join(" × ")}`);
    const box = this.#box;
    const isZoomed = this.#zooms.length > 0;
    const isFew = !isZoomed && values.length <= MOST_SPELLED && this.#axes.length < 2;
    const planes = arrays.map((array) => planeOf(array, this.#axes, box));
    const ranges = (isZoomed ? planes : arrays).map(range);
    this.#figures.forEach((figure, at) => {
      const { lens, text, readout } = Object.assign(figure, { plane: planes[at] });
      const isSpelled = isFew || !values.length || (this.#isClosest && planes[at].isExact);
      lens.hidden = readout.hidden = isSpelled;
      text.hidden = !isSpelled;
      if (isSpelled) return fill(text, isZoomed ? table(planes[at], figure.pick) : spelled(arrays[at], figure.pick));
      const signed = this.#isPair && at === 2;
      figure.extent = `${brief(ranges[at][0])} to ${brief(ranges[at][1])}`;
      lens.setAttribute("aria-label", `Values from ${figure.extent}. Zoom in`);
      fill(lens, picture(planes[at], this.#limits(ranges, at, signed), signed));
      fill(readout, figure.extent);
    });
    const part = box.map(([start, stop], axis) => (this.#axes.includes(axis) ? `${start}:${stop}` : start));
    const lack =
      given === this.#arrays && isPreview(given[0]) && "Only the preview is here; the elements take a running kernel.";
    this.#out.hidden = !isZoomed;
    fill(this.#where, isZoomed && [`[${part.join(", ")}] `, remark || lack]);
  }

  #limits(ranges, at, signed) {
    const most = Math.max(...ranges[at].map(Math.abs));
    if (signed) return [-most, most];
    if (!this.#isPair) return ranges[at];
    return [Math.min(ranges[0][0], ranges[1][0]), Math.max(ranges[0][1], ranges[1][1])];
  }
}

function spotUnder({ lens, plane: { sizes } }, { clientX, clientY }) {
  const { left, top, width, height } = lens.firstChild.getBoundingClientRect();
  const shares = [(clientY - top) / height, (clientX - left) / width].slice(-sizes.length);
  return sizes.map((size, which) => Math.max(0, Math.min(size - 1, Math.floor(shares[which] * size))));
}

/** At most one axis is longer than one. */
function spelled({ values, shape, dtype }, pick) {
  const indexOf = (at) => shape.map((size) => (size > 1 ? at : 0));
  const items = Array.from(values, (value, at) => [at > 0 && ", ", numeral(spell(value, dtype), indexOf(at), pick)]);
  return h("code.scalar", null, shape.length ? ["[", items, "]"] : items);
}
