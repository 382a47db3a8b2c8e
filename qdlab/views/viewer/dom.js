// Builds elements. Children are nodes or text and never markup, which is what keeps a stranger's trace inert.

const SVG = "http://www.w3.org/2000/svg";
const selectors = new Map();

function filled(node, attributes, children) {
  for (const name in attributes) {
    const value = attributes[name];
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (name === "style") for (const key in value) node.style.setProperty(key, value[key]);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  if (children.length) node.append(...flattened(children));
  return node;
}

function flattened(children, into = []) {
  for (const child of children) {
    if (Array.isArray(child)) flattened(child, into);
    else if (child !== false && child != null && child !== "") into.push(child);
  }
  return into;
}

/** Replace a node's children. Arrays are flattened; `false`, `null` and `undefined` are left out. */
export function fill(node, ...children) {
  node.replaceChildren(...flattened(children));
  return node;
}

/** An element from a tag and its classes, as in `h("div.row.lit", { title }, "text")`. */
export function h(selector, attributes, ...children) {
  if (!selectors.has(selector)) {
    const [tag, ...classes] = selector.split(".").filter(Boolean);
    const blank = document.createElement(tag);
    if (classes.length) blank.className = classes.map((name) => `qd-${name}`).join(" ");
    selectors.set(selector, blank);
  }
  return filled(selectors.get(selector).cloneNode(), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return filled(document.createElementNS(SVG, tag), attributes, children);
}

export function button(label, title, onclick, classes = "") {
  return h(`button.${classes}`, { type: "button", title, onclick }, label);
}

/** A row of buttons of which one is pressed. `choose` on the result shows which, and `rename` relabels one. */
export function choices(name, labels, onchoose) {
  const buttons = Object.entries(labels).map(([key, label]) => [key, button(label, null, () => onchoose(key))]);
  const element = h(
    "span.choices",
    { role: "group", "aria-label": name },
    buttons.map(([, each]) => each),
  );
  const choose = (chosen) => buttons.forEach(([key, each]) => each.setAttribute("aria-pressed", key === chosen));
  const rename = (key, label) => {
    const [, renamed] = buttons.find(([each]) => each === key);
    if (renamed.textContent !== label) fill(renamed, label);
  };
  return { element, choose, rename };
}

export function download(name, type, content) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  h("a", { href, download: name.replace(/[^\p{L}\p{N}_.-]+/gu, "_") }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
