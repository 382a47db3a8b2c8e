// Draws a trace in a cell's output, with or without the kernel that made it.

import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { type IRenderMime, IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { Widget } from "@lumino/widgets";

import { type Parcel, Viewer } from "../../../qdlab/views/viewer/viewer.js";

const MIME_TYPE = "application/vnd.qdlab.trace+json";
const WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json";
/** Widgets have rank -10, and the lowest rank is drawn. */
const RANK = -20;

/** `qdlab/views/widget.js` lists here, by token, the widgets whose kernels are running. */
function liveWidget(token: string | undefined): object | null {
  const live: Map<unknown, object> | undefined = Reflect.get(globalThis, Symbol.for("qdlab.live-widgets"));
  return live?.get(token) ?? null;
}

class TraceOutput extends Widget implements IRenderMime.IRenderer {
  private readonly viewer = new Viewer(this.node);
  private output: IRenderMime.IMimeModel | null = null;
  private connected: object | null = null;

  constructor() {
    super();
    window.addEventListener("qdlab-widget", this.connect);
  }

  async renderModel(output: IRenderMime.IMimeModel): Promise<void> {
    this.output = output;
    await this.viewer.show(this.parcel);
    this.connect();
  }

  dispose(): void {
    window.removeEventListener("qdlab-widget", this.connect);
    this.viewer.dispose();
    super.dispose();
  }

  private get parcel(): Parcel {
    return this.output?.data[MIME_TYPE] as unknown as Parcel;
  }

  private readonly connect = (): void => {
    if (!this.output || this.isDisposed) return;
    const model = liveWidget(this.parcel?.widget);
    if (model !== this.connected) this.viewer.connect((this.connected = model));
    // Left in the saved notebook, the widget would be drawn as "model not found" wherever this extension is missing.
    const { [WIDGET_MIME_TYPE]: view, ...data } = this.output.data;
    if (view && model && !this.parcel.checking) this.output.setData({ data });
  };
}

export const outputs: JupyterFrontEndPlugin<void> = {
  id: "qdlab-jupyterlab:outputs",
  description: "Draws qdlab traces in cell outputs.",
  autoStart: true,
  requires: [IRenderMimeRegistry],
  activate: (_, registry: IRenderMimeRegistry) => {
    // It is safe in an untrusted notebook: the viewer takes text and numbers from an output, and never markup or code.
    registry.addFactory({ safe: true, mimeTypes: [MIME_TYPE], createRenderer: () => new TraceOutput() }, RANK);
  },
};
