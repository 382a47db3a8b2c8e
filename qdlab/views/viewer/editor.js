// The pane in which a step's text is edited and run. A draft is kept until the page goes, whatever becomes of its run.

import { plainCode } from "./code.js";
import { button, download, fill, h } from "./dom.js";
import { printable, sentence } from "./phrases.js";

const ROW = 18;
const MOST_GONE = 200;
/** Such a line would be highlighted in another length than it is typed. */
const IRREGULAR = /.{2001}|[^\t -~]/;
const HINT = "Ctrl+Enter runs this text in place of the step. The result is a new trace, and this one stays.";
const NO_KERNEL = "Running an edit takes a notebook's running kernel. Or save the text, and give it to";

export class Editor {
  #place;
  #run;
  #input = h("textarea", { "aria-label": "The step's text", wrap: "off", spellcheck: "false", autocapitalize: "off" });
  /** The text box is see-through, and the lines in sight are highlighted behind it. */
  #backdrop = h("div.backdrop", { "aria-hidden": "true" });
  #status = h("p.note", { role: "status" });
  #gone = h("div.gone", { tabindex: 0, role: "group", "aria-label": "Lines before this step" });
  #runs = button("Run", "Run this text in place of the step (Ctrl+Enter)", () => this.#submit(), "primary");
  #reverts = button("Revert", null, () => this.#revert());
  #save = button("Save", "Save this text", () => this.#download());
  #resizes = new ResizeObserver(() => this.#paint());
  /** By kernel and step: `{ name, own, text, reverted, mistake, isRunning, line }`. */
  #drafts = new Map();
  #draft = null;
  #lines = [];

  /** `run` takes a step and its new text. It fails with an error that may have a `line`. */
  constructor(place, run) {
    this.#place = place;
    this.#run = run;
    this.tools = h("span.tools", null, this.#reverts, this.#save, this.#runs);
    const sheet = h("div.sheet", null, this.#backdrop, this.#input);
    this.element = h("div.column.editor", null, this.#status, sheet, this.#gone);
    this.#input.addEventListener("input", () => this.#typed());
    this.#input.addEventListener("scroll", () => this.#paint());
    this.#input.addEventListener("keydown", (event) => this.#pressed(event));
    this.#resizes.observe(this.#input);
  }

  dispose() {
    this.#resizes.disconnect();
  }

  focus() {
    this.#input.focus({ preventScroll: true });
  }

  draw() {
    const { kernel, step, diffs } = this.#place;
    const name = `${step.number} ${kernel.label}`;
    if (this.#draft && this.#draft === this.#drafts.get(name)) return this.#report();
    this.#dropIfUntouched();
    const own = diffs.body(step).wholeText();
    if (!this.#drafts.has(name)) this.#drafts.set(name, { name, own, text: own });
    this.#draft = this.#drafts.get(name);
    this.#drawGone();
    this.#load();
    this.#goTo(this.#draft.mistake?.line ?? this.#draft.line ?? this.#mostTelling());
  }

  /** To copy from, when putting something back. */
  #drawGone() {
    const { old, before } = this.#place.diffAt(this.#place.step);
    const lines = [...before.keys()].filter((line) => before[line]);
    const some = lines.length > MOST_GONE ? `The first ${MOST_GONE} of the lines` : "The lines";
    const text = lines.slice(0, MOST_GONE).map((line, at) => [at > 0 && "\n", plainCode(old.language, old.text(line))]);
    this.#gone.hidden = !lines.length;
    fill(
      this.#gone,
      h("div.dim", null, `${some} that this step removed or changed, as they were:`),
      h("pre", null, text),
    );
  }

  #dropIfUntouched() {
    const draft = this.#draft;
    if (!draft) return;
    draft.line = this.#input.value.slice(0, this.#input.selectionStart).split("\n").length;
    if (draft.text === draft.own && !draft.reverted && !draft.isRunning) this.#drafts.delete(draft.name);
  }

  /** The line of the selected value, or else of what the verdict rests on, or else of the first change. */
  #mostTelling() {
    const { step, value, evidence } = this.#place;
    const { old, now, rows, before, after } = this.#place.diffAt(step);
    const rowOf = (id) => {
      if (now.lineOf(id) >= 0) return rows.right.indexOf(now.lineOf(id));
      return old.lineOf(id) >= 0 ? rows.left.indexOf(old.lineOf(id)) : -1;
    };
    const changed = rows.left.findIndex((was, row) => before[was] || after[rows.right[row]]);
    const row = [rowOf(value), ...evidence.map(rowOf), changed, 0].find((each) => each >= 0);
    return (rows.right.subarray(row).find((line) => line >= 0) ?? 0) + 1;
  }

  #load() {
    this.#input.value = this.#draft.text;
    this.#lines = this.#draft.text.split("\n");
    this.#report();
  }

  #goTo(line) {
    const before = this.#lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    const start = before + Math.max(0, this.#lines[line - 1]?.search(/\S/) ?? 0);
    this.#input.setSelectionRange(start, start);
    this.#input.scrollTo(0, (line - 1) * ROW - this.#input.clientHeight / 3);
    this.#paint();
  }

  #typed() {
    const draft = this.#draft;
    const count = this.#lines.length;
    draft.text = this.#input.value;
    draft.reverted = null;
    this.#lines = draft.text.split("\n");
    // The words stay, to be read while mending; the mark would now be on another line.
    if (draft.mistake && this.#lines.length !== count) draft.mistake = { ...draft.mistake, line: null };
    this.#report();
  }

  /** Reverting loses nothing: the same button brings the edit back. */
  #revert() {
    const draft = this.#draft;
    const { scrollTop } = this.#input;
    if (draft.reverted) Object.assign(draft, { text: draft.reverted, reverted: null });
    else if (draft.text !== draft.own) Object.assign(draft, { text: draft.own, reverted: draft.text, mistake: null });
    this.#load();
    this.#input.scrollTop = scrollTop;
  }

  async #submit() {
    const draft = this.#draft;
    if (draft.isRunning || this.#obstacle) return;
    const { text } = draft;
    Object.assign(draft, { isRunning: true, mistake: null });
    this.#report();
    try {
      await this.#run(this.#place.step, text);
    } catch ({ message, line }) {
      draft.mistake = { message, line: text === draft.text ? line : null };
    }
    draft.isRunning = false;
    if (draft !== this.#draft) return;
    this.#report();
    if (!draft.mistake?.line) return;
    if (this.#runs.matches(":focus")) this.focus();
    this.#goTo(draft.mistake.line);
  }

  /** Why no edit can be run here, if that is so. */
  get #obstacle() {
    const { trace, step, isLive } = this.#place;
    if (trace.is_comparison) return "A comparison cannot be run. Edit a step in the trace of one of its runs.";
    if (!isLive) return `${NO_KERNEL} \`--edit ${step.number}=FILE\`.`;
    return trace.checking ? "An edit can be run once the verdict is in." : null;
  }

  #report() {
    const { own, text, reverted, mistake, isRunning } = this.#draft;
    this.#runs.setAttribute("aria-disabled", Boolean(isRunning) || Boolean(this.#obstacle));
    this.#reverts.setAttribute("aria-disabled", text === own && !reverted);
    this.#reverts.title = reverted ? "Bring your text back" : "Go back to the step's own text";
    fill(this.#reverts, reverted ? "Restore" : "Revert");
    this.#status.classList.toggle("qd-mistake", Boolean(mistake));
    this.#input.setAttribute("aria-invalid", Boolean(mistake));
    if (isRunning) fill(this.#status, "Running the edit…");
    else if (mistake) fill(this.#status, mistake.line ? this.#link(mistake.line) : null, sentence(mistake.message));
    else fill(this.#status, sentence(this.#obstacle ?? HINT));
    this.#paint();
  }

  #link(line) {
    const go = () => (this.focus(), this.#goTo(line));
    return [button(`Line ${line}`, null, go, "link"), ": "];
  }

  #paint() {
    if (!this.#draft) return;
    const { scrollTop, scrollLeft, clientHeight } = this.#input;
    const first = Math.max(0, Math.floor(scrollTop / ROW));
    const lines = this.#lines.slice(first, first + Math.ceil(clientHeight / ROW) + 1);
    const row = (text, at) => {
      const isWrong = this.#draft.mistake?.line === first + at + 1;
      const shown = IRREGULAR.test(text) ? text : plainCode(this.#place.step?.language, text);
      return h(
        `div.row.line.${isWrong ? "minus" : ""}`,
        { title: isWrong && printable(this.#draft.mistake.message) },
        h("span.gutter", null, first + at + 1),
        h("span.sign", null, isWrong ? "✗" : " "),
        h("span.clip", null, h("span.text", null, shown)),
      );
    };
    fill(this.#backdrop, lines.map(row));
    this.#backdrop.style.setProperty("--qd-across", `${-scrollLeft}px`);
    this.#backdrop.style.top = `${first * ROW - scrollTop}px`;
  }

  /** The notebook would run the cell anew on Ctrl+Enter, and undo in the cell on Ctrl+Z. It keeps Ctrl+S. */
  #pressed(event) {
    const isCommand = event.ctrlKey || event.metaKey;
    if (event.key === "Enter" && (isCommand || event.shiftKey)) {
      event.preventDefault();
      this.#submit();
    }
    const isChord = isCommand || event.altKey || event.defaultPrevented;
    if (isChord && !(isCommand && event.key === "s")) event.stopPropagation();
  }

  #download() {
    const { kernel, step } = this.#place;
    download(`${kernel.label}-${step.number}-edited.txt`, "text/plain", this.#draft.text);
  }
}
