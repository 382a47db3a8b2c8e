// The pane with the IR: a diff side by side or unified, or the raw text of one step.

import { band, code, plainCode } from "./code.js";
import { ADDED, KINDS, MOVED, REMOVED, REPLACED } from "./diff.js";
import { button, download, fill, h } from "./dom.js";
import { FOLD, fold } from "./folding.js";
import { counted } from "./phrases.js";
import { Rows } from "./rows.js";

const LAYOUTS = { split: "Split", unified: "Unified", raw: "Raw text" };
const HINT = "IR. Up and down choose a line, and Enter follows its value.";

export class Listing {
  #place;
  #rows = new Rows("listing", { tabindex: 0, role: "group", "aria-label": HINT }, 18, (at) => this.#row(at));
  #layouts = h(
    "select",
    { "aria-label": "Layout", onchange: () => this.#place.set({ chosenLayout: this.#layouts.value }) },
    Object.entries(LAYOUTS).map(([value, label]) => h("option", { value }, label)),
  );
  #find = h("input.find", { type: "search", placeholder: "Find", "aria-label": "Find in IR" });
  #found = h("span.dim", { role: "status" });
  #whole = h("input", { type: "checkbox", onchange: () => this.#place.set({ whole: this.#whole.checked }) });
  #wholeLabel = h("label", { title: "Do not fold unchanged lines" }, this.#whole, "Unfold");
  #save = button("Save", "Save this step's text", () => this.#download());
  #ready = new WeakMap();
  #diff = null;
  #view = null;
  #drawn = {};
  #opened = null;
  #cursor = -1;
  #widest = 0;

  constructor(place) {
    this.#place = place;
    this.tools = h("span.tools", null, this.#layouts, this.#wholeLabel, this.#save, this.#find, this.#found);
    this.element = this.#rows.element;
    this.element.addEventListener("click", (event) => this.#clicked(event));
    this.element.addEventListener("keydown", (event) => this.#pressed(event));
    this.#find.addEventListener("input", () => this.#search(0));
    this.#find.addEventListener("keydown", (event) => event.key === "Enter" && this.#search(event.shiftKey ? -1 : 1));
  }

  dispose() {
    this.#rows.dispose();
  }

  focusFind() {
    this.#find.select();
  }

  draw() {
    const { layout, whole, value, location, reveal, evidence } = this.#place;
    const diff = this.#place.diffAt(this.#place.step, layout === "raw");
    const before = this.#drawn;
    this.#drawn = { layout, whole, value, location, reveal };
    this.#layouts.value = layout;
    this.#wholeLabel.hidden = layout === "raw";
    this.#save.hidden = layout !== "raw";
    const fresh = diff !== this.#diff || layout !== before.layout;
    if (fresh) {
      [this.#diff, this.#opened, this.#cursor, this.#widest] = [diff, null, -1, 0];
      fill(this.#found);
    }
    const kept = this.#cursorLine();
    this.#fold();
    if (fresh || reveal !== before.reveal) {
      this.#cursor = this.#indexOfValue(value);
      const asked = reveal !== before.reveal || this.#view.firstChange < 0 || !diff.old.length;
      const lit = location >= 0 && value === null ? this.#indexOfLocation(location) : this.#cursor;
      const telling = evidence.map((id) => this.#indexOfValue(id));
      const target = [asked || this.#changedAt(lit) ? lit : -1, ...telling, this.#view.firstChange, 0].find(
        (at) => at >= 0,
      );
      this.#show(target, fresh ? Math.min(this.#rows.page >> 1, 9) : null);
    } else {
      this.#showAround(kept);
    }
  }

  /** Do ahead of time what drawing a step would need. */
  prepare(step) {
    this.#plainFold(this.#place.diffAt(step, this.#place.layout === "raw"));
  }

  /** Go to the start of the next or the previous run of changes. */
  nextChange(direction) {
    for (let at = this.#cursor + direction; at >= 0 && at < this.#view.count; at += direction) {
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

  /** Lines that are lit come out of their folds. */
  #fold() {
    const { value, location, whole, evidence } = this.#place;
    const { now, rows } = this.#diff;
    if (value === null && location < 0 && !this.#opened && !evidence.length) {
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
    (this.#opened ??= new Uint8Array(this.#diff.rows.left.length)).fill(1, Math.max(0, start), end);
    this.#fold();
  }

  #show(index = null, offset = null) {
    this.#rows.show(this.#view.count, index, offset);
  }

  #cursorLine() {
    if (this.#cursor < 0) return null;
    const side = this.#view.right[this.#cursor] >= 0 ? "right" : "left";
    return { side, line: this.#view[side][this.#cursor], offset: this.#rows.offsetOf(this.#cursor) };
  }

  /** Keep the line under the pointer where it is, while folds open and close around it. */
  #showAround(kept) {
    this.#cursor = kept ? this.#indexOf(kept.side, kept.line) : -1;
    this.#show(...(this.#cursor < 0 ? [] : [this.#cursor, kept.offset]));
  }

  #indexOf(side, line) {
    return line < 0 ? -1 : this.#view[side].findIndex((each, at) => each === line && this.#view.left[at] !== FOLD);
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
    const { old, now, before, after } = this.#diff;
    const { value, location, layout, trace, kernel, evidence } = this.#place;
    const [body, other] = isOld ? [old, now] : [now, old];
    const id = body.id(line);
    const twin = other.lineOf(id);
    // Punctuation is no change, but it comes and goes with its operation.
    const kind = (isOld ? before : after)[line] || (twin < 0 && old.length ? (isOld ? REMOVED : ADDED) : 0);
    const where = trace.ir.locations[body.where(line)];
    const wanted = this.#find.value.toLowerCase();
    const text =
      layout === "raw"
        ? h("span.text", null, plainCode(body.language, body.text(line)))
        : h(
            "span.text",
            null,
            " ".repeat(body.indent(line)),
            code(body, line, {
              selected: value,
              other: kind === REPLACED || kind === MOVED ? [other, twin] : null,
            }),
          );
    this.#widen(text.textContent.length);
    const classes = [
      kind && (isOld ? "minus" : "plus"),
      KINDS[kind],
      location >= 0 && body.where(line) === location && "lit",
      wanted && body.text(line).toLowerCase().includes(wanted) && "match",
    ];
    const telling = (kind || kernel.guilty === null) && evidence.includes(id);
    return h(
      `div.line.${classes.filter(Boolean).join(".")}`,
      { "data-op": id, "data-where": where ? body.where(line) : null },
      h("span.gutter", { style: band(where), title: where && `${where.file}, line ${where.line}` }, where?.line),
      h("span.sign", null, kind ? (isOld ? "-" : "+") : " "),
      h("span.clip", null, text),
      kind === MOVED && h("span.tag", null, "moved"),
      telling ? h("span.tag.bad", { title: "The verdict rests on this line" }, "◀") : null,
    );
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
    const by = { ArrowUp: -1, ArrowDown: 1, PageUp: -this.#rows.page, PageDown: this.#rows.page }[event.key];
    if (by) {
      const from = this.#cursor < 0 ? Math.ceil(-this.#rows.offsetOf(0)) - Math.sign(by) : this.#cursor;
      this.#show((this.#cursor = Math.max(0, Math.min(from + by, this.#view.count - 1))));
    } else if (event.key === "Enter" && this.#cursor >= 0) {
      const [body, line] = this.#sides(this.#cursor)[0] ?? [];
      this.#activate(this.#cursor, body?.id(line) ?? null);
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  }

  #search(direction) {
    const wanted = this.#find.value.toLowerCase();
    const { old, now, rows } = this.#diff;
    const holds = (body, line) => line >= 0 && body.text(line).toLowerCase().includes(wanted);
    if (this.#drawn.matches?.wanted !== wanted) {
      const found = [];
      for (let row = 0; wanted && row < rows.left.length; row++) {
        if (holds(now, rows.right[row]) || (this.#diff.before[rows.left[row]] && holds(old, rows.left[row])))
          found.push(row);
      }
      this.#drawn.matches = { wanted, found, at: direction > 0 ? -1 : 0 };
    }
    const { matches } = this.#drawn;
    if (!matches.found.length) {
      fill(this.#found, wanted && "no match");
      return this.#show();
    }
    matches.at = (matches.at + direction + matches.found.length) % matches.found.length;
    const row = matches.found[matches.at];
    fill(this.#found, `${matches.at + 1} of ${matches.found.length}`);
    this.#open(row - 2, row + 3);
    this.#cursor =
      rows.right[row] >= 0 ? this.#indexOf("right", rows.right[row]) : this.#indexOf("left", rows.left[row]);
    this.#show(this.#cursor);
  }

  #download() {
    const { kernel, step } = this.#place;
    download(`${kernel.label}-${step.number}.txt`, "text/plain", this.#diff.now.wholeText());
  }
}
