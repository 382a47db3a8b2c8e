// Starts the viewer in the exported page.

import { Viewer } from "./viewer/viewer.js";

const viewer = new Viewer(document.querySelector("main"));
performance.mark("qdlab-data");
await viewer.show(JSON.parse(document.getElementById("parcel").textContent));
viewer.element.querySelector(".qd-stepper")?.focus();
