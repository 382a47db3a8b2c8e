// One array as a picture: a few values as text, one axis as a plot, and more as an image.

import { spell } from "./arrays.js";
import { fill, h, svg } from "./dom.js";

const [WIDTH, HEIGHT] = [200, 96];
const MOST_SPELLED = 12;
const SIDE = 160;
// Both ramps change in lightness, so that they read with no sense of colour. `views/pictures.py` has the same.
const RAMP = [
  [24, 24, 72],
  [40, 110, 150],
  [90, 190, 130],
  [250, 235, 110],
];
const SIGNED_RAMP = [
  [20, 50, 130],
  [245, 245, 245],
  [225, 120, 20],
];
const NOT_FINITE = [255, 0, 200];

const brief = (value) => String(Number(value.toPrecision(4)));

/** The axes that a picture spans: the two longest, in order, less any of length one. */
export function pictured({ kept }) {
  const axes = [...kept.keys()].filter((axis) => kept[axis] > 1);
  return axes
    .sort((a, b) => kept[b] - kept[a])
    .slice(0, 2)
    .sort((a, b) => a - b);
}

/** `slice` is the place along the axes that the picture does not span. `limits` are the ends of its scale. */
export function picture(array, limits, slice, signed) {
  const { values, kept, every, dtype } = array;
  const axes = pictured(array);
  if (values.length <= MOST_SPELLED && axes.length < 2) {
    const spelled = Array.from(values, (value) => spell(value, dtype)).join(", ");
    return h("code.scalar", null, kept.length ? `[${spelled}]` : spelled);
  }
  const strides = kept.map((_, axis) => kept.slice(axis + 1).reduce((a, b) => a * b, 1));
  const start = kept.reduce((sum, _, axis) => sum + (axes.includes(axis) ? 0 : slice[axis] * strides[axis]), 0);
  const at = (first, second = 0) => values[start + first * strides[axes[0]] + second * (strides[axes[1]] ?? 0)];
  const sizes = axes.map((axis) => kept[axis]);
  const drawn = axes.length === 2 ? image(at, sizes, limits, signed) : plot(at, sizes[0] ?? 0, limits);
  const extent = `${brief(limits[0])} to ${brief(limits[1])}`;
  const readout = h("div.readout", null, extent);
  drawn.setAttribute("role", "img");
  drawn.setAttribute("aria-label", `Values from ${extent}`);
  drawn.addEventListener("pointerleave", () => fill(readout, extent));
  drawn.addEventListener("pointermove", ({ clientX, clientY }) => {
    const { left, top, width, height } = drawn.getBoundingClientRect();
    const shares = [(clientY - top) / height, (clientX - left) / width].slice(-axes.length);
    const spot = sizes.map((size, which) => Math.max(0, Math.min(size - 1, Math.floor(shares[which] * size))));
    const index = kept.map((_, axis) => (spot[axes.indexOf(axis)] ?? slice[axis]) * every[axis]);
    fill(
      readout,
      `${every.some((stride) => stride > 1) ? "near " : ""}[${index.join(", ")}] = ${spell(at(...spot), dtype)}`,
    );
  });
  return [drawn, readout];
}

function share(value, [low, high]) {
  return high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0.5; // halved, so that no range overflows
}

function plot(at, count, limits) {
  const columns = Math.min(count, WIDTH);
  let [line, gaps, pen] = ["", "", "M"];
  for (let column = 0; column < columns; column++) {
    const x = ((column + 0.5) * WIDTH) / columns;
    let [low, high, finite] = [Infinity, -Infinity, true];
    for (
      let index = Math.floor((column * count) / columns);
      index < Math.floor(((column + 1) * count) / columns);
      index++
    ) {
      const value = Number(at(index));
      if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
      else finite = false;
    }
    const y = (value) => (HEIGHT - 4 - share(value, limits) * (HEIGHT - 8)).toFixed(1);
    if (!finite) gaps += `M${x} 0V${HEIGHT}`;
    if (low <= high) line += `${pen}${x} ${y(low)}V${y(high)}`;
    pen = low <= high ? "L" : "M";
  }
  const paths = [svg("path", { class: "qd-gaps", d: gaps }), svg("path", { d: line })];
  return svg("svg", { class: "qd-plot", width: WIDTH, height: HEIGHT }, paths);
}

function image(at, [rows, columns], limits, signed) {
  const [height, width] = [Math.min(rows, SIDE), Math.min(columns, SIDE)];
  const pixels = new ImageData(width, height);
  const ramp = signed ? SIGNED_RAMP : RAMP;
  const pixel = (y, x) => {
    const [top, bottom] = [y, y + 1].map((edge) => Math.floor((edge * rows) / height));
    const [left, right] = [x, x + 1].map((edge) => Math.floor((edge * columns) / width));
    let worst = Number(at(top, left));
    // A pixel of a difference shows the largest under it, so that one wrong element is never lost.
    for (let row = top; signed && row < bottom; row++) {
      for (let column = left; column < right; column++) {
        if (Number.isNaN(at(row, column)) || Math.abs(at(row, column)) > Math.abs(worst)) worst = at(row, column);
      }
    }
    return worst;
  };
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const value = pixel(y, x);
      const along = share(value, limits) * (ramp.length - 1);
      const stop = Math.min(Math.floor(along), ramp.length - 2);
      const mix = (from, channel) => from + (ramp[stop + 1][channel] - from) * (along - stop);
      pixels.data.set([...(Number.isFinite(value) ? ramp[stop].map(mix) : NOT_FINITE), 255], 4 * (y * width + x));
    }
  }
  const side = (size) => `${Math.max(48, (SIDE * size) / Math.max(rows, columns))}px`;
  const canvas = h("canvas.image", { width, height, style: { width: side(columns), height: side(rows) } });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}
