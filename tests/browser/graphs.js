// Evaluated in an exported page: the graphs of some steps, in the shape that Python gives them.
async ([kernelIndex, wanted]) => {
  const { load, fromBase64 } = await import("qdlab/tracefile.js");
  const { Diffs } = await import("qdlab/diff.js");
  const { graphOf } = await import("qdlab/graph_choice.js");
  const trace = await load(fromBase64(JSON.parse(document.getElementById("parcel").textContent).trace));
  const place = { trace, diffs: new Diffs(trace.ir), kernel: trace.kernels[kernelIndex] };
  return wanted.map(([number, kind]) => {
    const { nodes, edges, note, step } = graphOf(place, place.kernel.steps[number], kind, null);
    return { step: step.number, nodes: nodes.map(({ key, lines, mark }) => ({ key, lines, mark })), edges, note };
  });
};
