// One step's lines, indexed by identity.

import { DEF } from "./packing.js";

/** The line of each identity, plus one. Most identities are absent, and memory that stays zero costs nothing. */
function indexOf(entries, ids, identities) {
  const index = new Int32Array(identities);
  for (let line = 0; line < entries.length; line++) index[ids[entries[line]]] = line + 1;
  return index;
}

function joined(columns, length) {
  if (columns.length === 1) return columns[0];
  const whole = new Int32Array(length);
  let start = 0;
  for (const column of columns) {
    whole.set(column, start);
    start += column.length;
  }
  return whole;
}

export class Body {
  #index;

  constructor(ir, step) {
    this.ir = ir;
    this.language = step?.language;
    const parts = step?.parts ?? [];
    this.length = ir.lengthOf(parts);
    const column = (name) => parts.map((part) => ir.listing(part)[name]);
    this.entries = joined(column("entries"), this.length);
    this.names = joined(column("names"), this.length);
    this.#index = indexOf(this.entries, ir.id, ir.identities);
  }

  /** Or -1. */
  lineOf(id) {
    return (this.#index[id] ?? 0) - 1;
  }

  id(line) {
    return this.ir.id[this.entries[line]];
  }

  form(line) {
    return this.ir.forms[this.ir.form[this.entries[line]]];
  }

  indent(line) {
    return this.ir.indent[this.entries[line]];
  }

  /** An index into `ir.locations`, or -1. */
  where(line) {
    return this.ir.where[this.entries[line]];
  }

  operands(line) {
    const entry = this.entries[line];
    return this.ir.operands.subarray(this.ir.firstOperand[entry], this.ir.firstOperand[entry + 1]);
  }

  nameOf(id) {
    const line = this.lineOf(id);
    return line < 0 ? "?" : this.ir.spell(this.names[line]);
  }

  /** The lines that use a value. */
  users(id) {
    const { operands, firstOperand } = this.ir;
    const found = [];
    for (let line = 0; line < this.length; line++) {
      const entry = this.entries[line];
      for (let at = firstOperand[entry]; at < firstOperand[entry + 1]; at++) {
        if (operands[at] === id && found.at(-1) !== line) found.push(line);
      }
    }
    return found;
  }

  /** The compiler's own text. */
  text(line) {
    const operands = this.operands(line);
    let used = 0;
    const name = (hole) => (hole === DEF ? this.ir.spell(this.names[line]) : this.nameOf(operands[used++]));
    return " ".repeat(this.indent(line)) + this.form(line).text.replace(/[\x01\x02]/g, name);
  }

  wholeText() {
    return Array.from(this.entries, (_, line) => `${this.text(line)}\n`).join("");
  }
}
