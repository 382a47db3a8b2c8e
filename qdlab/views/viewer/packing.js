// The columns of `qdlab/ir/packing.py`. An *entry* is an index into them: one operation in one state.
// Listings stay typed arrays of entries, unpacked on first use, so that a large trace opens at once.

export const DEF = "\x01";
export const USE = "\x02";
export const NOWHERE = -1;
/** The bits of `Role` in `qdlab/ir/model.py`. */
export const Role = Object.freeze({
  CONSTANT: 1,
  DECOR: 2,
  LOOP: 4,
  BRANCH: 8,
  SECTION: 16,
  TASK: 32,
  READS: 64,
  WRITES: 128,
  POINTER: 256,
  BREAK: 512,
  CONTINUE: 1024,
  RETURN: 2048,
  LABEL: 4096,
  JUMP: 8192,
});

const MOST_LINES = 60_000_000;
const MOST_IN_A_STEP = 4_000_000;
const MOST_IDENTITIES = 1 << 24;
const WIDEST_INDENT = 4096;
// A name is itself if it is a number, and otherwise an index into `words`, counted down from -1.
const NAMELESS = -1;
const UNSET = -(2 ** 31);

function sums(differences) {
  const totals = new Int32Array(differences);
  for (let at = 1; at < totals.length; at++) totals[at] += totals[at - 1];
  return totals;
}

export class PackedIR {
  #packed;
  #listings = [];
  #extents = [];
  #words = [""];
  #tested = new Map();

  constructor(packed) {
    const texts = new Map();
    this.forms = packed.forms.map(([text, kind, role, memory = [], level = -1]) => {
      if (!texts.has(text)) texts.set(text, texts.size);
      const uses = text.split(USE).length - 1;
      return { text, kind, role, memory, level, shape: texts.get(text), uses, named: text.includes(DEF) };
    });
    this.locations = packed.locations.map(([file, line]) => ({ file, line }));
    this.id = sums(packed.ids);
    this.parent = sums(packed.parent);
    this.form = new Int32Array(packed.form);
    this.indent = new Int32Array(packed.indent);
    this.where = new Int32Array(packed.where);
    this.operands = new Int32Array(packed.operands);
    this.#packed = packed.listings;
    this.#index();
    this.#measure();
  }

  #index() {
    const count = this.id.length;
    if ([this.parent, this.form, this.indent, this.where].some((column) => column.length !== count)) {
      throw new Error("its columns differ in length");
    }
    this.role = new Uint16Array(count);
    this.named = new Uint8Array(count);
    this.firstOperand = new Int32Array(count + 1);
    this.identities = 0;
    for (let entry = 0, next = 0; entry < count; entry++) {
      const form = this.forms[this.form[entry]];
      const id = this.id[entry];
      if (!form || id < 0 || id >= MOST_IDENTITIES || this.indent[entry] >>> 0 > WIDEST_INDENT) {
        throw new Error("an operation is out of range");
      }
      if (next + form.uses > this.operands.length) throw new Error("operands are missing");
      for (const end = next + form.uses; next < end; next++) this.operands[next] = id - this.operands[next];
      this.role[entry] = form.role;
      this.named[entry] = form.named;
      this.firstOperand[entry + 1] = next;
      if (id >= this.identities) this.identities = id + 1;
    }
  }

  #measure() {
    let unread = 0;
    let total = 0;
    for (const [base, runs] of this.#packed) {
      const available = base < 0 ? 0 : this.#extents[base].length;
      const extent = { length: 0, first: unread };
      for (let at = 0; at < runs.length; at += 2) {
        const start = runs[at];
        const count = runs[at + 1];
        const fits = start < 0 ? (unread += count) <= this.id.length : start + count <= available;
        if (!Number.isInteger(count) || count < 0 || !fits) throw new Error("a run of lines is cut short");
        extent.length += count;
      }
      if ((total += extent.length) > MOST_LINES) throw new Error("it holds too many lines of IR");
      this.#extents.push(extent);
    }
  }

  lengthOf(parts) {
    const length = parts.reduce((sum, part) => sum + this.#extents[part].length, 0);
    if (length > MOST_IN_A_STEP) throw new Error("a step holds too many lines of IR");
    return length;
  }

  listing(index) {
    const chain = [];
    for (let at = index; at >= 0 && !this.#listings[at]; at = this.#packed[at][0]) chain.push(at);
    for (const at of chain.reverse()) this.#listings[at] = this.#unpack(at);
    return this.#listings[index];
  }

  /** Whether any line of these listings has a form that passes a test. The answers are kept, by the test. */
  holds(parts, test) {
    if (!this.#tested.has(test)) this.#tested.set(test, { passes: this.forms.map(test), answers: new Map() });
    const tested = this.#tested.get(test);
    if (!(tested.isPossible ??= tested.passes.includes(true))) return false;
    const search = (part) => this.listing(part).entries.some((entry) => tested.passes[this.form[entry]]);
    for (const part of parts) if (!tested.answers.has(part)) tested.answers.set(part, search(part));
    return parts.some((part) => tested.answers.get(part));
  }

  spell(name) {
    return name >= 0 ? String(name) : (this.#words[-1 - name] ?? "?");
  }

  #code(name) {
    if (/^(0|[1-9]\d{0,8})$/.test(name)) return Number(name);
    return name === "" ? NAMELESS : -this.#words.push(String(name));
  }

  #after(name) {
    if (name >= 0) return name + 1;
    return /^\d{1,9}$/.test(this.spell(name)) ? Number(this.spell(name)) + 1 : 0;
  }

  #unpack(index) {
    const [baseIndex, runs, renumbered, surprises] = this.#packed[index];
    const base = this.#listings[baseIndex];
    let { length, first: unread } = this.#extents[index];
    const entries = new Int32Array(length);
    const names = new Int32Array(length).fill(UNSET);
    for (const line in surprises) names[Number(line)] = this.#code(surprises[line]);
    for (let run = 0, line = 0, last = NAMELESS; run < runs.length; run += 2) {
      let source = runs[run];
      for (const end = line + runs[run + 1], copied = source >= 0; line < end; line++, source++) {
        const entry = (entries[line] = copied ? base.entries[source] : unread++);
        const given = names[line];
        let predicted = NAMELESS;
        if (copied && !renumbered) predicted = base.names[source];
        else if (this.named[entry])
          predicted = last = given === UNSET || given === NAMELESS ? this.#after(last) : given;
        if (given === UNSET) names[line] = predicted;
      }
    }
    return { entries, names };
  }
}
