// A plane of an array as a picture: one axis as a plot, two as an image, and a few elements as their numbers.

import { spell } from "./arrays.js";
import { button, h, svg } from "./dom.js";

const [WIDTH, HEIGHT] = [200, 96];
export const SIDE = 192;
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
const SAMPLED = 64;

/** `limits` are the ends of the scale. A `signed` plane is a difference, and its scale has 0 in the middle. */
export function picture(plane, limits, signed) {
  return plane.sizes.length === 2 ? image(plane, limits, signed) : plot(plane, limits);
}

/** An element's number. With `pick`, a click on it calls that with its index. */
export function numeral(text, index, pick) {
  return pick ? button(text, "Go to the store that wrote it last", () => pick(index), "numeral") : text;
}

/** The elements under their indices. */
export function table({ sizes, at, along, indexOf, dtype }, pick) {
  const [rows, columns] = sizes.length === 2 ? sizes : [1, ...sizes];
  const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
  const cell = (row, column) => {
    const spot = sizes.length === 2 ? [row, column] : [column];
    return h("td", null, numeral(spell(at(...spot), dtype), indexOf(spot), pick));
  };
  const heads = times(columns, (column) => h("th", null, along(sizes.length - 1, column)));
  const line = (row) => [h("th", null, sizes.length === 2 && along(0, row)), times(columns, (each) => cell(row, each))];
  return h(
    "table.elements",
    null,
    h("tr", null, h("th"), heads),
    times(rows, (row) => h("tr", null, line(row))),
  );
}

function share(value, [low, high]) {
  return high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0.5; // halved, so that no range overflows
}

function plot({ at, sizes: [count] }, limits) {
  const columns = Math.min(count, WIDTH);
  let [line, gaps, pen] = ["", "", "M"];
  for (let column = 0; column < columns; column++) {
    const x = ((column + 0.5) * WIDTH) / columns;
    let [low, high, finite] = [Infinity, -Infinity, true];
    const [start, end] = block(column, columns, count);
    for (let index = start; index < end; index++) {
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

/** The elements under one of so many cells. */
function block(cell, cells, count) {
  return [cell, cell + 1].map((edge) => Math.floor((edge * count) / cells));
}

/** The median of a sample. Its columns shift from row to row, so that it does not fall in with a regular pattern. */
function background({ at, sizes: [rows, columns] }) {
  const sample = [];
  for (let index = 0; index < SAMPLED ** 2; index++) {
    const value = Number(at(Math.floor((index * rows) / SAMPLED ** 2), Math.floor(((index * 0.618034) % 1) * columns)));
    if (Number.isFinite(value)) sample.push(value);
  }
  return sample.sort((a, b) => a - b)[sample.length >> 1] ?? 0;
}

/** A pixel shows the element under it that stands out most, so that a thin line or one wrong element is not lost. */
function image(plane, limits, signed) {
  const [rows, columns] = plane.sizes;
  const side = (size) => Math.round(Math.max(48, (SIDE * size) / Math.max(rows, columns)));
  const [height, width] = plane.sizes.map((size) => Math.min(size, side(size)));
  const pixels = new ImageData(width, height);
  const ramp = signed ? SIGNED_RAMP : RAMP;
  const middle = signed ? 0 : background(plane);
  const pixel = ([top, bottom], [left, right]) => {
    let striking = Number(plane.at(top, left));
    for (let row = top; row < bottom; row++) {
      for (let column = left; column < right; column++) {
        const value = Number(plane.at(row, column));
        if (Number.isNaN(value) || Math.abs(value - middle) > Math.abs(striking - middle)) striking = value;
      }
    }
    return striking;
  };
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const value = pixel(block(y, height, rows), block(x, width, columns));
      pixels.data.set([...colour(share(value, limits), ramp, Number.isFinite(value)), 255], 4 * (y * width + x));
    }
  }
  const style = { width: `${side(columns)}px`, height: `${side(rows)}px` };
  const canvas = h("canvas.image", { width, height, style });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

function colour(share, ramp, isFinite) {
  if (!isFinite) return NOT_FINITE;
  const along = share * (ramp.length - 1);
  const stop = Math.min(Math.floor(along), ramp.length - 2);
  return ramp[stop].map((from, channel) => from + (ramp[stop + 1][channel] - from) * (along - stop));
}
