// Keeps the reader's place in the page's address, as in `#kernel=drain&step=40`, so that it can be sent to someone.

import { button, fill, h } from "./dom.js";
import { printable } from "./phrases.js";

/** The address waits for the reader to rest: browsers are slow to rewrite it, and refuse to do so often. */
const REST = 250;
const CONFIRMATION = 2000;

function fragmentOf({ trace, kernel, step, against, tab, value }) {
  if (!kernel) return "";
  const parts = {
    kernel: trace.kernels.length > 1 ? kernel.label : null,
    step: step?.number,
    against: against?.number,
    tab: tab === "diff" ? null : tab,
    value,
  };
  const given = Object.entries(parts).filter(([, part]) => part != null);
  return `#${given.map(([name, part]) => `${name}=${encodeURIComponent(part)}`).join("&")}`;
}

export class Address {
  #place;
  #tabs;
  #copy = button("Copy link", "Copy the address of this step", () => this.#copyLink());
  #field = h("input", { type: "search", readonly: true, hidden: true, "aria-label": "Link to this step" });
  #writing = 0;
  /** An objection, or a link to copy by hand, stands for as long as the reader stays at this place. */
  #toldAt = null;
  #listening = new AbortController();
  tools = h("span.tools", null, this.#field, this.#copy);
  element = h("p.refusal", { role: "alert", hidden: true });

  /** `tabs` are the names that an address may give for the tab. */
  constructor(place, tabs) {
    this.#place = place;
    this.#tabs = tabs;
    addEventListener("hashchange", () => this.follow(), { signal: this.#listening.signal });
  }

  dispose() {
    this.#listening.abort();
    clearTimeout(this.#writing);
  }

  /** Go where the address says, as far as the trace has such a place. */
  follow() {
    const place = this.#place;
    const given = new URLSearchParams(location.hash.slice(1));
    if (!place.kernel || !["kernel", "step", "against", "tab", "value"].some((key) => given.has(key))) return;
    const { kernels } = place.trace;
    const name = given.get("kernel");
    const named = kernels.find(({ label }) => label === name) ?? kernels.find((each) => each.name === name);
    if (name !== null && !named) return this.#object(`This trace has no kernel called ${name}.`);
    const kernel = named ?? place.openingKernel;
    const numberOf = (key) => (/^\d+$/.test(given.get(key)) ? Number(given.get(key)) : null);
    const stepOf = (key) => kernel.steps[numberOf(key)] ?? null;
    const tab = this.#tabs.includes(given.get("tab")) ? given.get("tab") : "diff";
    place.open(kernel, stepOf("step")?.number);
    if (!place.step) return;
    place.select(numberOf("value"), { against: stepOf("against"), tab });
    const wrong = ["step", "against"].find((key) => given.has(key) && !stepOf(key));
    const steps = `steps 0 to ${kernel.steps.length - 1}`;
    if (wrong) this.#object(`The link names step ${given.get(wrong)}, and ${kernel.label} has ${steps}.`);
  }

  draw() {
    if (!this.#place.held) return;
    if (fragmentOf(this.#place) !== this.#toldAt) this.element.hidden = this.#field.hidden = true;
    clearTimeout(this.#writing);
    this.#writing = setTimeout(() => this.#write(), REST);
  }

  #object(message) {
    this.#toldAt = fragmentOf(this.#place);
    fill(this.element, printable(message)).hidden = false;
  }

  #write() {
    const fragment = fragmentOf(this.#place);
    if (fragment === location.hash) return;
    try {
      history.replaceState(null, "", fragment);
    } catch {
      // A sandboxed frame has no address of its own to keep.
    }
  }

  /** Where the clipboard is refused, as on a page served over plain HTTP, the link is shown for copying by hand. */
  async #copyLink() {
    const link = location.href.split("#")[0] + fragmentOf(this.#place);
    try {
      await navigator.clipboard.writeText(link);
      fill(this.#copy, "Copied");
      setTimeout(() => fill(this.#copy, "Copy link"), CONFIRMATION);
    } catch {
      this.#toldAt = fragmentOf(this.#place);
      Object.assign(this.#field, { value: link, hidden: false }).select();
    }
  }
}
