// Draws a trace in a cell's output, with or without the kernel that made it.

import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { type IRenderMime, IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { Widget } from "@lumino/widgets";

import { type Parcel, Viewer } from "../../../qdlab/views/viewer/viewer.js";
import { host } from "./host";

const MIME_TYPE = "application/vnd.qdlab.trace+json";
/** Marks the output before a trace's, which has the widget for readers who lack this extension. */
const SPARE_MIME_TYPE = "application/vnd.qdlab.widget+json";
const WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json";
/** Widgets have rank -10, and the lowest rank is drawn. */
const RANK = -20;

/** `qdlab/views/widget.js` lists here, by token, the widgets whose kernels are running. */
function liveWidget(token: string | undefined): object | null {
  const live: Map<unknown, object> | undefined = Reflect.get(globalThis, Symbol.for("qdlab.live-widgets"));
  return live?.get(token) ?? null;
}

class TraceOutput extends Widget implements IRenderMime.IRenderer {
  private readonly viewer = new Viewer(this.node, host);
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
  };
}

class SpareWidget extends Widget implements IRenderMime.IRenderer {
  constructor() {
    super();
    this.addClass("qd-spare-widget");
  }

  /** Left in the saved notebook, the widget would be drawn as "model not found" wherever this extension is missing. */
  async renderModel(output: IRenderMime.IMimeModel): Promise<void> {
    await Promise.resolve(); // an output that is still being added cannot be changed
    const { [WIDGET_MIME_TYPE]: view, ...data } = output.data;
    if (view && !this.isDisposed) output.setData({ data });
  }
}

export const outputs: JupyterFrontEndPlugin<void> = {
  id: "qdlab-jupyterlab:outputs",
  description: "Draws qdlab traces in cell outputs.",
  autoStart: true,
  requires: [IRenderMimeRegistry],
  activate: (_, registry: IRenderMimeRegistry) => {
    // It is safe in an untrusted notebook: the viewer takes text and numbers from an output, and never markup or code.
    registry.addFactory({ safe: true, mimeTypes: [MIME_TYPE], createRenderer: () => new TraceOutput() }, RANK);
    registry.addFactory({ safe: true, mimeTypes: [SPARE_MIME_TYPE], createRenderer: () => new SpareWidget() }, RANK);
  },
};
