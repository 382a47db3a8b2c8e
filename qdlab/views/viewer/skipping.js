// The switch that runs the pipeline again without the current step's pass, and what comes of trying.

import { fill, h } from "./dom.js";
import { sentence } from "./phrases.js";

const NO_KERNEL = "Skipping a pass runs the program again, which takes a notebook's running kernel. Or use";

export class Skipping {
  element = h("p.note.notice.skipping", { role: "status", hidden: true });
  #input = h("input", { type: "checkbox", role: "switch", onchange: () => this.toggle() });
  tools = h("label.switch", null, this.#input, "Skip pass");
  #place;
  #skip;
  #back;
  /** The pass that is being left out now, and what was last said of one, as `{ name, words }`. */
  #running = null;
  #said = null;

  /** `skip` takes a pass's name, and shows both runs. In that view there is a `back`, and the switch is on. */
  constructor(place, skip, back) {
    this.#place = place;
    this.#skip = skip;
    this.#back = back;
  }

  /** Neither the program as it was given nor an edit is the work of a pass. */
  get #isOffered() {
    const { trace, kernel, step } = this.#place;
    if (this.#back) return true;
    return Boolean(step) && step.parent !== null && step.number !== kernel.edited && !trace.is_comparison;
  }

  async toggle() {
    if (this.#isOffered && this.#back) this.#back();
    else if (this.#isOffered && !this.#running) await this.#try(this.#place.step.name);
    this.draw();
  }

  async #try(name) {
    this.#said = this.#place.isLive ? null : { name, words: `${NO_KERNEL} \`--skip ${name}\`.` };
    if (this.#said) return;
    this.#running = name;
    this.draw();
    try {
      await this.#skip(name);
    } catch (error) {
      this.#said = { name, words: error.message, isNew: true };
    }
    this.#running = null;
  }

  draw() {
    const name = this.#place.step?.name;
    // An answer that comes after the reader has moved on is still shown, until the next move.
    if (this.#said?.isNew) this.#said = { ...this.#said, name, isNew: false };
    if (this.#said?.name !== name) this.#said = null;
    const words = this.#running ? `Running the program without \`${this.#running}\`…` : this.#said?.words;
    this.tools.hidden = !this.#isOffered;
    this.tools.title = this.#back
      ? "Back to the run with the pass (Shift+S)"
      : "Run again without this pass, and compare (Shift+S)";
    this.#input.checked = Boolean(this.#back) || this.#running === name;
    this.element.hidden = !words;
    if (words) fill(this.element, sentence(words));
  }
}
