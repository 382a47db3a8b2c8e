// Draws one line of IR or of source, highlighted.

import { h } from "./dom.js";
import { tokens } from "./grammars.js";
import { DEF } from "./packing.js";
import { printable } from "./phrases.js";

const LONGEST_TYPE = 28;
const tokensOfForms = new WeakMap();

function piece(kind, text) {
  return kind ? h(`span.${kind}`, null, printable(text)) : printable(text);
}

export function plainCode(language, text) {
  return tokens(language, text).map(([kind, part]) => piece(kind, part));
}

/**
 * A line of a step, with no indent. Each value in it carries its identity as `data-value`.
 * `other` is the same operation in the other step, as `[body, line]`: what differs from it is marked.
 */
export function code(body, line, { selected = null, other = null } = {}) {
  const own = pieces(body, line);
  const theirs = other && pieces(...other);
  const same = (a, b) => a && b && a.id === b.id && (a.id !== undefined || a.text === b.text);
  let [head, tail] = [0, 1];
  while (theirs && same(own[head], theirs[head])) head++;
  while (theirs && same(own.at(-tail), theirs.at(-tail))) tail++;
  return own.map((each, at) => {
    const aligned = theirs?.length === own.length;
    const differs = theirs && (aligned ? !same(each, theirs[at]) : at >= head && at <= own.length - tail);
    const { kind, text, id } = each;
    let node;
    if (id !== undefined) {
      node = h(`span.value.${id === selected ? "selected" : ""}`, { "data-value": id }, printable(text));
    } else if (kind === "type" && text.length > LONGEST_TYPE && !differs) {
      node = h("span.type", { title: text }, printable(`${text.slice(0, 8)}…${text.at(-1)}`));
    } else {
      node = piece(kind, text);
    }
    return differs ? h("mark.differs", null, node) : node;
  });
}

function pieces(body, line) {
  const form = body.form(line);
  if (!tokensOfForms.has(form)) tokensOfForms.set(form, tokens(body.language, form.text));
  const operands = body.operands(line);
  let used = 0;
  const next = (hole) => (hole === DEF ? body.id(line) : operands[used++]);
  return tokensOfForms.get(form).map(([kind, text]) => {
    if (kind !== "value") return { kind, text: text.replace(/[\x01\x02]/g, (hole) => body.nameOf(next(hole))) };
    const id = next(text.at(-1));
    return { kind, text: text.slice(0, -1) + body.nameOf(id), id };
  });
}

/** The colour that a source line shares with its operations. Their line numbers say the same. */
export function band(location) {
  return location ? { "--qd-band": `oklch(0.7 0.12 ${(location.line * 137.5) % 360})` } : null;
}
