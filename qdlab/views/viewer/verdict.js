// The verdict in one sentence, and under it what the reader can act on.

import { button, fill, h } from "./dom.js";
import { SYMBOLS, alterations, mismatch, printable, sentence, spoken } from "./phrases.js";
import { sidesTable } from "./sides.js";
import { withoutCaveat } from "./tracefile.js";

/** What a kernel's message adds to the program's, which has the caveat already. */
function ownMessage(kernel, trace) {
  const own = withoutCaveat(kernel, trace);
  return trace.message.includes(own) ? "" : own;
}

/** One that agrees has only its omissions to add, and the program's message has the first few of those. */
function addsTo({ verdict, omissions = [] }, trace) {
  return verdict !== "agrees" || omissions.some(({ message }) => !trace.message.includes(message));
}

export class Verdict {
  element = h("header");
  #place;
  #trace;
  #kernel;

  constructor(place) {
    this.#place = place;
  }

  draw() {
    const place = this.#place;
    const { trace, kernel } = place;
    if (kernel === this.#kernel && trace === this.#trace) return;
    this.#trace = trace;
    this.#kernel = kernel;
    const { tone, words } = trace.checking ? { tone: "plain" } : spoken(trace);
    const [badge, message] = trace.checking
      ? ["… checking", "The steps are ready, and the verdict follows."]
      : [trace.is_comparison ? "⇄ compared" : `${SYMBOLS[tone]} ${words}`, trace.message];
    this.element.className = `qd-verdict qd-tone-${tone}${trace.sides.length ? " qd-compared" : ""}`;
    const go = (step, value) => () => place.select(value ?? null, { step, against: null, tab: "diff" });
    const link = (number, value) =>
      kernel.steps[number] && [" ", button(`step ${number}`, null, go(kernel.steps[number], value), "link")];
    const line = (heading, text, more) => h("li", null, h("b", null, heading), " ", sentence(text), more);
    const own = !trace.checking && kernel && addsTo(kernel, trace) && ownMessage(kernel, trace);
    const results = [" ", button("results", null, () => place.set({ tab: "results" }), "link")];
    fill(
      this.element,
      h(
        "p",
        { role: "status" },
        h("span.badge", null, badge),
        " ",
        alterations(trace).map(([heading]) => [h("span.badge.altered", null, heading.toLowerCase()), " "]),
        sentence(message),
        kernel && !own && link(kernel.guilty),
      ),
      trace.sides.length > 0 && sidesTable(trace),
      h(
        "ul",
        null,
        alterations(trace).map(([heading, text]) => line(heading, text, heading === "Edited" && link(kernel.edited))),
        own && line(printable(`${kernel.label}: ${spoken(kernel).words}`), own, link(kernel.guilty)),
        kernel?.mismatch &&
          line(trace.is_comparison ? "Difference" : "Mismatch", mismatch(kernel.mismatch, trace.sides), results),
        kernel?.workaround && line("Workaround", `A real run with \`${kernel.workaround}\` gave the right results.`),
        kernel?.findings.map((finding) => line("Warning", finding.message, link(finding.step, finding.ops[0]))),
        h(
          "li.dim",
          null,
          [`Ran on ${trace.ran_on}, with ${trace.compiler} ${trace.version}.`, ...trace.notes].map((note) => [
            sentence(note),
            " ",
          ]),
        ),
      ),
    );
  }
}
