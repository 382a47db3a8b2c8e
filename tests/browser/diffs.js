// Evaluated in an exported page: the text and the rows of some diffs, in the shape that Python gives them.
async ([kernel, pairs]) => {
  const { load, fromBase64 } = await import("qdlab/tracefile.js");
  const { Diffs, KINDS } = await import("qdlab/diff.js");
  const trace = await load(fromBase64(JSON.parse(document.getElementById("parcel").textContent).trace));
  const { steps } = trace.kernels[kernel];
  const diffs = new Diffs(trace.ir);
  return pairs.map(([first, second]) => {
    const { rows, before, after, now } = diffs.between(steps[first], steps[second]);
    const row = (was, at) => {
      const line = rows.right[at];
      return [KINDS[was < 0 ? after[line] : before[was]], was < 0 ? null : was, line < 0 ? null : line];
    };
    return { text: now.wholeText(), rows: Array.from(rows.left, row) };
  });
};
