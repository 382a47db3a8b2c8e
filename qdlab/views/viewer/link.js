// The line to a `TraceWidget` in a running kernel: its `kernel` and `step` traits, and graphs and steps on request.

export class Link {
  #model;
  #moved;
  #asked = null;
  #next = null;
  #loading = new Map();
  #answered = (message) => this.#answer(message);

  /** `moved` is called when Python changes a trait. */
  constructor(model, moved) {
    this.#model = model;
    this.#moved = moved;
    model.on("msg:custom", this.#answered);
    model.on("change:step", moved);
    model.on("change:kernel", moved);
  }

  dispose() {
    this.#model.off("msg:custom", this.#answered);
    this.#model.off("change:step", this.#moved);
    this.#model.off("change:kernel", this.#moved);
  }

  get position() {
    return { kernel: this.#model.get("kernel"), step: this.#model.get("step") };
  }

  set position({ kernel, step }) {
    if (kernel === this.position.kernel && step === this.position.step) return;
    this.#model.set("kernel", kernel);
    this.#model.set("step", step);
    this.#model.save_changes();
  }

  /** One request is out at a time, and only the latest waits: a held key must not bury the kernel in work. */
  graph(request) {
    return new Promise((resolve, reject) => {
      this.#next?.reject(new Error("A later graph was asked for."));
      this.#next = { request, resolve, reject, id: Math.random().toString(36).slice(2) };
      if (!this.#asked) this.#send();
    });
  }

  /** A parcel that has the steps of the kernel with this index. */
  steps(kernel) {
    return new Promise((resolve, reject) => {
      const id = Math.random().toString(36).slice(2);
      this.#loading.set(id, { resolve, reject });
      this.#model.send({ type: "steps", id, kernel });
    });
  }

  #send() {
    [this.#asked, this.#next] = [this.#next, null];
    if (this.#asked) this.#model.send({ type: "graph", id: this.#asked.id, ...this.#asked.request });
  }

  #answer({ type, id, graph, parcel, error }) {
    if (parcel) this.#loading.get(id)?.resolve(parcel);
    else this.#loading.get(id)?.reject(new Error(error));
    this.#loading.delete(id);
    if (type !== "graph" || id !== this.#asked?.id) return;
    if (graph) this.#asked.resolve(graph);
    else this.#asked.reject(new Error(error));
    this.#send();
  }
}
