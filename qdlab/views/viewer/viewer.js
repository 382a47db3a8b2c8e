// The viewer's entry point. The widget, the exported page and the JupyterLab extension each put one in an element.

import { fill, h } from "./dom.js";
import { Link } from "./link.js";
import { Stepper } from "./stepper.js";
import { Refusal, fromBase64, inflate, load } from "./tracefile.js";

export class Viewer {
  // The attribute keeps JupyterLab's own shortcuts off the keys, and the classes keep MathJax off `$1 … $2`.
  element = h("div", { class: "qd-viewer tex2jax_ignore mathjax_ignore", "data-lm-suppress-shortcuts": true });
  #stepper = null;
  #link = null;
  #shown = null;
  #opening = null;
  #syncing = false;

  constructor(host) {
    host.append(this.element);
  }

  /** Show a parcel (`views/parcel.py`). A later one of the same run keeps the reader's place, if they have moved. */
  async show(parcel) {
    if (parcel?.trace !== undefined && parcel.trace === this.#shown?.trace) return;
    const earlier = this.#shown;
    this.#shown = parcel;
    try {
      const trace = await load(fromBase64(parcel.trace));
      const graphs = parcel.graphs ? await inflate(fromBase64(parcel.graphs)) : [];
      if (parcel !== this.#shown) return;
      const old = earlier?.checking ? this.#stepper?.place : null;
      const moved = old && (old.step !== this.#opening || old.value !== null || old.tab !== "diff");
      const focused = this.element.matches(":focus-within");
      this.#stepper?.dispose();
      const hooks = { checking: parcel.checking, changed: () => this.#draw(), live: () => this.#link };
      const { place, element } = (this.#stepper = new Stepper(trace, graphs, hooks));
      this.#opening = place.step;
      fill(this.element, element);
      if (focused) element.focus({ preventScroll: true });
      if (moved) {
        Object.assign(place, { tab: old.tab, chosenLayout: old.chosenLayout });
        this.#go({ kernel: old.kernel.label, step: old.step?.number });
        place.select(old.value);
      } else if (this.#link && !earlier) {
        this.#follow();
      } else {
        this.#draw();
      }
    } catch (error) {
      if (parcel === this.#shown) this.#refuse(error);
    }
  }

  /** Take graphs from a live widget's model, and keep its traits in step. With null, do without. */
  connect(model) {
    this.#link?.dispose();
    this.#link = model && new Link(model, () => this.#follow());
    this.element.toggleAttribute("data-live", Boolean(model));
    if (this.#link && this.#stepper?.place.step === this.#opening) this.#follow();
    else if (this.#stepper) this.#draw();
  }

  dispose() {
    this.#link?.dispose();
    this.#stepper?.dispose();
    this.#link = this.#stepper = this.#shown = null;
    this.element.remove();
  }

  #follow() {
    if (!this.#stepper || this.#syncing) return;
    this.#syncing = true;
    this.#go(this.#link.position);
    this.#syncing = false;
  }

  #go({ kernel, step }) {
    const { place } = this.#stepper;
    const found = place.trace.kernels.find(({ label }) => label === kernel);
    if (found) place.open(found, step);
    else this.#draw();
  }

  #draw() {
    const { kernel, step } = this.#stepper.place;
    try {
      this.#stepper.draw();
    } catch (error) {
      return this.#refuse(error);
    }
    if (!this.#link || !step || this.#syncing) return;
    this.#syncing = true;
    this.#link.position = { kernel: kernel.label, step: step.number };
    this.#syncing = false;
  }

  #refuse(error) {
    if (!(error instanceof Refusal)) console.warn(error);
    const reason = error.constructor === Error ? ` (${error.message})` : "";
    const message = error instanceof Refusal ? error.message : `This trace is damaged${reason}.`;
    this.#stepper?.dispose();
    this.#stepper = null;
    fill(this.element, h("p.refusal", { role: "alert" }, message));
  }
}
