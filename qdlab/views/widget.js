// The widget's own module. Front ends save a widget's state in the notebook, so the state holds neither the trace
// nor the viewer: this asks the kernel for both, and shows the saved summary until they come.

const LIVE = Symbol.for("qdlab.live-widgets");
const VIEWERS = Symbol.for("qdlab.viewers");

/** Import modules that came as text, each after those that it needs. */
function link(sources) {
  const urls = {};
  const urlOf = (name) => {
    const linked = () => sources[name].replace(/from "\.\/([\w.]+)"/g, (_, other) => `from "${urlOf(other)}"`);
    return (urls[name] ??= URL.createObjectURL(new Blob([linked()], { type: "text/javascript" })));
  };
  return import(urlOf("viewer.js"));
}

/** Tell the JupyterLab extension, which draws a cell's output itself, that this widget's kernel is there. */
function initialize({ model }) {
  const live = (globalThis[LIVE] ??= new Map());
  const token = model.get("_token");
  const announce = () => dispatchEvent(new CustomEvent("qdlab-widget", { detail: token }));
  const leave = () => live.delete(token) && announce();
  const manager = model.widget_manager;
  manager?.kernel?.disposed?.connect(leave); // when a kernel is shut down, JupyterLab does not tell its widgets
  const join = (whole) => {
    if (whole && !whole.comm_live) return; // it was restored from the notebook's metadata
    whole?.on("comm_live_update comm:close", () => whole.comm_live || leave());
    live.set(token, model);
    announce();
  };
  Promise.resolve(manager?.get_model?.(token)).then(join, () => join(null));
  return leave;
}

function render({ model, el }) {
  const summary = document.createElement("div");
  const summarise = () => (summary.innerHTML = model.get("_summary")); // escaped by `summary.html.jinja`
  const style = document.createElement("style");
  const spare = `.qd-spare-${CSS.escape(model.get("_token"))}`;
  style.textContent = `${spare}, .jp-OutputArea-child:has(${spare}) { display: none !important; }`;
  let viewer = null;
  let closed = false;
  const ask = () => {
    try {
      model.send({ type: "open" });
    } catch {
      // The kernel is gone, and the summary stays.
    }
  };
  const receive = async ({ type, answer }) => {
    if (type !== "open" || !answer) return;
    const { version, modules, css, parcel } = answer;
    const { Viewer } = await ((globalThis[VIEWERS] ??= {})[version] ??= link(modules));
    if (closed) return;
    if (!viewer) {
      style.append(css);
      el.replaceChildren(style);
      viewer = new Viewer(el);
      viewer.connect(model);
    }
    viewer.show(parcel);
  };
  const disconnect = ({ detail: token }) => {
    if (token === model.get("_token") && !globalThis[LIVE].has(token)) viewer?.connect(null);
  };
  const renew = () => (summarise(), ask());
  el.replaceChildren(style, summary);
  addEventListener("qdlab-widget", disconnect);
  model.on("msg:custom", receive);
  model.on("change:_summary", renew);
  renew();
  return () => {
    closed = true;
    removeEventListener("qdlab-widget", disconnect);
    model.off("msg:custom", receive);
    model.off("change:_summary", renew);
    viewer?.dispose();
  };
}

export default { initialize, render };
