// Opens the `.qdtrace` form, as `qdlab/tracefile.py` does.

import { PackedIR } from "./packing.js";

const VERSION = 1;
const LARGEST_UNPACKED = 128 << 20;
const OMITTED = /left out|(were|was) checked|not (fit|executed|checked|judged|compared)|still be wrong/;

/** A file that is not opened. Its message is one sentence for the reader. */
export class Refusal extends Error {}

export function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const binary = atob(text.replace(/\s/g, ""));
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

/** The value in gzipped JSON. */
async function inflate(bytes) {
  if (bytes[0] !== 0x1f || bytes[1] !== 0x8b) throw new Refusal("This is not a qdlab trace.");
  // Small pieces go in, because a browser unpacks all of a piece before it hands any of it on.
  let offset = 0;
  const pull = (stream) =>
    offset < bytes.length ? stream.enqueue(bytes.subarray(offset, (offset += 1 << 15))) : stream.close();
  const reader = new ReadableStream({ pull }).pipeThrough(new DecompressionStream("gzip")).getReader();
  const pieces = [];
  for (let size = 0; ;) {
    const { value, done } = await reader.read().catch(() => {
      throw new Refusal("This trace is truncated or damaged; copy or save it again.");
    });
    if (done) break;
    if ((size += value.length) > LARGEST_UNPACKED) {
      reader.cancel();
      throw new Refusal(`This trace unpacks to more than ${LARGEST_UNPACKED >> 20} MB, so it was not opened.`);
    }
    pieces.push(value);
  }
  const decoder = new TextDecoder();
  try {
    return JSON.parse(pieces.map((piece) => decoder.decode(piece, { stream: true })).join(""));
  } catch {
    throw new Refusal("This is not a qdlab trace.");
  }
}

/** The trace, with its listings as `ir` and its arrays' bytes, in base64, as `blobs`. */
export async function load(bytes) {
  const file = await inflate(bytes);
  if (file?.format !== "qdtrace") throw new Refusal("This is not a qdlab trace.");
  if (file.version > VERSION) {
    throw new Refusal(
      `This trace has format version ${file.version}, and this qdlab reads up to ${VERSION}; upgrade qdlab to open it.`,
    );
  }
  const ir = new PackedIR(file.ir);
  for (const kernel of file.trace.kernels) {
    kernel.steps.forEach((step, at) => {
      const follows = step.parent === null || (Number.isInteger(step.parent) && step.parent >= 0 && step.parent < at);
      if (step.number !== at || !follows) throw new Error("its steps are out of order");
      ir.lengthOf(step.parts);
    });
    if (kernel.guilty !== null && !kernel.steps[kernel.guilty])
      throw new Error("it names a step that it does not hold");
  }
  return migrated({ caveat: "", sides: [], outcomes: [], skipped: [], ...file.trace, ir, blobs: file.blobs });
}

/** A kernel's message, less the sentence that ends every message of its trace. */
export function withoutCaveat({ message }, { caveat }) {
  return message.endsWith(caveat) ? message.slice(0, message.length - caveat.length).trim() : message;
}

/** The first release kept a kernel's omissions only in its message, after the first sentence. */
function migrated(trace) {
  for (const kernel of trace.kernels) {
    const message = withoutCaveat(kernel, trace).split(". ").slice(1).join(". ").trimEnd();
    if (kernel.verdict === "agrees" && OMITTED.test(message) && !kernel.omissions?.length)
      kernel.omissions = [{ kind: "other", message }];
  }
  return trace;
}

/** The step that this one's diff is against. Generated code is a side branch: it takes nothing from its parent. */
export function baseline(kernel, step) {
  const parent = kernel.steps[step.parent];
  return !parent || (parent.language !== step.language && !step.changes.removed) ? null : parent;
}

/** The step that a kernel opens on: the guilty one, the user's error or edit, or where two runs part. */
export function opening(kernel) {
  const faulty = kernel.verdict === "user-error" ? kernel.steps.find((step) => step.check === "undefined") : null;
  return kernel.guilty ?? kernel.divergence?.step ?? faulty?.number ?? kernel.edited ?? kernel.opens_at ?? 0;
}

/** The points of a run whose values the trace keeps: the divergence, and then its cause if that is elsewhere. */
export function partingsOf({ divergence }) {
  return [divergence?.effect, divergence?.cause].filter((parting) => parting?.snapshots?.length);
}

const splitSources = new WeakMap();

/** The lines of a source file; none if the trace lacks it. */
export function sourceLines({ sources }, file) {
  if (!splitSources.has(sources)) splitSources.set(sources, new Map());
  const split = splitSources.get(sources);
  if (!split.has(file))
    split.set(file, Object.hasOwn(sources, file) ? sources[file].trimEnd().split(/\r\n|\r|\n/) : []);
  return split.get(file);
}

export function sizeOf({ changes }) {
  return changes.removed + changes.added + changes.moved + changes.replaced;
}
