// The line to a `TraceWidget` in a running kernel: its `kernel` and `step` traits, and what it answers on request.

export const GONE = "The notebook's kernel is no longer running.";

export class Link {
  #model;
  #moved;
  #broken;
  #summary;
  /** By type, the request that is out and the one that waits for it. */
  #requests = new Map();
  #listeners = {
    "msg:custom": (message) => this.#answer(message),
    "change:step": () => this.#heard(),
    "change:kernel": () => this.#heard(),
    "change:_summary": () => this.#heard(),
  };
  #isHearing = false;
  #isWriting = false;

  /**
   * `moved` is called when Python changes a trait, with whether that came with the verdict.
   * `broken` is called when the kernel turns out to be gone.
   */
  constructor(model, moved, broken) {
    this.#model = model;
    this.#moved = moved;
    this.#broken = broken;
    this.#summary = model.get("_summary");
    for (const [event, listener] of Object.entries(this.#listeners)) model.on(event, listener);
  }

  dispose() {
    for (const [event, listener] of Object.entries(this.#listeners)) this.#model.off(event, listener);
    for (const request of [...this.#requests.values()].flat()) request.reject(new Error(GONE));
    this.#requests.clear();
    this.#moved = this.#broken = () => {};
  }

  get position() {
    return { kernel: this.#model.get("kernel"), step: this.#model.get("step") };
  }

  set position({ kernel, step }) {
    if (this.#isHearing || (kernel === this.position.kernel && step === this.position.step)) return;
    this.#isWriting = true;
    this.#attempt(() => {
      this.#model.set("kernel", kernel);
      this.#model.set("step", step);
      this.#model.save_changes();
    });
    this.#isWriting = false;
  }

  /** One request of a type is out at a time, and only the latest waits: a held key must not bury the kernel in work. */
  ask(type, details) {
    return new Promise((resolve, reject) => {
      const request = { message: { type, id: Math.random().toString(36).slice(2), ...details }, resolve, reject };
      const [out, waiting] = this.#requests.get(type) ?? [];
      waiting?.reject(new Error("A later request took its place."));
      this.#requests.set(type, out ? [out, request] : [request]);
      if (!out) this.#attempt(() => this.#model.send(request.message));
    });
  }

  /** A message that needs no answer. */
  tell(type, details) {
    this.#attempt(() => this.#model.send({ type, ...details }));
  }

  /** JupyterLab throws "Cannot send" once the kernel is shut down, and may not have said so before. */
  #attempt(send) {
    try {
      send();
    } catch {
      queueMicrotask(() => this.#broken());
    }
  }

  /** One message from Python changes several traits, and each has an event of its own. */
  #heard() {
    if (this.#isHearing || this.#isWriting) return;
    this.#isHearing = true;
    queueMicrotask(() => {
      const before = this.#summary;
      this.#summary = this.#model.get("_summary");
      this.#isHearing = false;
      this.#moved(this.#summary !== before);
    });
  }

  #answer({ type, id, answer, error, line }) {
    const [out, waiting] = this.#requests.get(type) ?? [];
    if (!out || id !== out.message.id) return;
    this.#requests.set(type, waiting ? [waiting] : []);
    if (error) out.reject(Object.assign(new Error(error), { line }));
    else out.resolve(answer);
    if (waiting) this.#attempt(() => this.#model.send(waiting.message));
  }
}
