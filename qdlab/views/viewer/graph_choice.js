// Which graph a tab shows at a step.

import { controlGraph } from "./graph_control.js";
import { dataGraph } from "./graph_data.js";
import { taskGraph } from "./graph_tasks.js";
import { GRAPH, tokenGraph } from "./graph_tokens.js";
import { Role } from "./packing.js";
import { Scene } from "./scene.js";
import { baseline, opening, sizeOf, sourceLines } from "./tracefile.js";

export function holdsTokenGraph(ir, step) {
  return ir.holds(step.parts, isTokenGraph);
}

const isTokenGraph = ({ kind }) => kind === GRAPH;
const isTask = ({ role }) => Boolean(role & Role.TASK);

/** The step itself; for generated code, the step that it came from; before offload, the first step after it. */
function stepWithTasks(ir, kernel, step) {
  const earlier = [step];
  while (!baseline(kernel, earlier.at(-1)) && earlier.at(-1).parent !== null) {
    earlier.push(kernel.steps[earlier.at(-1).parent]);
  }
  const isLate = ({ stage }) => stage === "offload" || stage === "lowering";
  const later = kernel.steps.slice(step.number).filter((each) => sizeOf(each) && isLate(each));
  return [...earlier, ...later].find((each) => ir.holds(each.parts, isTask)) ?? step;
}

/** A graph of the `kind` tasks, control, tokens or data, with the step that it is of and the value that it is about. */
export function graphOf({ trace, diffs, kernel }, asked, kind, focus) {
  const step = kind === "tasks" ? stepWithTasks(trace.ir, kernel, asked) : asked;
  const scene = new Scene(diffs.between(sizeOf(step) ? baseline(kernel, step) : null, step));
  const evidence = step.number === opening(kernel) ? kernel.evidence : [];
  if (kind === "data") focus ??= evidence[0] ?? telling(scene);
  const quote = ({ file, line }) => sourceLines(trace, file)[line - 1];
  const build = {
    tasks: () => taskGraph(scene, kernel, quote, focus),
    control: () => controlGraph(scene, focus),
    tokens: () => tokenGraph(scene, kernel.verdict === "rejected" ? kernel.evidence : [], focus),
    data: () => dataGraph(scene, focus),
  };
  return { ...build[kind](), step, focus };
}

/** With nothing selected: the first change that has a link, or else the first store, or else the last user. */
function telling({ before, after, kinds }) {
  const uses = (id) => (after.byId.get(id) ?? before.byId.get(id)).form.uses;
  const changed = [...kinds.keys()];
  const users = after.ops.filter(({ form }) => form.uses && !(form.role & Role.JUMP));
  const store = users.find(({ form }) => form.role & Role.WRITES);
  return changed.find(uses) ?? changed[0] ?? (store ?? users.at(-1))?.id ?? null;
}
