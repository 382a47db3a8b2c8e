// The browser's words. `views/phrases.py` has those of the terminal and the saved summary.

import { h } from "./dom.js";

export const SIGNS = { removed: "-", added: "+", moved: ">", replaced: "~" };
/** Each verdict's tone, worst first. */
export const TONES = new Map([
  ["miscompiled", "bad"],
  ["backend", "bad"],
  ["user-error", "bad"],
  ["rejected", "bad"],
  ["imprecise", "unsure"],
  ["undecided", "unsure"],
  ["agrees", "good"],
  ["unchecked", "plain"],
]);
const GROUPING = new Intl.NumberFormat("en");
export const SYMBOLS = { good: "✓", bad: "✗", unsure: "!", plain: "○" };
export const CHECKS = new Map([
  ["same", { symbol: "✓", tone: "good", words: "same results" }],
  ["differs", { symbol: "✗", tone: "bad", words: "different results" }],
  ["undefined", { symbol: "!", tone: "bad", words: "undefined behaviour" }],
  ["cannot-run", { symbol: "?", tone: "unsure", words: "cannot be run" }],
]);

/** Spell out the characters that are invisible, or that reorder what is read. */
export function printable(text) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return String(text).replace(/[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, escape);
}

/** A message, with what stands between backticks as code. */
export function sentence(message) {
  return printable(message)
    .split(/`([^`]+)`/)
    .map((piece, at) => (at % 2 ? h("code", null, piece) : piece));
}

export function grouped(number) {
  return GROUPING.format(number);
}

/** The tone and the words of a verdict: a trace's, a kernel's or a side's. */
export function spoken({ verdict, is_partial, omissions, kernels = [] }) {
  const omits = [{ omissions }, ...Object.values(kernels)].some((each) => each.omissions?.length);
  const inPart = verdict === "agrees" && (is_partial || omits);
  const tone = inPart ? "unsure" : (TONES.get(verdict) ?? "plain");
  return { tone, words: inPart ? "agrees, in part" : printable(verdict) };
}

/** A verdict after its symbol. */
export function verdictOf(judged) {
  const { tone, words } = spoken(judged);
  return h(`span.${tone}`, null, `${SYMBOLS[tone]} ${words}`);
}

/** How the run departs from what the compiler does by itself, as `[heading, message]`. */
export function alterations({ kernels, skipped, is_comparison }) {
  const said = [];
  const edits = kernels.filter((each) => each.edited != null).map((each) => `${each.edited} of \`${each.label}\``);
  if (edits.length) said.push(["Edited", `Step ${edits.join(" and step ")} is an edit, and not the compiler's own.`]);
  const names = skipped.map((name) => `\`${name}\``).join(", ");
  if (names) said.push(["Pass skipped", `${is_comparison ? "One of the two runs" : "This run"} leaves out ${names}.`]);
  return said;
}

export function counted(count, noun) {
  return `${grouped(count)} ${noun}${count === 1 ? "" : /(ch|s)$/.test(noun) ? "es" : "s"}`;
}

export function size(changes) {
  const kinds = Object.keys(SIGNS).filter((kind) => changes[kind]);
  const title = kinds.map((kind) => `${changes[kind]} ${kind}`).join(", ");
  return h(
    "span.size",
    { title },
    kinds.map((kind) => [h(`span.${kind}`, null, SIGNS[kind] + changes[kind]), " "]),
  );
}

export function phase(step) {
  return step.task === null ? step.phase : `${step.phase}, task ${step.task}`;
}

export function place(step) {
  return step.iteration ? `${phase(step)}, iteration ${step.iteration}` : phase(step);
}

/** In a comparison, which has `sides`, neither value is the right one. */
export function mismatch({ launch, name, index, expected, actual, differing }, sides = []) {
  const element = index.length ? `${name}[${index.join(", ")}]` : name;
  const others = differing > 1 ? ` In all, ${grouped(differing)} of its elements differ.` : "";
  const values = sides.length
    ? `is ${expected} with ${sides[0].label} and ${actual} with ${sides[1].label}`
    : `should be ${expected} and is ${actual}`;
  return `In launch ${launch}, \`${element}\` ${values}.${others}`;
}

export function duration(seconds) {
  if (seconds > 0 && seconds < 1e-4) return `${Number((seconds * 1e6).toPrecision(3))} µs`;
  return seconds >= 1 ? `${Number(seconds.toPrecision(3))} s` : `${Number((seconds * 1e3).toPrecision(3))} ms`;
}
