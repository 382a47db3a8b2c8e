import type { JupyterFrontEndPlugin } from "@jupyterlab/application";

import "../../../qdlab/views/viewer/viewer.css";
import "../src/outputs.css";
import { files } from "./files";
import { highlighting } from "./highlighting";
import { outputs } from "./outputs";

const plugins: JupyterFrontEndPlugin<void>[] = [outputs, files, highlighting];
export default plugins;
