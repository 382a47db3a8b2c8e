// Focuses a part of a viewer that has not had its turn, and gives its name; or null once all have.
(viewer, done) => {
  const nameOf = (part) =>
    part.matches(".qd-box")
      ? "a box"
      : (part.ariaLabel ?? part.title ?? "").split(".")[0] || (part.closest("label") ?? part).textContent;
  const parts = [...viewer.querySelectorAll("button, select, input, summary, [tabindex]")];
  const part = parts.find((each) => each.checkVisibility() && !done.includes(nameOf(each).slice(0, 30)));
  part?.focus();
  return part ? nameOf(part).slice(0, 30) : null;
};
