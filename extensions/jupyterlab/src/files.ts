// Opens `.qdtrace` files.

import { ILayoutRestorer, type JupyterFrontEndPlugin } from "@jupyterlab/application";
import { WidgetTracker } from "@jupyterlab/apputils";
import { ABCWidgetFactory, type DocumentRegistry, DocumentWidget } from "@jupyterlab/docregistry";
import { Widget } from "@lumino/widgets";

import { Viewer } from "../../../qdlab/views/viewer/viewer.js";
import { host } from "./host";

const FILE_TYPE = "qdtrace";
const FACTORY = "qdlab trace";

class TraceFile extends Widget {
  private readonly viewer = new Viewer(this.node, host);

  constructor(context: DocumentRegistry.Context) {
    super();
    this.addClass("qd-window");
    const show = async () => {
      if (!this.isDisposed) await this.viewer.show({ trace: context.model.toString() });
    };
    void context.ready.then(() => {
      context.model.contentChanged.connect(show, this);
      return show();
    });
  }

  dispose(): void {
    this.viewer.dispose();
    super.dispose();
  }

  protected onActivateRequest(): void {
    this.viewer.focus();
  }
}

class TraceFileFactory extends ABCWidgetFactory<DocumentWidget> {
  protected createNewWidget(context: DocumentRegistry.Context): DocumentWidget {
    return new DocumentWidget({ context, content: new TraceFile(context) });
  }
}

export const files: JupyterFrontEndPlugin<void> = {
  id: "qdlab-jupyterlab:files",
  description: "Opens .qdtrace files.",
  autoStart: true,
  optional: [ILayoutRestorer],
  activate: ({ docRegistry }, restorer: ILayoutRestorer | null) => {
    docRegistry.addFileType({ name: FILE_TYPE, displayName: FACTORY, extensions: [".qdtrace"], fileFormat: "base64" });
    const factory = new TraceFileFactory({
      name: FACTORY,
      modelName: "base64",
      fileTypes: [FILE_TYPE, "*"], // a trace is known by its content, so Open With offers this for any file
      defaultFor: [FILE_TYPE],
      readOnly: true,
    });
    docRegistry.addWidgetFactory(factory);
    const tracker = new WidgetTracker<DocumentWidget>({ namespace: "qdlab-traces" });
    factory.widgetCreated.connect((_, widget) => void tracker.add(widget));
    void restorer?.restore(tracker, {
      command: "docmanager:open",
      args: ({ context }) => ({ path: context.path, factory: FACTORY }),
      name: ({ context }) => context.path,
    });
  },
};
