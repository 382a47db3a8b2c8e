// The pane with what the kernel computed: a mismatch first, then each recorded launch.

import { unpack } from "./arrays.js";
import { button, fill, h } from "./dom.js";
import { Figures } from "./figures.js";
import { counted, duration, mismatch, printable, sentence } from "./phrases.js";
import { SIDE } from "./pictures.js";

const MOST_PRINTED = 100_000;

function printed(heading, text) {
  return text ? [h("h4", null, heading), h("pre", null, printable(text.slice(0, MOST_PRINTED)))] : null;
}

export class Results {
  #note = h("p.note.notice", { role: "status" });
  #body = h("div.scrolls.results", { tabindex: 0, role: "group", "aria-label": "Results" });
  element = h("div.column", null, this.#note, this.#body);
  #picker = h("select", { "aria-label": "Launch", onchange: () => this.#choose() });
  tools = h("span.tools", null, this.#picker);
  #place;
  #ask;
  #kernel = null;
  #asked = null;
  /** By label, the number of the launch that the reader chose. */
  #chosen = new Map();

  /** `ask` puts a request to the notebook's kernel. */
  constructor(place, ask) {
    this.#place = place;
    this.#ask = ask;
  }

  draw() {
    const { kernel } = this.#place;
    if (kernel === this.#kernel) return;
    this.#kernel = kernel;
    const { launches, launch_count: count } = kernel;
    const wanted = this.#chosen.get(kernel.label) ?? kernel.mismatch?.launch;
    fill(
      this.#picker,
      launches.map(({ number }) => h("option", { selected: number === wanted }, `launch ${number} of ${count}`)),
    );
    this.#picker.hidden = launches.length < 2;
    this.#show(launches.find(({ number }) => number === wanted) ?? launches[0]);
  }

  #choose() {
    const launch = this.#kernel.launches[this.#picker.selectedIndex];
    this.#chosen.set(this.#kernel.label, launch.number);
    this.#show(launch);
  }

  #show(launch) {
    const { trace, kernel } = this.#place;
    const compiled = `${counted(kernel.launch_count, "launch")}; compiled in ${duration(kernel.compile_seconds)}.`;
    const took = launch?.seconds ? `took ${duration(launch.seconds)}` : "ran";
    const side = trace.sides.length ? `, with ${trace.sides[1].label}` : "";
    const lack = trace.checking ? " The arrays come with the verdict." : " The trace holds no arrays.";
    const whole = [printed("Standard output", trace.stdout), printed("Standard error", trace.stderr)];
    fill(this.#note);
    fill(
      this.#body,
      kernel.mismatch && this.#mismatch(kernel.mismatch),
      h("h4", null, launch ? printable(`Launch ${launch.number} ${took} on ${trace.ran_on}${side}`) : "Launches"),
      h("p.dim", null, compiled, !launch?.values.length && lack),
      h(
        "div.arrays",
        null,
        launch?.values.map((value, at) => this.#value(value, { launch: launch.number, value: at })),
      ),
      h("div.printed", null, launch && printed(`Printed by launch ${launch.number}`, launch.stdout)),
      printed("Why the program stopped", trace.failure?.details),
      whole.some(Boolean) && h("details", null, h("summary", null, "All that the program printed"), whole),
    );
  }

  #value({ name, before, after }, which) {
    const given = [before, after].filter(Boolean);
    if (!given.length) return null;
    const captions = given.length === 2 ? ["before", "after"] : [after ? "result" : "unchanged"];
    const pickers = given.map((array) => array === after && this.#tracer(name, which.launch));
    return new Figures(name, captions, this.#unpacked(given), { fetch: this.#fetcher(which), pickers }).element;
  }

  #mismatch(found) {
    const { sides } = this.#place.trace;
    const arrays = this.#unpacked([found.expected_array, found.actual_array].filter(Boolean));
    const kinds = arrays.map(({ dtype, shape, every }) => `${dtype} ${shape} ${every}`);
    const captions = sides.length ? sides.map(({ label }) => label) : ["expected", "actual"];
    const pickers = [true, false, false].map((isExpected) => this.#tracer(found.name, found.launch, { isExpected }));
    const options = { isPair: true, index: found.index, fetch: this.#fetcher({}), pickers };
    const writer = pickers[1] && [" ", button("Which store wrote it?", null, () => pickers[1](found.index), "link")];
    return h(
      "div.mismatch",
      null,
      h("h4", null, sentence(mismatch(found, sides)), writer),
      arrays.length === 2 && kinds[0] === kinds[1] && new Figures(found.name, captions, arrays, options).element,
    );
  }

  /** A launch's results are looked into at the current step, and a mismatch at the guilty one. */
  #tracer(name, launch, ofMismatch = null) {
    const place = this.#place;
    if (place.trace.is_comparison) return null;
    return (index) => {
      const step = (ofMismatch && place.kernel.steps[place.kernel.guilty]) || place.step;
      this.#goToWriter({ name, index, launch, step: step.number, is_expected: Boolean(ofMismatch?.isExpected) });
    };
  }

  async #goToWriter(request) {
    const place = this.#place;
    const { trace, kernel } = place;
    const element = `\`${request.name}${request.index.length ? `[${request.index.join(", ")}]` : ""}\``;
    const say = (words) => fill(this.#note, sentence(words));
    if (!place.isLive)
      return say(`Finding what wrote ${element} runs the step again, which takes a notebook's running kernel.`);
    say(`Looking for what wrote ${element}…`);
    const asked = (this.#asked = this.#ask("writer", { kernel: trace.kernels.indexOf(kernel), ...request }));
    try {
      const { step, op, turns } = await asked;
      if (asked !== this.#asked) return;
      say("");
      if (place.kernel !== kernel || place.tab !== "results") return;
      place.watchAt({ launch: request.launch, turns }, { step: kernel.steps[step], against: null });
      place.select(op, { tab: "diff" });
    } catch (error) {
      if (asked === this.#asked) say(error.message);
    }
  }

  #unpacked(arrays) {
    return arrays.map((array) => unpack(array, this.#place.trace.blobs[array.blob]));
  }

  /** With no launch in `which`, the arrays are those of the mismatch. */
  #fetcher(which) {
    const place = this.#place;
    const kernel = place.trace.kernels.indexOf(place.kernel);
    return (box) => {
      if (!place.isLive) return null;
      const origin = box.map(([start]) => start);
      const parts = this.#ask("elements", { kernel, ...which, box, side: SIDE });
      return parts.then((arrays) => arrays.map((array) => ({ ...unpack(array, array.blob), origin })));
    };
  }
}
