// The two runs of a comparison, by name and with their verdicts.

import { h } from "./dom.js";
import { printable, sentence, verdictOf } from "./phrases.js";

/** The verdicts, and under them what the runs gave. Of the kernels' values, only those that differ are listed. */
export function sidesTable({ sides, outcomes }) {
  const row = (name, same, cells) =>
    h(
      "tr",
      null,
      h("th", { scope: "row" }, same ? "= " : "≠ ", printable(name)),
      cells.map((cell) => h("td", null, cell)),
    );
  const verdict = (side) =>
    h("div", { title: side.message }, verdictOf(side), side.guilty && sentence(` by \`${side.guilty}\``));
  const [first, second] = sides;
  const telling = outcomes.filter(([name, a, , same]) => !same || (name.startsWith("output") && a));
  return h(
    "table.sides",
    null,
    h(
      "tr",
      null,
      h("td"),
      sides.map(({ label }) => h("th", { scope: "col" }, printable(label))),
    ),
    row("verdict", first.verdict === second.verdict && first.guilty === second.guilty, sides.map(verdict)),
    telling.map(([name, a, b, same]) =>
      row(
        name,
        same,
        [a, b].map((text) => h("pre", null, printable(text))),
      ),
    ),
  );
}

/** A kernel's verdict; in a comparison, each side's. */
export function verdictsOf(kernel, { sides }) {
  const of = ({ label, kernels }, at) => [
    at > 0 && ", ",
    verdictOf({ verdict: kernels[kernel.label] }),
    ` with ${printable(label)}`,
  ];
  return sides.length ? sides.map(of) : verdictOf(kernel);
}

/** Over a diff: the run that each of its steps is from. A comparison's steps are of each side in turn. */
export function columnHeads({ sides }, kernel, before, after) {
  const head = (step, sign, classes) => {
    const side = sides[step.number % 2];
    const name = h("b", null, printable(side?.label ?? step.name));
    const verdict = side && verdictOf({ verdict: side.kernels[kernel.label] });
    return h(`div.${classes}`, null, before && h("span.sign", null, sign), name, " ", verdict);
  };
  return [before && head(before, "-", "minus"), head(after, "+", before ? "plus" : "")];
}
