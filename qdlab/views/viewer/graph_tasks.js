// The task graph: offloaded tasks in order, the host loops around them, and the temporaries between them.

import { clipped, edge, folded, node, pushed } from "./graphs.js";
import { Role } from "./packing.js";

const ACCESS = Role.READS | Role.WRITES;

/** `quote` gives the source at a location, if the trace has it. */
export function taskGraph(scene, kernel, quote, focus) {
  const aliases = new Map(Object.entries(kernel.aliases));
  const tasks = tasksOf(scene.after);
  let edges = edgesOf(tasks, kernel.loops, aliases);
  if (scene.kinds.size) edges = marked(edges, edgesOf(tasksOf(scene.before), kernel.loops, aliases), tasks);
  const nodes = tasks.map((task, number) => nodeOf(scene, number, task, aliases, quote));
  const centre = [...scene.after.ancestry(focus)].find((op) => op.form.role & Role.TASK);
  return folded({ nodes, edges }, centre?.id, "tasks");
}

function tasksOf(tree) {
  const tasks = [];
  const owners = new Map();
  for (const op of tree.ops) {
    const { role, memory } = op.form;
    if (role & Role.TASK) tasks.push({ op, members: [], reads: new Set(memory), writes: new Set() });
    const task = role & Role.TASK ? tasks.at(-1) : owners.get(op.parent);
    if (!task) continue;
    owners.set(op.id, task);
    task.members.push(op);
    const touched = role & ACCESS && memoryOf(tree, op);
    if (touched && role & Role.READS) task.reads.add(touched);
    if (touched && role & Role.WRITES) task.writes.add(touched);
  }
  return tasks;
}

/** The storage that an access reads or writes, if it is any but a local variable. A stranger's pointers may cycle. */
function memoryOf(tree, access) {
  for (let op = access, count = 0; count < tree.ops.length; count++) {
    if (op.form.memory.length) return op.form.memory[0];
    op = tree.byId.get(tree.operands(op)[0]);
    if (!(op?.form.role & Role.POINTER)) break;
  }
  return null;
}

function edgesOf(tasks, loops, aliases) {
  const edges = tasks.slice(1).map((task, at) => edge(tasks[at].op.id, task.op.id));
  const spans = new Map();
  const writers = new Map();
  for (const { op, reads, writes } of tasks) {
    for (let level = op.form.level; loops[level]; level = Math.min(loops[level].parent, level - 1)) {
      spans.set(level, { first: spans.get(level)?.first ?? op.id, last: op.id });
    }
    const carried = new Map();
    for (const memory of reads) {
      // Storage with no name of the user's is the compiler's own.
      if (writers.has(memory) && !aliases.has(memory)) pushed(carried, writers.get(memory), memory);
    }
    for (const [tail, names] of carried) edges.push(edge(tail, op.id, { kind: "data", label: listed(names, 2) }));
    for (const memory of writes) writers.set(memory, op.id);
  }
  for (const [level, { first, last }] of spans) {
    edges.push(edge(last, first, { kind: "back", label: clipped(`do_while ${loops[level].condition}`) }));
  }
  return edges;
}

/** The edges, with the temporaries that the pass added marked, and then those that it removed. */
function marked(edges, old, tasks) {
  const present = new Set(tasks.map(({ op }) => op.id));
  const absentFrom = (others) => {
    const known = new Set(others.map((each) => JSON.stringify(each)));
    return (each) => each.kind === "data" && !known.has(JSON.stringify(each));
  };
  const isNew = absentFrom(old);
  const lost = old.filter(absentFrom(edges)).filter(({ tail, head }) => present.has(tail) && present.has(head));
  return [
    ...edges.map((each) => (isNew(each) ? { ...each, mark: "added" } : each)),
    ...lost.map((each) => ({ ...each, mark: "removed" })),
  ];
}

function listed(names, most) {
  return names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");
}

function nodeOf(scene, number, { op, members, reads, writes }, aliases, quote) {
  const tree = scene.after;
  const changes = scene.tally(members);
  const lines = [`task ${number}   ${changes}`.trimEnd(), tree.text(op).trim()];
  // A serial task is made by the compiler, and its own line is only that of whatever came first in it.
  const telling = members.find((each) => each.form.role & (ACCESS | Role.LOOP) && tree.where(each));
  const source = telling && quote(tree.where(telling));
  if (source !== undefined) lines.push(`line ${tree.where(telling).line}: ${source.trim()}`);
  for (const [verb, memories] of Object.entries({ reads, writes })) {
    const names = new Set([...memories].map((each) => aliases.get(each) ?? each));
    if (names.size) lines.push(`${verb} ${listed([...names], 5)}`);
  }
  let mark = changes ? "changed" : null;
  if (scene.kinds.get(op.id) === "added") mark = "added";
  return node(op.id, lines.map(clipped), { mark });
}
