/** A trace on its way to a browser; `views/parcel.py` makes it. */
export interface Parcel {
  /** A `.qdtrace` file, in base64. */
  trace: string;
  /** By index, the kernels whose steps were left out, each with the lines of its largest step. */
  absent?: Record<string, number>;
  /** Whether the verdict is still to come. */
  checking?: boolean;
  /** The token of the widget that has the rest of the trace, for as long as its kernel runs. */
  widget?: string;
}

/** What the viewer's surroundings offer it. */
export interface Host {
  /** Imports `@viz-js/viz`. Without it, a live widget's kernel lays graphs out. */
  graphviz?: () => Promise<object>;
  /** Whether the viewer has the page, and its address, to itself. */
  isPage?: boolean;
}

export class Viewer {
  constructor(parent: HTMLElement, host?: Host);
  show(parcel: Parcel): Promise<void>;
  connect(model: object | null): void;
  focus(): void;
  dispose(): void;
}
