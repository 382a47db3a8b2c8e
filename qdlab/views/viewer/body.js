// One step's lines, indexed by identity.

import { DEF } from "./packing.js";

function linesOf(entries, ids, identities) {
  const lines = new Int32Array(identities).fill(-1);
  for (let line = 0; line < entries.length; line++) lines[ids[entries[line]]] = line;
  return lines;
}

export class Body {
  constructor(ir, step) {
    this.ir = ir;
    this.language = step?.language;
    this.length = ir.lengthOf(step?.parts ?? []);
    this.entries = new Int32Array(this.length);
    this.names = new Int32Array(this.length);
    let start = 0;
    for (const part of step?.parts ?? []) {
      const { entries, names } = ir.listing(part);
      this.entries.set(entries, start);
      this.names.set(names, start);
      start += entries.length;
    }
    /** The line of each identity, or -1. */
    this.lines = linesOf(this.entries, ir.id, ir.identities);
  }

  lineOf(id) {
    return this.lines[id] ?? -1;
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
