// Recorded arrays as numbers.

import { fromBase64 } from "./tracefile.js";

const TYPES = new Map(
  Object.entries({
    bool: Uint8Array,
    int8: Int8Array,
    uint8: Uint8Array,
    int16: Int16Array,
    uint16: Uint16Array,
    int32: Int32Array,
    uint32: Uint32Array,
    int64: BigInt64Array,
    uint64: BigUint64Array,
    float16: Uint16Array,
    float32: Float32Array,
    float64: Float64Array,
  }),
);

function half(bits) {
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  const size =
    exponent === 31
      ? fraction
        ? NaN
        : Infinity
      : exponent
        ? (1 + fraction) * 2 ** (exponent - 15)
        : fraction * 2 ** -14;
  return bits >> 15 ? -size : size;
}

/**
 * `values` are the kept elements in C order, `kept` is their shape, and `every` their stride in the whole array.
 * The first is at `origin` there.
 */
export function unpack({ dtype, shape, every }, base64) {
  const strides = every.length ? every : shape.map(() => 1);
  const kept = shape.map((size, axis) => Math.ceil(size / strides[axis]));
  const stored = new (TYPES.get(dtype))(fromBase64(base64).buffer);
  if (stored.length !== kept.reduce((a, b) => a * b, 1)) throw new Error("an array does not match its shape");
  const values = dtype === "float16" ? Float32Array.from(stored, half) : stored;
  return { dtype, shape, kept, every: strides, origin: shape.map(() => 0), values };
}

/** The kept elements in a `box`, which has `[start, stop]` for each axis, and is one element thick but along `axes`. */
export function planeOf({ dtype, kept, every, origin, values }, axes, box) {
  const strides = kept.map((_, axis) => kept.slice(axis + 1).reduce((a, b) => a * b, 1));
  const firsts = box.map(([start], axis) => Math.floor((start - origin[axis]) / every[axis]));
  const sizes = axes.map((axis) => Math.ceil((box[axis][1] - origin[axis]) / every[axis]) - firsts[axis]);
  const start = firsts.reduce((sum, first, axis) => sum + first * strides[axis], 0);
  const [down = 0, across = 0] = axes.map((axis) => strides[axis]);
  const inWhole = (axis, place = 0) => origin[axis] + (firsts[axis] + place) * every[axis];
  const indexOf = (spot) => kept.map((_, axis) => inWhole(axis, spot[axes.indexOf(axis)]));
  const at = (row, column = 0) => values[start + row * down + column * across];
  return {
    dtype,
    sizes,
    at,
    indexOf,
    isExact: every.every((stride) => stride === 1),
    along: (which, place) => inWhole(axes[which], place),
    /** In a preview, an element stands for a block. */
    middleOf: (spot) => indexOf(spot).map((first, axis) => first + (every[axis] >> 1)),
    get values() {
      const [rows = 1, columns = 1] = sizes;
      return Array.from({ length: rows * columns }, (_, index) => at(Math.floor(index / columns), index % columns));
    },
  };
}

const subtracted = (a, b) => (typeof a === typeof b ? Number(a - b) : Number(a) - Number(b));

/** Actual less expected. Equal infinities, and two NaNs, differ by nothing. */
export function difference(expected, actual) {
  const values = new Float64Array(actual.values.length);
  actual.values.forEach((value, at) => {
    values[at] = Object.is(value, expected.values[at]) ? 0 : subtracted(value, expected.values[at]);
  });
  return { ...actual, dtype: actual.dtype === "float32" ? "float32" : "float64", values };
}

/** The least and the greatest finite value. */
export function range({ values }) {
  let [low, high] = [Infinity, -Infinity];
  for (let at = 0; at < values.length; at++) {
    const value = Number(values[at]);
    if (!Number.isFinite(value)) continue;
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return low <= high ? [low, high] : [0, 0];
}

/** A value in the fewest digits that tell it from its neighbours in its type. */
export function spell(value, dtype) {
  if (dtype === "bool") return value ? "True" : "False";
  if (typeof value === "bigint") return String(value);
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "nan" : value > 0 ? "inf" : "-inf";
  if (Object.is(value, -0)) return "-0.0";
  for (let digits = 1; dtype === "float32" && digits < 9; digits++) {
    if (Math.fround(Number(value.toPrecision(digits))) === Math.fround(value))
      return String(Number(value.toPrecision(digits)));
  }
  return String(dtype === "float32" ? Number(value.toPrecision(9)) : value);
}
