// Find: the rows of a diff that hold some text, and which of them the reader is at.

import { fill, h } from "./dom.js";
import { counted, grouped } from "./phrases.js";

/** A long listing takes a while to search, so a step is drawn first, and counted once the reader stays. */
const BEFORE_COUNTING = 200;

export class Search {
  input = h("input.find", { type: "search", placeholder: "Find", "aria-label": "Find in IR" });
  status = h("span.dim.found", { role: "status" });
  #diff = null;
  #found = null;
  #counting = 0;

  /** `go` is called with 1 or -1 for the next or the previous match, and with 0 when the text changes. */
  constructor(go) {
    this.input.addEventListener("input", () => go(0));
    this.input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !this.wanted || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      go(event.shiftKey ? -1 : 1);
    });
  }

  dispose() {
    clearTimeout(this.#counting);
  }

  get wanted() {
    return this.input.value.toLowerCase();
  }

  holds(body, line) {
    const { wanted } = this;
    return wanted !== "" && line >= 0 && body.text(line).toLowerCase().includes(wanted);
  }

  /** Search this diff from now on. With `isSame`, it is a later edition of the last one, and the count stands. */
  turnTo(diff, isSame) {
    if (diff === this.#diff) return;
    this.#diff = diff;
    if (isSame) return;
    this.#found = null;
    this.#say("");
    if (this.wanted) this.#counting = setTimeout(() => this.#count(), BEFORE_COUNTING);
  }

  /** The diff's row of the first match past row `from`, around the end if need be; or null. Direction 0 takes `from`. */
  next(from, direction) {
    const rows = this.#rows();
    if (!rows.length) {
      this.#count();
      return null;
    }
    const at =
      direction < 0 ? rows.findLastIndex((row) => row < from) : rows.findIndex((row) => row >= from + direction);
    const wrapped = direction < 0 ? rows.length - 1 : 0;
    const chosen = at < 0 ? wrapped : at;
    this.#say(`${grouped(chosen + 1)} of ${grouped(rows.length)}`);
    return rows[chosen];
  }

  #count() {
    const { length } = this.#rows();
    this.#say(this.wanted && (length ? counted(length, "match") : "no match"));
  }

  #say(words) {
    clearTimeout(this.#counting);
    fill(this.status, words);
    this.input.setAttribute("aria-invalid", words === "no match");
  }

  #rows() {
    const { wanted } = this;
    if (this.#found?.wanted === wanted) return this.#found.rows;
    const { old, now, before, rows } = this.#diff;
    const found = [];
    for (let row = 0; wanted && row < rows.left.length; row++) {
      const was = rows.left[row];
      if (this.holds(now, rows.right[row]) || (before[was] && this.holds(old, was))) found.push(row);
    }
    this.#found = { wanted, rows: found };
    return found;
  }
}
