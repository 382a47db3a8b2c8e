// The viewer's entry point. The widget, the exported page and the JupyterLab extension each put one in an element.

import { fill, h } from "./dom.js";
import { FullWindow } from "./fullwindow.js";
import { Keyboard } from "./keyboard.js";
import { GONE, Link } from "./link.js";
import { grouped } from "./phrases.js";
import { Runs } from "./runs.js";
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
  #runs = new Runs(
    () => this.#draw(),
    ({ token }) => this.#link?.tell("close", { run: token }),
  );
  #edits = 0;
  #link = null;
  #shown = null;
  #loading = null;

  /** `viewer.d.ts` says what a host can offer. */
  constructor(parent, host = {}) {
    this.#host = host;
    this.#fullWindow = host.isPage ? null : new FullWindow(this.element);
    parent.append(this.element);
  }

  get #stepper() {
    return this.#runs.current?.stepper;
  }

  /** The place in the trace that the host gave. The widget's traits are about that one. */
  get #home() {
    return this.#runs.original?.stepper.place;
  }

  /** Show a parcel (`views/parcel.py`). A later one is shown in the same panes, and keeps the reader's place. */
  async show(parcel) {
    if (parcel?.trace !== undefined && parcel.trace === this.#shown?.trace && !this.#shown.checking) return;
    this.#shown = parcel;
    try {
      const trace = await opened(parcel);
      if (parcel !== this.#shown) return;
      if (this.#home) this.#home.renew(trace);
      else this.#mount(trace);
      this.#runs.draw();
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
    this.#runs.clear();
    this.#link = this.#shown = null;
    this.element.remove();
  }

  #mount(trace) {
    const focused = this.element.matches(":focus-within");
    fill(this.element, this.#runs.element, this.#notice);
    this.#add(trace, { name: "Original" }, Boolean(this.#host.isPage));
    if (focused) this.focus();
    this.#stepper?.followAddress();
    if (this.#stepper) this.#settle();
  }

  #add(trace, run, hasAddress = false) {
    const ask = async (type, details) => {
      if (!this.#link) throw new Error(GONE);
      return this.#link.ask(type, { run: run.token, ...details });
    };
    run.ask = ask;
    run.stepper = new Stepper(trace, {
      changed: () => this.#draw(),
      graphviz: (dot) => this.#layOut(dot),
      ask,
      edit: (step, text) => this.#edit(run, step, text),
      skip: (name) => this.#skip(run, name),
      unskip: run.skipped ? () => this.#runs.show(run.origin) : null,
      nextRun: () => this.#runs.turn(),
      fullWindow: this.#fullWindow,
      hasAddress,
    });
    run.stepper.place.isLive = Boolean(this.#link);
    if (run.origin) run.stepper.place.inherit(run.origin.stepper.place);
    this.#notice.before(run.stepper.element);
    this.#runs.add(run);
  }

  async #edit(origin, step, text) {
    const { trace, kernel } = origin.stepper.place;
    const answer = await origin.ask("edit", { kernel: trace.kernels.indexOf(kernel), step: step.number, text });
    await this.#derive(answer, { name: `Edit ${++this.#edits}, of step ${step.number}`, origin });
  }

  async #skip(origin, name) {
    const earlier = [...this.#runs].find((run) => run.origin === origin && run.skipped === name);
    if (earlier) return this.#runs.show(earlier);
    await this.#derive(await origin.ask("skip", { name }), { name: `Without \`${name}\``, origin, skipped: name });
  }

  async #derive({ run: token, parcel }, run) {
    const trace = await opened(parcel);
    if (this.#stepper) this.#add(trace, { ...run, token });
  }

  /** On meeting a widget: its traits say where to be, unless the reader is somewhere already. */
  #settle() {
    for (const { stepper } of this.#runs) stepper.place.isLive = Boolean(this.#link);
    if (this.#link && !this.#home.held && !this.#home.trace.checking) this.#follow(false);
    else this.#draw();
  }

  /** The verdict moves the traits too, but there it is `Place.renew` that decides. */
  #follow(withVerdict) {
    const place = this.#home;
    if (!place) return;
    const { kernel: label, step } = this.#link.position;
    const kernel = place.trace.kernels.find((each) => each.label === label);
    const isThere = kernel === place.kernel && step === place.step?.number;
    if (!kernel || isThere || withVerdict || place.trace.checking) return this.#draw();
    place.open(kernel, step);
    if (this.#runs.current !== this.#runs.original) this.#runs.show(this.#runs.original);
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
    const run = this.#runs.current;
    const { place } = run.stepper;
    const lines = `${grouped(kernel.absent)} lines of IR`;
    const advice = "Run the cell again, or open a saved trace with qdlab.widget, to step through it.";
    const leftOut = `This kernel (${lines}) was left out, to keep the file small. ${advice}`;
    fill(this.#notice, this.#link ? `Loading ${lines}…` : leftOut);
    if (!this.#link || this.#loading === kernel) return;
    this.#loading = kernel;
    const link = this.#link;
    try {
      const trace = await opened(await run.ask("steps", { kernel: place.trace.kernels.indexOf(kernel) }));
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
    if (this.#link && step && this.#runs.current === this.#runs.original && (held || !trace.checking))
      this.#link.position = { kernel: kernel.label, step: step.number };
  }

  #refuse(error) {
    if (!(error instanceof Refusal)) console.warn(error);
    const reason = error.constructor === Error ? ` (${error.message})` : "";
    const message = error instanceof Refusal ? error.message : `This trace is damaged${reason}.`;
    const focused = this.element.matches(":focus-within");
    this.#runs.clear();
    if (this.#fullWindow?.isOn) this.#fullWindow.toggle();
    fill(this.element, h("p.refusal", { role: "alert" }, message));
    if (focused) this.focus();
  }
}
