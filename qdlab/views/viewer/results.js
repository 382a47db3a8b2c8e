// The pane with what the kernel computed: a mismatch first, then each recorded launch.

import { difference, range, unpack } from "./arrays.js";
import { fill, h } from "./dom.js";
import { counted, duration, mismatch, printable, sentence } from "./phrases.js";
import { picture, pictured } from "./pictures.js";

/** Arrays of one shape side by side, on one scale. `index` is an element that the pictures should pass through. */
function comparison(name, arrays, index = []) {
  const all = Object.values(arrays);
  const { dtype, shape, kept, every } = all[0];
  const limits = range(...all.filter((array) => array !== arrays.difference));
  const slice = kept.map((size, axis) =>
    Math.min(size - 1, Math.floor((index[axis] ?? shape[axis] >> 1) / every[axis])),
  );
  const figures = h("div.figures");
  const figure = ([caption, array]) => {
    const signed = array === arrays.difference;
    const most = signed && Math.max(...range(array).map(Math.abs));
    return h(
      "figure",
      null,
      h("figcaption", null, caption),
      picture(array, signed ? [-most, most] : limits, slice, signed),
    );
  };
  const draw = () => fill(figures, Object.entries(arrays).map(figure));
  const slider = (size, axis) => {
    if (size < 2 || pictured(all[0]).includes(axis)) return null;
    const shown = h("span", null, slice[axis] * every[axis]);
    const oninput = ({ target }) => {
      slice[axis] = Number(target.value);
      fill(shown, slice[axis] * every[axis]);
      draw();
    };
    return h(
      "label.dim",
      null,
      `axis ${axis}`,
      h("input", { type: "range", max: size - 1, value: slice[axis], oninput }),
      shown,
    );
  };
  const thinned = every.some((stride) => stride > 1) ? `, a preview: one element of each ${every.join(" × ")}` : "";
  const kind = h("span.dim", null, ` ${dtype}${shape.length ? `[${shape.join(", ")}]` : ""}${thinned}`);
  return h("div.array", null, h("div", null, h("b", null, printable(name)), kind), draw(), kept.map(slider));
}

export class Results {
  element = h("div.scrolls.results", { tabindex: 0, role: "group", "aria-label": "Results" });
  tools = h("span.tools");
  #place;
  #kernel = null;

  constructor(place) {
    this.#place = place;
  }

  draw() {
    const { kernel } = this.#place;
    if (kernel === this.#kernel) return;
    this.#kernel = kernel;
    const options = kernel.launches.map(({ number }) =>
      h("option", null, `launch ${number} of ${kernel.launch_count}`),
    );
    const picker = h(
      "select",
      { "aria-label": "Launch", onchange: () => this.#show(kernel.launches[picker.selectedIndex]) },
      options,
    );
    picker.selectedIndex = Math.max(
      0,
      kernel.launches.findIndex(({ number }) => number === kernel.mismatch?.launch),
    );
    fill(this.tools, options.length > 1 && picker);
    this.#show(kernel.launches[picker.selectedIndex]);
  }

  #show(launch) {
    const { trace, kernel } = this.#place;
    const value = ({ name, before, after }) => {
      const arrays = before && after ? { before, after } : after ? { result: after } : before && { unchanged: before };
      const entries = Object.entries(arrays ?? {}).map(([caption, array]) => [caption, unpack(trace, array)]);
      return entries.length > 0 && comparison(name, Object.fromEntries(entries));
    };
    const compiled = `${counted(kernel.launch_count, "launch")}; compiled in ${duration(kernel.compile_seconds)}.`;
    const took = launch?.seconds ? `took ${duration(launch.seconds)}` : "ran";
    const printed = (heading, text) =>
      text && [h("h4", null, heading), h("pre", null, printable(text.slice(0, 100_000)))];
    fill(
      this.element,
      kernel.mismatch && this.#mismatch(kernel.mismatch),
      h("h4", null, launch ? printable(`Launch ${launch.number} ${took} on ${trace.ran_on}`) : "Launches"),
      h("p.dim", null, compiled, !launch?.values.length && " The trace holds no arrays."),
      h("div.arrays", null, launch?.values.map(value)),
      printed("Printed by the program", trace.stdout),
      printed("Standard error", trace.stderr),
      printed("Why it stopped", trace.failure?.details),
    );
  }

  #mismatch(found) {
    const [expected, actual] = [found.expected_array, found.actual_array].map(
      (array) => array && unpack(this.#place.trace, array),
    );
    const comparable = expected && actual && expected.dtype === actual.dtype && `${expected.kept}` === `${actual.kept}`;
    return h(
      "div.mismatch",
      null,
      h("h4", null, sentence(mismatch(found))),
      comparable && comparison(found.name, { expected, actual, difference: difference(expected, actual) }, found.index),
    );
  }
}
