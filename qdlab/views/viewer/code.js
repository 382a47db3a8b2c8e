// Draws one line of IR or of source, highlighted.

import { h } from "./dom.js";
import { tokens } from "./grammars.js";
import { DEF } from "./packing.js";
import { printable } from "./phrases.js";

const LONGEST_TYPE = 28;
const LONGEST_WHOLE = 90;
/** In pieces. */
const AROUND_ELISION = 3;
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
  const kept = other && shared(own, pieces(...other));
  const elided = kept ? elisions(own, kept) : new Map();
  return own.map((each, at) => {
    if (elided.has(at)) return elided.get(at) && h("span.dim", { title: printable(elided.get(at)) }, " … ");
    const differs = kept && !kept[at];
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

const same = (a, b) => a.id === b.id && (a.id !== undefined || a.text === b.text);

/** For each of a line's pieces, whether the other line has it too: in the same place, or else in the same order. */
function shared(own, theirs) {
  if (own.length === theirs.length) return own.map((each, at) => same(each, theirs[at]));
  const width = theirs.length + 1;
  const longest = new Uint16Array((own.length + 1) * width);
  for (let a = own.length - 1; a >= 0; a--) {
    for (let b = theirs.length - 1, at = a * width + b; b >= 0; b--, at--)
      longest[at] = same(own[a], theirs[b])
        ? longest[at + width + 1] + 1
        : Math.max(longest[at + width], longest[at + 1]);
  }
  const kept = own.map(() => false);
  for (let a = 0, b = 0; a < own.length && b < theirs.length;) {
    if (same(own[a], theirs[b])) [kept[a++], b] = [true, b + 1];
    else if (longest[(a + 1) * width + b] >= longest[a * width + b + 1]) a++;
    else b++;
  }
  return kept;
}

/**
 * In a long line, what lies unchanged on the way to a change is cut short, so that the change is in sight. By piece:
 * the text that is left out from there on, or null within such a stretch.
 */
function elisions(own, kept) {
  const found = new Map();
  const textOf = (start, end) => own.slice(start, end).reduce((text, each) => text + each.text, "");
  if (textOf(0, kept.lastIndexOf(false) + 1).length <= LONGEST_WHOLE) return found;
  for (let at = 0, start = 0; at < own.length; at++) {
    if (kept[at] && own[at].id === undefined) continue;
    const [first, end] = [start + AROUND_ELISION, at - 2 * AROUND_ELISION];
    if (!kept[at] && first < end && textOf(first, end).length > LONGEST_TYPE) {
      for (let within = first; within < end; within++) found.set(within, within === first ? textOf(first, end) : null);
    }
    start = at + 1;
  }
  return found;
}

/** LLVM pads a block's label out to its comment, which would put that out of sight. */
const unpadded = (text) => text.replace(/: {4,}(?=;)/, ":  ");

function pieces(body, line) {
  const form = body.form(line);
  if (!tokensOfForms.has(form)) tokensOfForms.set(form, tokens(body.language, unpadded(form.text)));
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
