// Lifts an element over the whole window. It stays where it is in the document, so the focus and the keys stay too.

import { button, fill } from "./dom.js";

export class FullWindow {
  #buttons = [];
  #element;

  constructor(element) {
    this.#element = element;
    // Nothing of the host's, such as a dialog, could be seen in front of it.
    element.addEventListener("focusout", ({ relatedTarget }) => {
      if (relatedTarget && !element.contains(relatedTarget) && this.isOn) this.toggle();
    });
  }

  /** Each run has its own. */
  newButton() {
    this.#buttons.push(button(null, null, () => this.toggle()));
    this.#label();
    return this.#buttons.at(-1);
  }

  get isOn() {
    return this.#element.hasAttribute("popover");
  }

  /** A popover is the one way out of a notebook's containment, which confines `position: fixed` to the notebook. */
  toggle() {
    const element = this.#element;
    const turnOn = !this.isOn;
    element.parentElement.style.minHeight = turnOn ? `${element.offsetHeight}px` : "";
    element.popover = turnOn ? "manual" : null;
    if (turnOn) element.showPopover();
    this.#label();
  }

  #label() {
    for (const each of this.#buttons) {
      fill(each, this.isOn ? "Exit full window" : "Full window");
      each.title = this.isOn ? "Back to the page (f or Esc)" : "Fill the window (f)";
    }
  }
}
