// What the extension offers the viewer.

import type { Host } from "../../../qdlab/views/viewer/viewer.js";

/** Graphviz is a chunk of its own, which is fetched from the server with the first graph. */
export const host: Host = { graphviz: () => import("@viz-js/viz") };
