// The selected value: its definition, its uses, and what each pass did to it.

import { code } from "./code.js";
import { button, fill, h } from "./dom.js";
import { Figures } from "./figures.js";
import { history } from "./history.js";
import { SIGNS, counted, phase, printable } from "./phrases.js";
import { AFTER, BEFORE } from "./reading.js";
import { bothSides } from "./values.js";

const MOST_USES = 40;
const VERBS = { added: "made", removed: "removed", moved: "moved", replaced: "changed" };

export class Inspector {
  #place;
  #watch;
  #body = h("div.scrolls");
  #tools = h("span.tools");
  #followed = {};
  #drawn = {};

  constructor(place, watch) {
    this.#place = place;
    this.#watch = watch;
    this.element = h("section.inspector", null, h("div.bar", null, h("b", null, "Value"), this.#tools), this.#body);
  }

  draw() {
    const place = this.#place;
    const { trace, diffs, kernel, step, against, value } = place;
    const drawn = this.#drawn;
    const { reading } = this.#watch;
    const isSameDiff = step === drawn.step && against === drawn.against && reading === drawn.reading;
    if (value === drawn.value && (value === null || isSameDiff)) return;
    this.#drawn = { value, step, against, reading };
    if (value === null) {
      fill(this.#tools);
      return fill(
        this.#body,
        h("p.dim", null, "Click a value in the IR to see its uses, and to follow it through the passes."),
      );
    }
    if (this.#followed.value !== value || this.#followed.kernel !== kernel) {
      const events = history(trace.ir, diffs, kernel, value).map((event) => ({ ...event, heir: this.#heir(event) }));
      this.#followed = { value, kernel, events };
    }
    const { old, now } = place.diffAt(step);
    const body = [now, old].find((each) => each.lineOf(value) >= 0);
    const uses = body?.users(value) ?? [];
    const line = (at) => {
      const label = code(body, at, { selected: value });
      return button(label, body.text(at).trim(), () => place.select(body.id(at), { tab: "diff" }), "quote");
    };
    fill(
      this.#tools,
      button("Data flow", "Draw the data flow around this value", () => place.set({ tab: "data" })),
      button("Clear", "Clear the selection (Esc)", () => place.select(null)),
    );
    fill(
      this.#body,
      body ? h("div.definition", null, line(body.lineOf(value))) : h("p.dim", null, "It is not in this step."),
      body && reading && this.#held(reading, body === old ? BEFORE : AFTER, value),
      h(
        "ol.history",
        { "aria-label": "History" },
        this.#followed.events.map((event) => this.#event(event)),
      ),
      body && h("div.dim", null, counted(uses.length, "use"), body === old && ", before this step"),
      h("div.uses", null, uses.slice(0, MOST_USES).map(line)),
      uses.length > MOST_USES && h("div.dim", null, `and ${uses.length - MOST_USES} more, which the IR marks`),
    );
  }

  /** All that it held here: a vector or a tensor is drawn, beside the other side's where they differ. */
  #held(reading, side, id) {
    if (reading.isIdle(side, id) && !reading.line(1 - side, id)) return h("p.dim", null, "It did not run here.");
    const line = reading.line(side, id);
    const figures = ({ array, other, at }) => {
      if (at < 0) return new Figures("", [""], [array], { fetch: () => null }).element;
      const arrays = side === BEFORE ? [array, other] : [other, array];
      return new Figures("", ["before", "after"], arrays, { isPair: true, fetch: () => null }).element;
    };
    const shaped = [...(line?.gives ?? []), ...(line?.takes ?? [])].filter(({ array }) => array.shape.length);
    const cell = bothSides(reading, side, id);
    return [cell.textContent && h("div.holds", null, h("span.dim", null, "held "), cell), shaped.map(figures)];
  }

  /** The name of what took a removed value's place, with its sigil. */
  #heir({ step, successor }) {
    if (successor == null) return null;
    const body = this.#place.diffs.body(step);
    const sigil = /([$%^]?)\x01/.exec(body.form(body.lineOf(successor))?.text)?.[1] ?? "";
    return printable(sigil + body.nameOf(successor));
  }

  #event({ step, kind, successor, heir }) {
    const place = this.#place;
    const go = (value) => () => place.select(value, { step, against: null });
    return h(
      "li",
      { "aria-current": step === place.step && "step" },
      h(`span.sign.${kind}`, null, SIGNS[kind]),
      `${heir ? "replaced" : VERBS[kind]} by `,
      button(printable(step.name), `Go to ${step.name} (${phase(step)})`, go(place.value), "link"),
      heir && [" with ", button(heir, "Follow this value", go(successor), "link")],
      h("span.dim", null, ` at step ${step.number}`),
    );
  }
}
