// The bar that says which point of the run the values are from: the launch, and a turn of each loop.

import { button, fill, h } from "./dom.js";
import { counted, grouped, printable, sentence } from "./phrases.js";
import { AFTER, BEFORE, mergedTurns } from "./reading.js";
import { partingsOf } from "./tracefile.js";

const keyOf = ({ kind, loop }) => `${kind} ${loop}`;
const isWorthAControl = ({ number, count, counts }) => count > 1 || number > 0 || counts[0] !== counts.at(-1);

/** One loop's control. It outlasts its values, so that it keeps the focus while the reader walks through the turns. */
class Control {
  #input = h("input", { type: "text", inputmode: "numeric", spellcheck: "false" });
  #name = button(null, "Show it in the IR", () => this.#show(), "link");
  #previous = button("◀", "Previous turn (↓)", () => this.#move(-1));
  #next = button("▶", "Next turn (↑)", () => this.#move(1));
  #extent = h("span.dim");
  #turn;
  #isTyping = false;
  #choose;
  #show;

  /** `choose` takes a changed turn. */
  constructor(choose, show) {
    this.#choose = choose;
    this.#show = show;
    const box = h("span.choices", null, this.#previous, this.#input, this.#next);
    this.element = h("span.turn", { role: "group" }, this.#name, box, this.#extent);
    this.#input.addEventListener("input", () => (this.#isTyping = true));
    this.#input.addEventListener("change", () => this.#typed());
    this.#input.addEventListener("keydown", (event) => {
      const by = { ArrowUp: 1, ArrowDown: -1 }[event.key];
      if (by) (event.preventDefault(), this.#move(by));
    });
  }

  draw(turn, name, isFixed) {
    const { number, count, counts, indices } = turn;
    const text = (indices.length ? indices : [number]).join(", ");
    const isTyping = this.#isTyping && this.#input.matches(":focus");
    if (!isTyping) this.#input.value = text;
    this.#input.defaultValue = text;
    this.#turn = turn;
    this.#input.readOnly = isFixed;
    this.#input.style.width = `${text.length + 3}ch`;
    this.element.setAttribute("aria-label", name);
    this.#input.setAttribute("aria-label", `Iteration of ${name}`);
    this.#previous.setAttribute("aria-disabled", isFixed || number <= 0);
    this.#next.setAttribute("aria-disabled", isFixed || number >= count - 1);
    fill(this.#name, name);
    const turns = `${counted(counts[0], "turn")} before, ${grouped(counts.at(-1))} after`;
    if (counts[0] !== counts.at(-1)) fill(this.#extent, h("mark.parts", null, turns));
    else if (number >= count) fill(this.#extent, count ? `only ${counted(count, "turn")}` : "no turns");
    else fill(this.#extent, `${turn.kind === "thread" ? "" : "turn "}${grouped(number + 1)} of ${grouped(count)}`);
  }

  #move(by) {
    const number = Math.min(this.#turn.number + by, this.#turn.count - 1);
    if (number < 0 || number === this.#turn.number || this.#input.readOnly) return;
    this.#isTyping = false;
    this.#turn = { ...this.#turn, number };
    this.#choose(this.#turn);
  }

  /** Only the kernel knows which turn has the indices that were typed. */
  #typed() {
    this.#isTyping = false;
    const { indices } = this.#turn;
    const typed = this.#input.value.match(/-?\d{1,15}/g)?.map(Number) ?? [];
    if (typed.length !== Math.max(indices.length, 1)) return (this.#input.value = this.#input.defaultValue);
    if (indices.length) this.#choose({ ...this.#turn, number: -1, indices: typed });
    else this.#choose({ ...this.#turn, number: Math.max(0, typed[0]) });
  }
}

export class Turns {
  #place;
  #watch;
  #launch = h("select", { "aria-label": "Launch of the values", onchange: () => this.#chooseLaunch() });
  #list = h("span.controls");
  #links = h("span.choices.partings");
  #note = h("span.dim.lack", { role: "status" });
  #controls = new Map();
  /** Those that the controls show, and those that the reader has chosen since. */
  #turns = [];
  #chosen = null;
  #drawn = {};

  constructor(place, watch) {
    this.#place = place;
    this.#watch = watch;
    const attributes = { role: "group", "aria-label": "Where the values are from" };
    this.element = h("div.turns", attributes, this.#launch, this.#list, this.#note, this.#links);
  }

  draw() {
    const { kernel, showsValues, isLive, point } = this.#place;
    const { reading, lack, isPending } = this.#watch;
    this.element.hidden = !showsValues;
    this.element.setAttribute("aria-busy", isPending);
    if (!showsValues) return;
    const faults = (reading?.sides ?? []).map((snapshot, side) => this.#fault(snapshot, side));
    fill(this.#note, isPending ? "Running…" : sentence([...new Set([...faults, lack])].filter(Boolean).join(" ")));
    const drawn = { reading, isLive, point, kernel, isPending, step: this.#place.step, against: this.#place.against };
    if (Object.keys(drawn).every((key) => drawn[key] === this.#drawn[key])) return;
    // While others are on their way, and after a turn that does not exist, the controls stay as they are.
    const stays =
      kernel === this.#drawn.kernel && isLive && (isPending || (!reading && drawn.step === this.#drawn.step));
    this.#drawn = drawn;
    this.#drawLinks();
    this.#drawLaunches();
    if (!stays) this.#drawControls(mergedTurns(reading?.sides ?? []));
  }

  #fault(snapshot, side) {
    const { reading } = this.#watch;
    if (!snapshot?.fault) return "";
    if (!reading.isPaired || reading.sides[1 - side].fault === snapshot.fault) return snapshot.fault;
    return `${side === BEFORE ? "Before" : "After"}: ${snapshot.fault}`;
  }

  #drawLinks() {
    const place = this.#place;
    const { kernel, point, step } = place;
    const names = kernel.divergence?.kind === "fault" ? ["Fault"] : ["Divergence", "Cause"];
    const link = (_, at) => {
      const isThere = point.parting === at && step.number === kernel.divergence.step && !place.against;
      const made = button(names[at], `Go to the values at the ${names[at].toLowerCase()}`, () => place.goToParting(at));
      made.setAttribute("aria-pressed", isThere);
      if (isThere && partingsOf(kernel).length === 1) return null;
      return made;
    };
    this.#links.hidden = !fill(this.#links, partingsOf(kernel).map(link)).firstChild;
  }

  #drawLaunches() {
    const { kernel, isLive, point } = this.#place;
    const shown = this.#watch.reading?.sides.find(Boolean).launch;
    const current = point.launch ?? shown;
    const numbers = isLive ? this.#watch.launches : [shown].filter(Boolean);
    const option = (number) =>
      h("option", { value: number, selected: number === current }, `launch ${number} of ${kernel.launch_count}`);
    fill(this.#launch, numbers.map(option));
    this.#launch.hidden = !numbers.length || (kernel.launch_count < 2 && numbers.length < 2);
  }

  #drawControls(turns) {
    this.#turns = turns;
    this.#chosen = null;
    const shown = turns.filter(isWorthAControl);
    const controls = new Map(
      shown.map((turn) => [keyOf(turn), this.#controls.get(keyOf(turn)) ?? this.#control(turn)]),
    );
    for (const [key, { element }] of this.#controls) if (!controls.has(key)) element.remove();
    this.#controls = controls;
    shown.forEach((turn, at) => {
      const control = controls.get(keyOf(turn));
      control.draw(turn, printable(this.#nameOf(turn)), !this.#place.isLive);
      if (this.#list.children[at] !== control.element)
        this.#list.insertBefore(control.element, this.#list.children[at]);
    });
  }

  #control({ loop }) {
    const place = this.#place;
    const choose = (changed) => {
      const { reading, isPending } = this.#watch;
      const others = isPending && this.#chosen ? this.#chosen : this.#turns;
      const launch = place.point.launch ?? reading?.sides.find(Boolean).launch ?? null;
      this.#chosen = others.map((turn) => (keyOf(turn) === keyOf(changed) ? changed : turn));
      place.watchAt({ launch, turns: this.#chosen });
    };
    return new Control(choose, () => (loop < 0 ? place.set({ tab: "tasks" }) : place.select(loop, { tab: "diff" })));
  }

  #chooseLaunch() {
    this.#place.watchAt({ launch: Number(this.#launch.value), turns: this.#turns });
  }

  #nameOf({ loop, kind }) {
    const { trace, kernel } = this.#place;
    const { reading } = this.#watch;
    if (kind === "thread") return "thread";
    if (loop < 0) return `graph loop on ${kernel.loops[-1 - loop]?.condition ?? "the host"}`;
    const having = [BEFORE, AFTER].filter((side) => reading.body(side).lineOf(loop) >= 0);
    if (!having.length) return kind;
    const body = reading.body(having[0]);
    if (kind === "loop" && body.form(body.lineOf(loop)).kind === "tt.func") return "program";
    const where = trace.ir.locations[body.where(body.lineOf(loop))];
    const name = where ? `${kind} at line ${where.line}` : `${kind} at IR line ${body.lineOf(loop) + 1}`;
    return reading.isPaired && having.length < 2 ? `${name}, ${having[0] === BEFORE ? "before" : "after"}` : name;
  }
}
