// The viewer's entry point. The widget, the exported page and the JupyterLab extension each put one in an element.

import { fill, h } from "./dom.js";
import { Link } from "./link.js";
import { Stepper } from "./stepper.js";
import { Refusal, fromBase64, inflate, load } from "./tracefile.js";

async function opened(parcel) {
  const trace = await load(fromBase64(parcel.trace));
  trace.kernels.forEach((kernel, at) => (kernel.absent = Number(parcel.absent?.[at] ?? 0)));
  return trace;
}

export class Viewer {
  // The attribute keeps JupyterLab's own shortcuts off the keys, and the classes keep MathJax off `$1 … $2`.
  element = h("div", { class: "qd-viewer tex2jax_ignore mathjax_ignore", "data-lm-suppress-shortcuts": true });
  #stepper = null;
  #link = null;
  #shown = null;
  #loading = null;
  #notice = h("p.refusal", { role: "status", hidden: true });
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
      const trace = await opened(parcel);
      const graphs = parcel.graphs ? await inflate(fromBase64(parcel.graphs)) : [];
      if (parcel !== this.#shown) return;
      const old = earlier?.checking ? this.#stepper?.place : null;
      const moved = old && (old.step !== this.#opening || old.value !== null || old.tab !== "diff");
      const place = this.#mount(trace, graphs);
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

  #mount(trace, graphs) {
    const focused = this.element.matches(":focus-within");
    this.#stepper?.dispose();
    const hooks = { checking: this.#shown.checking, changed: () => this.#draw(), live: () => this.#link };
    const { place, element } = (this.#stepper = new Stepper(trace, graphs, hooks));
    this.#opening = place.step;
    fill(this.element, element, this.#notice);
    if (focused) element.focus({ preventScroll: true });
    return place;
  }

  /** A large trace comes with only some kernels' steps. The others are asked for as the reader comes to them. */
  async #fetch(kernel) {
    const [link, stepper] = [this.#link, this.#stepper];
    const lines = `${kernel.absent.toLocaleString("en")} lines of IR`;
    const advice = "Run the cell again, or open a saved trace with qdlab.widget, to step through it.";
    const leftOut = `This kernel (${lines}) was left out, to keep the file small. ${advice}`;
    fill(this.#notice, link ? `Loading ${lines}…` : leftOut);
    if (!link || this.#loading === kernel) return;
    this.#loading = kernel;
    try {
      const at = stepper.place.trace.kernels.indexOf(kernel);
      const trace = await opened(await link.steps(at));
      if (stepper !== this.#stepper || stepper.place.kernel !== kernel) return;
      const { tab, chosenLayout } = stepper.place;
      const place = Object.assign(this.#mount(trace, []), { tab, chosenLayout });
      place.open(trace.kernels[at], link.position.kernel === kernel.label ? link.position.step : undefined);
    } catch (error) {
      fill(this.#notice, error.message);
    } finally {
      if (this.#loading === kernel) this.#loading = null;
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
    this.#notice.hidden = !kernel?.absent;
    if (kernel?.absent) this.#fetch(kernel);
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
