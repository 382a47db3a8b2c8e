// The bar that names the current step, with the kernel picker, the step buttons and the choice of what to compare.

import { button, fill, h } from "./dom.js";
import { CHECKS, SYMBOLS, place as placeOf, printable, size, spoken } from "./phrases.js";

/** In a comparison, the symbol says whether the two runs' results differ. */
function option(kernel, { is_comparison }) {
  const compared = kernel.mismatch ? "≠" : "⇄";
  return h("option", null, `${is_comparison ? compared : SYMBOLS[spoken(kernel).tone]} ${printable(kernel.label)}`);
}

export class Heading {
  #place;
  #kernels;
  #against;
  #previous = button("◀", "Previous step (←)", () => this.#move(-1));
  #next = button("▶", "Next step (→)", () => this.#move(1));
  #title = h("span.title", { "aria-live": "polite" });
  #trace = null;
  #kernel = null;

  /** `skip` follows the step's name, and `tools` go at the end. */
  constructor(place, skip, tools) {
    this.#place = place;
    const open = () => place.open(place.trace.kernels[this.#kernels.selectedIndex]);
    this.#kernels = h("select", { "aria-label": "Kernel", onchange: open });
    const list = () => this.#listSteps();
    const onchange = () => place.set({ against: place.kernel.steps[this.#against.selectedIndex - 1] ?? null });
    this.#against = h("select", { "aria-label": "Compare against", onchange, onfocus: list, onpointerdown: list });
    this.#previous.setAttribute("aria-label", "Previous step");
    this.#next.setAttribute("aria-label", "Next step");
    const against = h("label.dim.against", null, "against", this.#against);
    const moves = [this.#kernels, this.#previous, this.#next];
    this.element = h("div.bar.heading", null, moves, this.#title, skip, against, tools);
  }

  #move(direction) {
    if (this.#place.step) this.#place.go(this.#place.neighbour(direction));
  }

  /** Hundreds of options are slow to lay out, so they wait until they are wanted. */
  #listSteps() {
    if (this.#against.length > 1) return;
    for (const { number, name, phase } of this.#place.kernel.steps) {
      this.#against.append(h("option", null, printable(`${number} ${name} (${phase})`)));
    }
  }

  draw() {
    const place = this.#place;
    const { trace, kernel, step, against } = place;
    this.element.hidden = !kernel;
    if (!kernel) return;
    if (this.#trace !== trace) {
      this.#trace = trace;
      fill(
        this.#kernels,
        trace.kernels.map((each) => option(each, trace)),
      );
    }
    if (this.#kernel !== kernel) {
      this.#kernel = kernel;
      this.#kernels.selectedIndex = trace.kernels.indexOf(kernel);
      fill(this.#against, h("option", null, "the step before"));
    }
    if (against || this.#against.matches(":focus")) this.#listSteps();
    const chosen = against ? against.number + 1 : 0;
    if (this.#against.selectedIndex !== chosen) this.#against.selectedIndex = chosen;
    // Not `disabled`: that would drop the focus, and with it the keys.
    this.#previous.setAttribute("aria-disabled", !step || !place.neighbour(-1));
    this.#next.setAttribute("aria-disabled", !step || !place.neighbour(1));
    if (!step) return fill(this.#title, !kernel.absent && "This kernel has no steps.");
    const changes = against ? place.diffAt(step).changes : step.changes;
    const check = CHECKS.get(step.check);
    fill(
      this.#title,
      h("span.dim", null, `step ${step.number}`),
      " ",
      h("b", { title: step.name }, printable(step.name)),
      " ",
      h("span.dim", null, printable(placeOf(step))),
      " ",
      Object.values(changes).some(Boolean) ? size(changes) : h("span.tag", null, "unchanged"),
      " ",
      check && h(`span.${check.tone}`, null, `${check.symbol} ${check.words}`),
    );
  }
}
