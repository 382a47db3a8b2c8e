// A scrolling list that draws only the rows in sight, so that its cost does not grow with its length.

import { h } from "./dom.js";

/** Browsers cap an element's height. Past this, the scroll bar stands for more than it measures. */
const TALLEST = 8_000_000;
/** The event that bubbles when the reader, and not the program, has scrolled. */
export const SCROLLED = "qd-scrolled";

/** An offset that leaves a row some others above it. It is worked out once the list has its height. */
export const NEAR_THE_TOP = "near the top";

export class Rows {
  #rowHeight;
  #drawRow;
  #keyOf;
  #drawn = new Map();
  #across = 0;
  #layer = h("div.layer");
  #extent = h("div.extent", null, this.#layer);
  #resizes = new ResizeObserver(() => this.#resized());
  #count = 0;
  #height = 0;
  #top = 0;
  #scrolledTo = 0;
  #wanted = null;

  /** A row is drawn again only when `keyOf` its index changes; with no `keyOf`, at every `show`. */
  constructor(classes, attributes, rowHeight, drawRow, keyOf = null) {
    this.#keyOf = keyOf;
    this.#rowHeight = rowHeight;
    this.#drawRow = drawRow;
    const style = { "--qd-row": `${rowHeight}px` };
    this.element = h(`div.rows.${classes}`, { ...attributes, style, onscroll: () => this.#scrolled() }, this.#extent);
    this.#resizes.observe(this.element);
  }

  dispose() {
    this.#resizes.disconnect();
  }

  get page() {
    return Math.max(1, Math.floor(this.#height / this.#rowHeight) - 1);
  }

  /** The first row that is wholly in sight. */
  get first() {
    return Math.ceil(this.#top / this.#rowHeight - 0.05);
  }

  inSight(index) {
    const offset = this.offsetOf(index);
    return index >= 0 && offset > -1 && offset < this.#height / this.#rowHeight;
  }

  /** How far a row is below the top of the view, in rows. */
  offsetOf(index) {
    return index - this.#top / this.#rowHeight;
  }

  /** Whether a row has been asked for, and waits for the list to come into sight. */
  get isWaiting() {
    return this.#wanted !== null;
  }

  /** Let the rows scroll sideways by this many characters. Their `.qd-text` moves, and their gutters stay. */
  overhang(characters) {
    this.#extent.style.width = `calc(100% + max(0px, ${characters}))`;
  }

  /** Draw `count` rows. Row `index` goes `offset` rows from the top; with no offset, it is brought into sight. */
  show(count, index = null, offset = null) {
    this.#count = count;
    this.#extent.style.height = `${Math.min(count * this.#rowHeight, TALLEST)}px`;
    if (index !== null) this.#wanted = { index, offset };
    if (!this.#height) return; // it has not yet been in sight
    if (this.#wanted) this.#top = this.#topFor(this.#wanted);
    this.#wanted = null;
    this.#top = Math.max(0, Math.min(this.#top, count * this.#rowHeight - this.#height));
    if (!this.#keyOf) this.#drawn.clear();
    this.#paint();
    queueMicrotask(() => this.#moveScrollBar()); // it forces a layout, so it waits for the other panes
  }

  #moveScrollBar() {
    if (Math.abs(this.#scrolledTo - this.#top / this.#scale) < 1) return;
    this.element.scrollTop = this.#top / this.#scale;
    this.#scrolledTo = this.element.scrollTop;
  }

  #topFor({ index, offset }) {
    if (offset === NEAR_THE_TOP) return (index - Math.min(this.page >> 1, 9)) * this.#rowHeight;
    if (offset !== null) return (index - offset) * this.#rowHeight;
    const at = this.offsetOf(index);
    if (at >= 0 && at <= this.page) return this.#top;
    return (index - Math.floor(this.page / 3)) * this.#rowHeight; // a jump, so that the next moves need no scrolling
  }

  get #scale() {
    return Math.max(1, (this.#count * this.#rowHeight - this.#height) / (TALLEST - this.#height));
  }

  #resized() {
    if (!this.element.clientHeight) return; // it is hidden, and keeps its place for when it is back
    this.#height = this.element.clientHeight;
    this.#layer.style.width = `${this.element.clientWidth}px`;
    this.#scrolledTo = this.element.scrollTop;
    this.show(this.#count);
  }

  #scrolled() {
    if (this.element.scrollLeft !== this.#across) {
      this.#layer.style.setProperty("--qd-across", `${-(this.#across = this.element.scrollLeft)}px`);
    }
    if (!this.element.clientHeight || this.element.scrollTop === this.#scrolledTo) return;
    this.#scrolledTo = this.element.scrollTop;
    this.#top = this.#scrolledTo * this.#scale;
    this.#paint();
    this.element.dispatchEvent(new Event(SCROLLED, { bubbles: true }));
  }

  #paint() {
    const first = Math.floor(this.#top / this.#rowHeight);
    const end = Math.min(this.#count, Math.ceil((this.#top + this.#height) / this.#rowHeight));
    const drawn = new Map();
    for (let at = first; at < end; at++) {
      const key = this.#keyOf?.(at) ?? at;
      drawn.set(key, this.#drawn.get(key) ?? this.#drawRow(at));
    }
    this.#drawn = drawn;
    const kept = new Set(drawn.values());
    const stale = [...this.#layer.children].filter((row) => !kept.has(row));
    if (stale.length === this.#layer.childElementCount) this.#layer.replaceChildren(...kept);
    else for (const row of stale) row.remove();
    let next = this.#layer.firstChild;
    for (const row of kept) {
      if (row === next) next = next.nextSibling;
      else this.#layer.insertBefore(row, next);
    }
    this.#layer.style.transform = `translateY(${first * this.#rowHeight - this.#top}px)`;
  }
}
