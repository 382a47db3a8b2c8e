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

/** `values` are the kept elements in C order, `kept` is their shape, and `every` their stride in the whole array. */
export function unpack(trace, { dtype, shape, blob, every }) {
  const strides = every.length ? every : shape.map(() => 1);
  const kept = shape.map((size, axis) => Math.ceil(size / strides[axis]));
  const stored = new (TYPES.get(dtype))(fromBase64(trace.blobs[blob]).buffer);
  if (stored.length !== kept.reduce((a, b) => a * b, 1)) throw new Error("an array does not match its shape");
  return { dtype, shape, kept, every: strides, values: dtype === "float16" ? Float32Array.from(stored, half) : stored };
}

/** Actual less expected. Equal infinities, and two NaNs, differ by nothing. */
export function difference(expected, actual) {
  const values = new Float64Array(actual.values.length);
  actual.values.forEach((value, at) => {
    values[at] = Object.is(value, expected.values[at]) ? 0 : Number(value - expected.values[at]);
  });
  return { ...actual, dtype: actual.dtype === "float32" ? "float32" : "float64", values };
}

/** The least and the greatest finite value. */
export function range(...arrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const { values } of arrays) {
    for (let at = 0; at < values.length; at++) {
      const value = Number(values[at]);
      if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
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
