/** A trace on its way to a browser; `views/parcel.py` makes it. */
export interface Parcel {
  /** A `.qdtrace` file, in base64. */
  trace: string;
  /** The graphs that were drawn for it, as gzipped JSON in base64. */
  graphs?: string;
  /** By index, the kernels whose steps were left out, each with the lines of its largest step. */
  absent?: Record<string, number>;
  /** Whether the verdict is still to come. */
  checking?: boolean;
  /** The token of the widget that can draw more graphs, for as long as its kernel runs. */
  widget?: string;
}

export class Viewer {
  constructor(host: HTMLElement);
  show(parcel: Parcel): Promise<void>;
  connect(model: object | null): void;
  dispose(): void;
}
