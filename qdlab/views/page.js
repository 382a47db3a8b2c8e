// Starts the viewer in the exported page.

import { fromBase64 } from "./viewer/tracefile.js";
import { Viewer } from "./viewer/viewer.js";

/** The page holds Graphviz gzipped, and unpacks it when the first graph is asked for. */
async function graphviz() {
  const packed = document.getElementById("graphviz");
  if (!packed) throw new Error("This page lacks Graphviz, because qdlab was installed without Node.js.");
  const unpacked = new Blob([fromBase64(packed.textContent)]).stream().pipeThrough(new DecompressionStream("gzip"));
  const module = await new Response(unpacked, { headers: { "Content-Type": "text/javascript" } }).blob();
  return import(URL.createObjectURL(module));
}

const viewer = new Viewer(document.querySelector("main"), { graphviz, isPage: true });
performance.mark("qdlab-data");
await viewer.show(JSON.parse(document.getElementById("parcel").textContent));
viewer.focus();
