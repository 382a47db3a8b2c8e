// Draws one line of a diff: its source line, its sign, its code, its marks and its values.

import { band, code, plainCode } from "./code.js";
import { ADDED, KINDS, MOVED, REMOVED, REPLACED } from "./diff.js";
import { h } from "./dom.js";
import { liveRegisters, localMark } from "./pressure.js";
import { AFTER, BEFORE } from "./reading.js";
import { bothSides, oneSide } from "./values.js";

const PARTINGS = {
  cause: "The first operation behind the divergence whose value differs",
  effect: "The first store, return or print whose value differs",
  fault: "The operation that fails",
};

/** `sides` are those that the line stands for. */
function partingMark(place, id, sides) {
  const role = place.parted.findLast((each) => each.id === id && sides.includes(each.side))?.name;
  const name = role === "effect" && place.kernel.divergence.kind === "fault" ? "fault" : role;
  return name && h("span.tag.parting", { title: PARTINGS[name] }, name);
}

/** In a unified diff, a line that did not change stands for both sides. */
export function drawLine(place, { old, now, before, after }, { side, line, reading, isUnified, isMatch }) {
  const { value, location, layout, trace, kernel, evidence } = place;
  const isOld = side === BEFORE;
  const [body, other] = isOld ? [old, now] : [now, old];
  const step = isOld ? place.baseOf(place.step) : place.step;
  const id = body.id(line);
  const twin = other.lineOf(id);
  // Punctuation is no change, but it comes and goes with its operation.
  const kind = (isOld ? before : after)[line] || (twin < 0 && old.length ? (isOld ? REMOVED : ADDED) : 0);
  const where = trace.ir.locations[body.where(line)];
  const marks = { selected: value, other: kind === REPLACED || kind === MOVED ? [other, twin] : null };
  const text =
    layout === "raw"
      ? plainCode(body.language, body.text(line))
      : [" ".repeat(body.indent(line)), code(body, line, marks)];
  const isForBoth = isUnified && !kind && side === AFTER;
  const classes = [
    kind && (isOld ? "minus" : "plus"),
    KINDS[kind],
    location >= 0 && body.where(line) === location && "lit",
    isMatch && "match",
    reading?.isIdle(side, id) && !(isForBoth && reading.line(BEFORE, id)) && "idle",
  ];
  const parting = partingMark(place, id, isForBoth ? [BEFORE, AFTER] : [side]);
  const isTelling = !parting && (kind || kernel.guilty === null) && evidence.includes(id);
  return h(
    `div.line.${classes.filter(Boolean).join(".")}`,
    { "data-op": id, "data-where": where ? body.where(line) : null },
    h("span.gutter", { style: band(where), title: where && `${where.file}, line ${where.line}` }, where?.line),
    liveRegisters(step, line),
    h("span.sign", null, kind ? (isOld ? "-" : "+") : " "),
    h("span.clip", null, h("span.text", null, text)),
    localMark(step, line),
    kind === MOVED && h("span.tag", null, "moved"),
    parting,
    isTelling ? h("span.tag.bad", { title: "The verdict rests on this line" }, "◀") : null,
    place.showsValues && (isForBoth ? bothSides : oneSide)(reading, side, id),
  );
}
