// The pane with the exact settings behind what is shown, and the keys.

import { fill, h } from "./dom.js";
import { counted, duration, printable } from "./phrases.js";
import { sizeOf } from "./tracefile.js";

const KEYS = {
  "← →": "previous or next step; with Shift, unchanged ones too",
  "Home End": "first or last step",
  g: "the guilty step",
  b: "compare against this step, or stop",
  "n p": "next or previous change",
  "↑ ↓ Enter": "in the IR: choose a line, and follow its value",
  "/": "find in the IR",
  "1 … 7": "the tabs",
  v: "show values, or stop",
  e: "edit this step; Ctrl+Enter runs the edit",
  "Shift+S": "skip this pass, or stop",
  r: "the next run: the original, an edit, a skip",
  t: "the timeline's changes, sizes or times",
  "+ - 0 w a s d": "in a graph: zoom, fit, pan",
  f: "fill the window, or stop",
  Esc: "clear the selection",
};

function table(heading, entries) {
  const rows = entries.map(([name, value]) => [h("dt", null, printable(name)), h("dd", null, printable(value))]);
  return h("section", null, h("h4", null, heading), h("dl", null, rows));
}

export class Options {
  element = h("div.scrolls.options", { tabindex: 0, role: "group", "aria-label": "Options" });
  tools = h("span.tools");
  #place;

  constructor(place) {
    this.#place = place;
  }

  draw() {
    const { trace, kernel, step } = this.#place;
    const executed = kernel.steps.filter((each) => each.executed).length;
    const run = [
      ["compiler", `${trace.compiler} ${trace.version}`],
      ["ran on", trace.ran_on],
      [
        "steps",
        `${counted(kernel.steps.length, "step")}, ${kernel.steps.filter(sizeOf).length} changed, ${executed} executed`,
      ],
      ...Object.entries(trace.seconds).map(([name, seconds]) => [name, duration(seconds)]),
    ];
    fill(
      this.element,
      step.command
        ? h(
            "section.command",
            null,
            h("h4", null, `To reproduce step ${step.number}`),
            h("pre", null, printable(step.command)),
          )
        : null,
      table("The compiler's options", Object.entries(kernel.options)),
      h("div", null, table("This run", run), table("Keys", Object.entries(KEYS))),
    );
  }
}
