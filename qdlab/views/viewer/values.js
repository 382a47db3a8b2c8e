// Writes out what a line held, beside that line.

import { spell } from "./arrays.js";
import { h } from "./dom.js";
import { AFTER, BEFORE } from "./reading.js";

const MOST_LISTED = 8;
const NOT_RUN = "not run";

/** Of many elements: the first that differs from the other side's, or else their range. */
export function spelled({ array, at }) {
  const { values, dtype, shape, kept, every } = array;
  if (!shape.length) return spell(values[0], dtype);
  const isExact = every.every((stride) => stride === 1);
  if (values.length <= MOST_LISTED && isExact)
    return `[${Array.from(values, (each) => spell(each, dtype)).join(", ")}]`;
  if (at < 0) {
    const about = isExact ? "" : "about ";
    if (values.every((each) => Object.is(each, values[0]))) return `[${about}all ${spell(values[0], dtype)}]`;
    const finite = values.filter((each) => Number.isFinite(Number(each)));
    if (!finite.length) return "[none finite]";
    const ends = [finite.reduce((a, b) => (b < a ? b : a)), finite.reduce((a, b) => (b > a ? b : a))];
    const range = ends.map((end) => spell(end, dtype)).join(" … ");
    return `[${about}${range}${finite.length < values.length ? ", not all finite" : ""}]`;
  }
  const below = (axis) => kept.slice(axis + 1).reduce((a, b) => a * b, 1);
  const index = kept.map((size, axis) => (Math.floor(at / below(axis)) % size) * every[axis]);
  return `${spell(values[at], dtype)} ${isExact ? "at" : "near"} [${index.join(", ")}]`;
}

function listed(values, isAlone) {
  const item = (value) => (isAlone || value.at >= 0 ? h("mark.parts", null, spelled(value)) : spelled(value));
  return values.map((value, which) => [which > 0 && ", ", item(value)]);
}

/** Results stand bare. What is stored follows an arrow, and other operands are in parentheses. */
function said(reading, side, id, arrow = "← ") {
  const line = reading.line(side, id);
  if (!line) return [];
  const { gives, takes, isStore, isAlone } = line;
  const [stored, others] = isStore ? [takes.slice(0, 1), takes.slice(1)] : [[], takes];
  const parts = [
    gives.length > 0 && listed(gives, isAlone),
    stored.length > 0 && [arrow, listed(stored, isAlone)],
    others.length > 0 && ["(", listed(others, isAlone), ")"],
  ];
  return parts.filter(Boolean).map((part, at) => [at > 0 && " ", part]);
}

function cell(content) {
  const element = h("span.held", null, content);
  if (element.textContent) element.title = element.textContent;
  return element;
}

/** For a line on one side of the diff. It is empty while there is no `reading`. */
export function oneSide(reading, side, id) {
  return cell(reading && said(reading, side, id));
}

/** For a line that stands for both sides: its values, or where they differ, those before and those after. */
export function bothSides(reading, side, id) {
  if (!reading || id === undefined) return cell(null);
  if (!reading.isPaired) return cell(said(reading, reading.sides[AFTER] ? AFTER : BEFORE, id));
  const ids = side === BEFORE ? [id, reading.counterpart(side, id)] : [reading.counterpart(side, id), id];
  const lines = ids.map((each, at) => reading.line(at, each));
  if (!lines.some((line) => line?.differs)) return cell(lines[side] ? said(reading, side, id) : null);
  if (lines.some((line) => line && !line.gives.length && !line.takes.length))
    return cell(h("span.dim", null, `ran only ${lines[BEFORE] ? "before" : "after"}`));
  const isOneStore = lines.every((line) => line?.isStore && !line.gives.length);
  const before = lines[BEFORE] ? said(reading, BEFORE, ids[BEFORE]) : NOT_RUN;
  const after = lines[AFTER] ? said(reading, AFTER, ids[AFTER], isOneStore ? "" : "← ") : NOT_RUN;
  return cell([before, h("span.dim", null, " ⇒ "), after]);
}
