// The viewer's entry point. The widget, the exported page and the JupyterLab extension each put one in an element.

import { fill, h } from "./dom.js";
import { FullWindow } from "./fullwindow.js";
import { Keyboard } from "./keyboard.js";
import { Link } from "./link.js";
import { grouped } from "./phrases.js";
import { Stepper } from "./stepper.js";
import { Refusal, fromBase64, load } from "./tracefile.js";

const NO_KERNEL = "Graphviz runs in the notebook's kernel, which is not running.";

async function opened(parcel) {
  const trace = await load(fromBase64(parcel.trace));
  trace.kernels.forEach((kernel, at) => (kernel.absent = Number(parcel.absent?.[at] ?? 0)));
  return Object.assign(trace, { checking: Boolean(parcel.checking) });
}

export class Viewer {
  // The classes keep MathJax off `$1 … $2`.
  element = h("div", { class: "qd-viewer tex2jax_ignore mathjax_ignore", tabindex: -1 });
  #keyboard = new Keyboard(this.element, () => this.#stepper?.element ?? this.element);
  #notice = h("p.refusal", { role: "status", hidden: true });
  #host;
  #fullWindow;
  #graphviz = null;
  #stepper = null;
  #link = null;
  #shown = null;
  #loading = null;

  /** `viewer.d.ts` says what a host can offer. */
  constructor(parent, host = {}) {
    this.#host = host;
    this.#fullWindow = host.isPage ? null : new FullWindow(this.element);
    parent.append(this.element);
  }

  /** Show a parcel (`views/parcel.py`). A later one is shown in the same panes, and keeps the reader's place. */
  async show(parcel) {
    if (parcel?.trace !== undefined && parcel.trace === this.#shown?.trace && !this.#shown.checking) return;
    this.#shown = parcel;
    try {
      const trace = await opened(parcel);
      if (parcel !== this.#shown) return;
      if (this.#stepper) this.#stepper.place.renew(trace);
      else this.#mount(trace);
    } catch (error) {
      if (parcel === this.#shown) this.#refuse(error);
    }
  }

  /** Ask a live widget's model for what the parcel lacks, and keep its traits in step. With null, do without. */
  connect(model) {
    this.#link?.dispose();
    const moved = (withVerdict) => this.#follow(withVerdict);
    this.#link = model && new Link(model, moved, () => this.connect(null));
    this.element.toggleAttribute("data-live", Boolean(model));
    if (this.#stepper) this.#settle();
  }

  focus() {
    this.#keyboard.goHome();
  }

  dispose() {
    this.#keyboard.dispose();
    this.#link?.dispose();
    this.#stepper?.dispose();
    this.#link = this.#stepper = this.#shown = null;
    this.element.remove();
  }

  #mount(trace) {
    const focused = this.element.matches(":focus-within");
    this.#stepper = new Stepper(trace, {
      changed: () => this.#draw(),
      graphviz: (dot) => this.#layOut(dot),
      elements: (request) => this.#link.ask("elements", request),
      fullWindow: this.#fullWindow,
      hasAddress: Boolean(this.#host.isPage),
    });
    fill(this.element, this.#stepper.element, this.#notice);
    if (focused) this.focus();
    this.#stepper.followAddress();
    if (this.#stepper) this.#settle();
  }

  /** On meeting a widget: its traits say where to be, unless the reader is somewhere already. */
  #settle() {
    const { place } = this.#stepper;
    place.isLive = Boolean(this.#link);
    if (this.#link && !place.held && !place.trace.checking) this.#follow(false);
    else this.#draw();
  }

  /** The verdict moves the traits too, but there it is `Place.renew` that decides. */
  #follow(withVerdict) {
    if (!this.#stepper) return;
    const { place } = this.#stepper;
    const { kernel: label, step } = this.#link.position;
    const kernel = place.trace.kernels.find((each) => each.label === label);
    const isThere = kernel === place.kernel && step === place.step?.number;
    if (kernel && !isThere && !withVerdict && !place.trace.checking) place.open(kernel, step);
    else this.#draw();
  }

  async #layOut(dot) {
    if (this.#host.graphviz) {
      this.#graphviz ??= this.#host.graphviz().then((module) => module.instance());
      return (await this.#graphviz).renderString(dot, { format: "json0" });
    }
    if (!this.#link) throw new Error(NO_KERNEL);
    return this.#link.ask("layout", { dot });
  }

  /** A large trace comes with only some kernels' steps. The others are asked for as the reader comes to them. */
  async #fetch(kernel) {
    const { place } = this.#stepper;
    const lines = `${grouped(kernel.absent)} lines of IR`;
    const advice = "Run the cell again, or open a saved trace with qdlab.widget, to step through it.";
    const leftOut = `This kernel (${lines}) was left out, to keep the file small. ${advice}`;
    fill(this.#notice, this.#link ? `Loading ${lines}…` : leftOut);
    if (!this.#link || this.#loading === kernel) return;
    this.#loading = kernel;
    const link = this.#link;
    try {
      const trace = await opened(await link.ask("steps", { kernel: place.trace.kernels.indexOf(kernel) }));
      if (this.#stepper && place.kernel === kernel) place.renew({ ...trace, checking: place.trace.checking });
    } catch (error) {
      if (link === this.#link && place.kernel === kernel) fill(this.#notice, error.message);
    } finally {
      if (this.#loading === kernel) this.#loading = null;
    }
  }

  #draw() {
    if (!this.#stepper) return;
    const { kernel, step, held, trace } = this.#stepper.place;
    try {
      this.#stepper.draw();
    } catch (error) {
      return this.#refuse(error);
    }
    this.#notice.hidden = !kernel?.absent;
    this.#keyboard.rescue();
    if (kernel?.absent) this.#fetch(kernel);
    if (this.#link && step && (held || !trace.checking))
      this.#link.position = { kernel: kernel.label, step: step.number };
  }

  #refuse(error) {
    if (!(error instanceof Refusal)) console.warn(error);
    const reason = error.constructor === Error ? ` (${error.message})` : "";
    const message = error instanceof Refusal ? error.message : `This trace is damaged${reason}.`;
    const focused = this.element.matches(":focus-within");
    this.#stepper?.dispose();
    this.#stepper = null;
    if (this.#fullWindow?.isOn) this.#fullWindow.toggle();
    fill(this.element, h("p.refusal", { role: "alert" }, message));
    if (focused) this.focus();
  }
}
