// Keeps the keyboard's focus, and its plain keys, within an element.
//
// A notebook has plain keys that delete, cut and retype cells, and it hears whatever is pressed in an output or with
// the focus nowhere. So no plain key leaves the element, and the focus is never dropped. The notebook keeps its chords.

/** Whether a key is the host's: a chord such as Ctrl+S, or Shift+Enter. AltGr makes characters, and no chords. */
export function isChord(event) {
  if (event.getModifierState("AltGraph")) return false;
  return event.ctrlKey || event.metaKey || event.altKey || (event.key === "Enter" && event.shiftKey);
}

export class Keyboard {
  #root;
  #home;
  #focused = null;
  /** Whether nothing else in the notebook has had the focus since this element. */
  #isLatest = false;
  #listening = new AbortController();
  #mutations = new MutationObserver(() => this.rescue());

  /** `home` gives the element that takes the focus when nothing else in `root` can. */
  constructor(root, home) {
    this.#root = root;
    this.#home = home;
    root.addEventListener("keydown", (event) => this.#pressed(event));
    root.addEventListener("focus", () => this.goHome());
    root.addEventListener("focusin", ({ target }) => (this.#focused = target));
    // An element that is being removed has this event while it is still in its place.
    root.addEventListener("focusout", ({ target }) => queueMicrotask(() => this.#left(target)));
    addEventListener("focusin", (event) => this.#arrived(event), { signal: this.#listening.signal });
    this.#mutations.observe(root, { subtree: true, childList: true, attributeFilter: ["hidden", "data-tab"] });
  }

  dispose() {
    this.#mutations.disconnect();
    this.#listening.abort();
  }

  goHome() {
    this.#home().focus({ preventScroll: true });
  }

  /** Take the focus back if what had it was redrawn or hidden. */
  rescue() {
    const focused = this.#focused;
    if (!focused || focused === this.#home() || isShown(focused) || !isShown(this.#root)) return;
    this.goHome();
  }

  /**
   * Back from another tab or a dialog, JupyterLab focuses the cell, more than once, and there the reader's next keys
   * would do harm. The reader may still choose the cell, by a click or with Tab.
   */
  #arrived({ target }) {
    const root = this.#root;
    if (!root.closest(".jp-Notebook")?.contains(target)) return;
    if (this.#isLatest && target.contains(root) && !target.matches(":active")) this.goHome();
    else this.#isLatest = root.contains(target);
  }

  #left(target) {
    this.rescue();
    if (target === this.#focused && !this.#root.matches(":focus-within")) this.#focused = null;
  }

  #pressed(event) {
    if (event.key === "Tab" && !isChord(event)) this.#isLatest = false;
    if (!isChord(event) || event.defaultPrevented) return event.stopPropagation();
    // JupyterLab runs no cell from a text box, and a button would take the key for a click.
    if (event.key === "Enter") this.goHome();
  }
}

function isShown(element) {
  return element.isConnected && (element.checkVisibility?.() ?? element.getClientRects().length > 0);
}
