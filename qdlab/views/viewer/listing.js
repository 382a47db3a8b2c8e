// The pane with the IR: a diff side by side or unified, or the raw text of one step.

import { button, download, fill, h } from "./dom.js";
import { FOLD, fold } from "./folding.js";
import { isChord } from "./keyboard.js";
import { drawLine } from "./line.js";
import { counted } from "./phrases.js";
import { costsOf } from "./pressure.js";
import { AFTER, BEFORE } from "./reading.js";
import { NEAR_THE_TOP, Rows } from "./rows.js";
import { Search } from "./search.js";
import { columnHeads } from "./sides.js";
import { Turns } from "./turns.js";

const LAYOUTS = { split: "Split", unified: "Unified", raw: "Raw text" };
const HINT = "IR. Up and down choose a line, and Enter follows its value.";

export class Listing {
  #place;
  #watch;
  #turns;
  #rows = new Rows("listing", { tabindex: 0, role: "group", "aria-label": HINT }, 18, (at) => this.#row(at));
  #layouts = h(
    "select",
    { "aria-label": "Layout", onchange: () => this.#place.set({ chosenLayout: this.#layouts.value }) },
    Object.entries(LAYOUTS).map(([value, label]) => h("option", { value }, label)),
  );
  #search = new Search((direction) => this.#find(direction));
  #heads = h("div.heads", { hidden: true });
  #costs = h("p.note.costs");
  #whole = h("input", { type: "checkbox", onchange: () => this.#place.set({ whole: this.#whole.checked }) });
  #wholeLabel = h("label", { title: "Do not fold unchanged lines" }, this.#whole, "Unfold");
  #values = h("input", { type: "checkbox", onchange: () => this.#place.set({ wantsValues: this.#values.checked }) });
  #valuesLabel = h("label", { title: "Show what each line held in one iteration (v)" }, this.#values, "Values");
  #save = button("Save", "Save this step's text", () => this.#download());
  #ready = new WeakMap();
  #diff = null;
  #view = null;
  #drawn = {};
  /** By label, what was drawn of each other kernel when the reader left it. */
  #left = new Map();
  #opened = null;
  #cursor = -1;
  /** The diff's row of the match that Find is at. */
  #match = null;
  #widest = 0;

  constructor(place, watch) {
    this.#place = place;
    this.#watch = watch;
    this.#turns = new Turns(place, watch);
    const { input, status } = this.#search;
    this.tools = h("span.tools", null, this.#valuesLabel, this.#layouts, this.#wholeLabel, this.#save, input, status);
    this.element = h("div.column", null, this.#turns.element, this.#costs, this.#heads, this.#rows.element);
    this.#rows.element.addEventListener("click", (event) => this.#clicked(event));
    this.#rows.element.addEventListener("keydown", (event) => this.#pressed(event));
  }

  dispose() {
    this.#rows.dispose();
    this.#search.dispose();
  }

  focusFind() {
    this.#search.input.select();
  }

  draw() {
    const { kernel, step, diffName, layout, reveal } = this.#place;
    const shown = this.#drawn;
    const before = this.#leave(kernel.label);
    const isSame = diffName === before.diffName;
    const isRaw = layout === "raw";
    this.#drawn = { label: kernel.label, step, diffName, layout, reveal };
    this.#diff = this.#place.diffAt(step, isRaw);
    this.#opened = isSame ? before.opened : null;
    const hasSameRows = diffName === shown.diffName && isRaw === (shown.layout === "raw");
    if (!hasSameRows) this.#match = null;
    if (!hasSameRows || layout !== shown.layout) this.#widest = 0;
    this.#search.turnTo(this.#diff, hasSameRows);
    this.#layouts.value = layout;
    this.#wholeLabel.hidden = isRaw;
    this.#save.hidden = !isRaw;
    this.#values.checked = this.#place.showsValues;
    this.#valuesLabel.hidden = this.#place.trace.is_comparison;
    this.#turns.draw();
    this.#drawHeads();
    if (step !== shown.step) this.#drawCosts();
    this.#fold();
    if (reveal !== (shown.reveal ?? 0)) this.#showSelection(isSame ? null : NEAR_THE_TOP);
    else if (isSame) this.#showAsBefore(before);
    else this.#showStep(before.selected);
  }

  /** Note what is in sight, and give what was when the kernel with this label was last drawn. */
  #leave(label) {
    if (!this.#view || this.#rows.isWaiting) return {};
    const marks = { cursor: this.#mark(this.#cursor), top: this.#topMarks(), selected: this.#selectedMark() };
    this.#left.set(this.#drawn.label, { ...this.#drawn, ...marks, opened: this.#opened });
    return this.#left.get(label) ?? {};
  }

  /** A row by its operation, which outlasts folds, layouts and steps. A fold stands for its first line. */
  #mark(at) {
    if (at < 0 || at >= this.#view.count) return null;
    const { old, now, rows } = this.#diff;
    const isFold = this.#view.left[at] === FOLD;
    const [{ left, right }, index] = isFold ? [rows, this.#view.row[at]] : [this.#view, at];
    const isOld = right[index] < 0;
    const id = isOld ? old.id(left[index]) : now.id(right[index]);
    return { id, isOld, isFold, offset: this.#rows.offsetOf(at), inSight: this.#rows.inSight(at) };
  }

  /** The rows in sight, from the top; but folds last, since they come and go. */
  #topMarks() {
    const { first, page } = this.#rows;
    const marks = Array.from({ length: page }, (_, below) => this.#mark(first + below)).filter(Boolean);
    return marks.sort((a, b) => a.isFold - b.isFold);
  }

  #selectedMark() {
    const { first, page } = this.#rows;
    const { value } = this.#place;
    const isSelected = (at) => this.#sides(at).some(([body, line]) => body.id(line) === value);
    for (let at = first; value !== null && at < Math.min(first + page, this.#view.count); at++) {
      if (isSelected(at)) return this.#mark(at);
    }
    return null;
  }

  /** The row of a mark, or of the fold that it is in. */
  #indexOfMark({ id, isOld }) {
    const side = isOld ? "left" : "right";
    const line = this.#diff[isOld ? "old" : "now"].lineOf(id);
    const at = this.#indexOf(side, line);
    if (at >= 0 || line < 0) return at;
    const row = this.#diff.rows[side].indexOf(line);
    return this.#view.row.findLastIndex((each) => each <= row);
  }

  /** The same diff, folded or laid out anew: the chosen line stays where it is, or else the top one does. */
  #showAsBefore({ cursor, top }) {
    this.#cursor = cursor ? this.#indexOfMark(cursor) : -1;
    const anchor = [...(cursor?.inSight ? [cursor] : []), ...top].find((mark) => this.#indexOfMark(mark) >= 0);
    if (anchor) this.#show(this.#indexOfMark(anchor), anchor.offset);
    else this.#showStep(null);
  }

  /** Another diff: the selected value stays where it was on the screen. With none, the changes come into sight. */
  #showStep(selected) {
    const { value, location } = this.#place;
    this.#cursor = this.#indexOfValue(value);
    if (this.#cursor >= 0) return this.#show(this.#cursor, selected?.offset ?? NEAR_THE_TOP);
    const lit = value === null && location >= 0 ? this.#indexOfLocation(location) : -1;
    const hasChanges = this.#view.firstChange >= 0;
    this.#show(lit >= 0 && (!hasChanges || this.#changedAt(lit)) ? lit : this.#mostTelling(), NEAR_THE_TOP);
  }

  #showSelection(offset) {
    const { value, location } = this.#place;
    this.#cursor = this.#indexOfValue(value);
    const lit = value === null && location >= 0 ? this.#indexOfLocation(location) : this.#cursor;
    this.#show(lit >= 0 ? lit : this.#mostTelling(), offset);
  }

  #mostTelling() {
    const telling = this.#place.telling.map((id) => this.#indexOfValue(id));
    return [...telling, this.#view.firstChange, 0].find((at) => at >= 0);
  }

  #drawHeads() {
    const { trace, kernel, step, layout } = this.#place;
    this.#heads.hidden = !trace.is_comparison;
    if (!trace.is_comparison) return;
    fill(this.#heads, columnHeads(trace, kernel, layout !== "raw" && this.#place.baseOf(step), step));
  }

  /** Each is a link that goes to the next of its lines. */
  #drawCosts() {
    const link = ({ words, lines }) => {
      const go = () => {
        const at = this.#view.right[this.#cursor] ?? -1;
        this.#goToRow(this.#diff.rows.right.indexOf(lines.find((line) => line > at) ?? lines[0]));
      };
      return button(words, "Go to the next", go, "link");
    };
    fill(this.#costs, costsOf(this.#place.step).map(link));
  }

  /** Do ahead of time what drawing a step would need. */
  prepare(step) {
    this.#plainFold(this.#place.diffAt(step, this.#place.layout === "raw"));
  }

  /** Go to the start of the next or the previous run of changes: from the chosen line, or else from what is in sight. */
  nextChange(direction) {
    const top = this.#rows.first - (direction > 0 ? 1 : 0);
    const from = this.#rows.inSight(this.#cursor) ? this.#cursor : top;
    for (let at = from + direction; at >= 0 && at < this.#view.count; at += direction) {
      if (this.#changedAt(at) && !this.#changedAt(at - 1)) return this.#show((this.#cursor = at));
    }
  }

  #unified(diff = this.#diff) {
    return this.#place.layout !== "split" || !diff.old.length;
  }

  #plainFold(diff) {
    const options = { unified: this.#unified(diff), whole: this.#place.whole };
    const key = JSON.stringify(options);
    if (this.#ready.get(diff)?.key !== key) this.#ready.set(diff, { key, view: fold(diff, options) });
    return this.#ready.get(diff).view;
  }

  /** Lines that are lit, and those whose values differ, come out of their folds. */
  #fold() {
    const { value, location, whole } = this.#place;
    const evidence = [...this.#place.telling, ...(this.#watch.reading?.differing ?? [])];
    const { now, rows } = this.#diff;
    const isPlain = value === null && location < 0 && !this.#opened && !evidence.length;
    if (isPlain || whole || !this.#diff.old.length) {
      this.#view = this.#plainFold(this.#diff);
      return;
    }
    const open = this.#opened?.slice() ?? new Uint8Array(rows.left.length);
    const related = new Set(value === null ? [] : [now.lineOf(value), ...now.users(value)]);
    for (const id of evidence) related.add(now.lineOf(id));
    const lit = value === null && location >= 0 ? location : null;
    for (let row = 0; row < open.length; row++) {
      const line = rows.right[row];
      if (line >= 0 && (related.has(line) || now.where(line) === lit)) open[row] = 1;
    }
    this.#view = fold(this.#diff, { unified: this.#unified(), whole, open });
  }

  #open(start, end) {
    if (!this.#diff.old.length) return; // with no step to compare against, nothing is folded
    (this.#opened ??= new Uint8Array(this.#diff.rows.left.length)).fill(1, Math.max(0, start), end);
    this.#fold();
  }

  #show(index = null, offset = null) {
    this.#rows.show(this.#view.count, index, offset);
  }

  #indexOf(side, line) {
    let at = line < 0 ? -1 : this.#view[side].indexOf(line);
    while (this.#view.left[at] === FOLD) at = this.#view[side].indexOf(line, at + 1);
    return at;
  }

  #indexOfValue(id) {
    if (id === null) return -1;
    const line = this.#diff.now.lineOf(id);
    return line >= 0 ? this.#indexOf("right", line) : this.#indexOf("left", this.#diff.old.lineOf(id));
  }

  #indexOfLocation(location) {
    return this.#view.left.findIndex((_, at) => this.#sides(at).some(([body, line]) => body.where(line) === location));
  }

  /** The `[body, line]` pairs in a drawn row, the newer first. */
  #sides(at) {
    if (this.#view.left[at] === FOLD) return [];
    const sides = [
      [this.#diff.now, this.#view.right[at]],
      [this.#diff.old, this.#view.left[at]],
    ];
    return sides.filter(([, line]) => line >= 0);
  }

  #changedAt(at) {
    const { left, right } = this.#view;
    return left[at] !== FOLD && Boolean(this.#diff.before[left[at]] || this.#diff.after[right[at]]);
  }

  #row(at) {
    const [was, line] = [this.#view.left[at], this.#view.right[at]];
    const classes = `div.row.${at === this.#cursor ? "cursor" : ""}`;
    if (was === FOLD) return h(`${classes}.fold`, { "data-at": at }, `⋯ ${counted(line, "unchanged line")}`);
    const halves = this.#unified()
      ? [this.#half(line < 0, line < 0 ? was : line)]
      : [this.#half(true, was), this.#half(false, line)];
    return h(classes, { "data-at": at }, halves);
  }

  #half(isOld, line) {
    if (line < 0) return h("div.line.vacant");
    const isMatch = this.#search.holds(this.#diff[isOld ? "old" : "now"], line);
    const side = isOld ? BEFORE : AFTER;
    const { reading } = this.#watch;
    const element = drawLine(this.#place, this.#diff, { side, line, reading, isUnified: this.#unified(), isMatch });
    const length = (selector) => element.querySelector(selector)?.textContent.length ?? 0;
    this.#widen(length(".qd-text") + (this.#place.showsValues ? Math.max(length(".qd-held"), 10) + 8 : 0));
    return element;
  }

  #widen(characters) {
    if (characters <= this.#widest) return;
    this.#widest = characters;
    this.#rows.overhang(`${characters + 10}ch - ${this.#unified() ? 100 : 50}%`);
  }

  #clicked({ target }) {
    const at = target.closest("[data-at]")?.dataset.at;
    if (at === undefined || !getSelection().isCollapsed) return;
    const id = target.closest("[data-value]")?.dataset.value ?? target.closest("[data-op]")?.dataset.op;
    this.#activate(Number(at), id === undefined ? null : Number(id));
  }

  #activate(at, id) {
    this.#cursor = at;
    if (this.#view.left[at] !== FOLD) return this.#place.select(id === this.#place.value ? null : id);
    this.#open(this.#view.row[at], this.#view.row[at] + this.#view.right[at]);
    this.#show();
  }

  #pressed(event) {
    if (isChord(event)) return;
    const by = { ArrowUp: -1, ArrowDown: 1, PageUp: -this.#rows.page, PageDown: this.#rows.page }[event.key];
    if (by) {
      const from = this.#rows.inSight(this.#cursor) ? this.#cursor : this.#rows.first - Math.sign(by);
      this.#show((this.#cursor = Math.max(0, Math.min(from + by, this.#view.count - 1))));
    } else if (event.key === "Enter" && this.#cursor >= 0) {
      const [body, line] = this.#sides(this.#cursor)[0] ?? [];
      this.#activate(this.#cursor, body?.id(line) ?? null);
    } else {
      return;
    }
    event.preventDefault();
    this.#place.held = true;
  }

  /** It goes on from the last match, or from a line that the reader has since chosen or scrolled to. */
  #find(direction) {
    const { first } = this.#rows;
    const places = [this.#cursor, this.#indexOfRow(this.#match)].filter((at) => this.#rows.inSight(at));
    const rows = places.map((at) => (at === this.#indexOfRow(this.#match) ? this.#match : this.#view.row[at]));
    const furthest = direction < 0 ? Math.min(...rows) : Math.max(...rows);
    const top = (this.#view.row[first] ?? 0) - (direction > 0 ? 1 : 0);
    this.#match = this.#search.next(rows.length ? furthest : top, direction);
    if (this.#match === null) return this.#show();
    this.#goToRow(this.#match);
  }

  #goToRow(row) {
    this.#open(row - 2, row + 3);
    this.#show((this.#cursor = this.#indexOfRow(row)));
  }

  /** Where a row of the diff is drawn, if it is. */
  #indexOfRow(row) {
    if (row === null) return -1;
    const { left, right } = this.#diff.rows;
    return right[row] >= 0 ? this.#indexOf("right", right[row]) : this.#indexOf("left", left[row]);
  }

  #download() {
    const { kernel, step } = this.#place;
    download(`${kernel.label}-${step.number}.txt`, "text/plain", this.#diff.now.wholeText());
  }
}
