// The highlighting table: for each language, the pattern of each kind of token. The first that matches wins.

const string = /"(?:[^"\\]|\\.)*"/;
const number = /-?\b(?:0[xfd][\da-fA-F]+|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)\b/;
const word = /[A-Za-z_][\w.]*/;

const quadrants = {
  string,
  type: /<(?:[^<>\s-][^<>]*)>/,
  name: /[$@]\w+/,
  keyword: /\b(?:kernel|offloaded|body|for|in|range|(?:range|struct|mesh)_for|while|if|else|continue|break|return)\b/,
  operation: /(?<== |: )(?:(?:global|local|atomic|stack) )?[a-z_]\w*/,
  number,
  word,
};

const GRAMMARS = new Map(
  Object.entries({
    quadrants,
    "quadrants-frontend": quadrants,
    mlir: {
      comment: /\/\/.*/,
      string,
      name: /[%^@#][\w$.#-]+/,
      type: /![\w.]+|\b(?:[su]?i\d+|[bt]?f\d+(?:E\dM\d\w*)?|index|memref|tensor|vector|tuple|complex)\b|(?<=[\d?]x)[a-z]+\d*/,
      keyword: /\b(?:module|return|to|step|iter_args|else|do|attributes|affine_map|affine_set|true|false)\b/,
      operation: /[a-z_]\w*(?:\.\w+)+/,
      number: new RegExp(`${number.source}|\\d+(?=x)`),
      word: /(?<![\d?])[A-Za-z_]\w*/,
    },
    llvm: {
      comment: /;.*/,
      string,
      name: /[%@!#][\w$.-]+|^[\w$.-]+(?=:)/,
      type: /\b(?:i\d+|half|bfloat|float|double|ptr|void|label)\b/,
      keyword: /\b(?:define|declare|target|attributes|type|global|constant|br|switch|ret|unreachable|to|align)\b/,
      operation: /(?<== |^\s*)(?:tail )?[a-z_]+\b/,
      number,
      word,
    },
    ptx: {
      comment: /\/\/.*/,
      string,
      name: /[%$][\w$.]+/,
      keyword: /(?<![\w])\.(?![subf]\d|pred)[a-z_]+/,
      type: /\.(?:[subf]\d+|pred)\b/,
      operation: /(?<=^\s*(?:@\S+\s+)?)[a-z]\w*/,
      number,
      word: /[A-Za-z_]\w*/,
    },
    sass: {
      comment: /\/\*.*?\*\/|\/\/.*/,
      operation: /(?<=\*\/\s+(?:@\S+\s+)?)[A-Z]\w*/,
      name: /\b(?:U?[RP](?:\d+|Z|T)|B\d+|SR_[\w.]+)\b|\.L_\w+|^[\w$.]+(?=:)/,
      keyword: /\.target|\b(?:c|desc)(?=\[)/,
      type: /\.(?:[A-Za-z]\w*|(?<=[A-Z]\d*\.)\d+)/,
      number,
      word: /[A-Za-z_]\w*/,
    },
    // x86-64 in AT&T's syntax, and AArch64, where `#` starts a number and not a comment.
    asm: {
      comment: /\/\/.*|#(?![-\d]).*/,
      string,
      name: /^[\w$.]+(?=:)|\.L[\w$.]+|%\w+|\b(?:[xwbhsdqvzp]\d{1,2}|[xw]zr|sp)\b/,
      keyword: /(?<=^\s*)\.\w+/,
      operation: /(?<=^\s*(?:(?:lock|rep\w*)\s+)?)[a-z][\w.]*/,
      type: /\.\d*[bhsdq]\b/,
      number: new RegExp(`[$#]?(?:${number.source})`),
      word: /[A-Za-z_]\w*/,
    },
    // The sources that debug info names: C, C++, CUDA and Rust.
    c: {
      comment: /\/\/.*|\/\*.*?(?:\*\/|$)/,
      string: /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'/,
      keyword:
        /^\s*#\s*\w+|\b(?:__\w+__|as|break|case|class|const|continue|do|else|enum|extern|fn|for|goto|if|impl|in|inline|let|loop|match|mut|pub|restrict|return|sizeof|static|struct|switch|template|typedef|typename|unsafe|use|volatile|while)\b/,
      type: /\b(?:auto|bool|char|double|float|int|long|short|(?:un)?signed|void|\w+_t|[iuf](?:8|16|32|64|128|size))\b/,
      operation: /[A-Za-z_]\w*(?=\()/,
      number: new RegExp(`${number.source.slice(0, -2)}\\w*`),
      word: /[A-Za-z_]\w*/,
    },
    python: {
      comment: /#.*/,
      string: /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/,
      type: /^\s*@[\w.]+/,
      keyword:
        /\b(?:and|as|assert|break|class|continue|def|elif|else|for|from|if|import|in|is|lambda|not|or|pass|return|while|with|None|True|False)\b/,
      operation: /[A-Za-z_]\w*(?=\()/,
      number,
      word: /[A-Za-z_]\w*/,
    },
  }),
);

const LONGEST_HIGHLIGHTED = 2000;
const patterns = new Map();

function patternOf(language) {
  // A `value` is a hole of a form, with its sigil.
  const rules = Object.entries({ value: /[$%^]?[\x01\x02]/, ...GRAMMARS.get(language) });
  return new RegExp(rules.map(([kind, rule]) => `(?<${kind}>${rule.source})`).join("|"), "g");
}

/** A line as `[kind, text]` pieces; plain text has no kind. A very long line is cut short. */
export function tokens(language, line) {
  if (!patterns.has(language)) patterns.set(language, patternOf(language));
  const text = line.length > LONGEST_HIGHLIGHTED ? `${line.slice(0, LONGEST_HIGHLIGHTED)}…` : line;
  const pieces = [];
  let end = 0;
  for (const match of text.matchAll(patterns.get(language))) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    if (kind === "word") continue;
    if (match.index > end) pieces.push([null, text.slice(end, match.index)]);
    pieces.push([kind, match[0]]);
    end = match.index + match[0].length;
  }
  return end < text.length ? [...pieces, [null, text.slice(end)]] : pieces;
}
