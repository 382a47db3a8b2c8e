// Chooses the rows of a diff that are drawn, and folds each unchanged run into one.

export const FOLD = -2;
const SHORTEST_FOLD = 3;

/**
 * What to draw, as columns: `left` and `right` are lines of the two steps or -1, and `row` is the diff's own row.
 * For a fold, `left` is `FOLD` and `right` counts the rows in it. `open` marks unchanged rows that must show.
 */
export function fold(diff, { unified, whole, open }) {
  const { left, right } = diff.rows;
  const { before, after } = diff;
  const kindAt = (row) => (left[row] >= 0 ? before[left[row]] : after[right[row]]);
  const shown = open ? open.slice() : new Uint8Array(left.length);
  // A small change leaves room for more of its surroundings.
  const context = Object.values(diff.changes).reduce((a, b) => a + b) <= 4 ? 8 : 3;
  let firstChange = -1;
  for (let row = 0, near = 0; row < left.length; row++) {
    if (!kindAt(row)) continue;
    if (firstChange < 0) firstChange = row;
    for (near = Math.max(near, row - context); near <= row + context && near < left.length; near++) shown[near] = 1;
  }
  if (whole || firstChange < 0) shown.fill(1);

  const columns = [0, 1, 2].map(() => new Int32Array(diff.old.length + diff.now.length));
  let count = 0;
  const put = (was, line, row) => ((columns[0][count] = was), (columns[1][count] = line), (columns[2][count++] = row));
  for (let row = 0, vacant = 0; row < left.length; row++) {
    if (!shown[row]) {
      const next = shown.indexOf(1, row);
      const end = next < 0 ? left.length : next;
      if (end - row >= SHORTEST_FOLD) {
        put(FOLD, end - row, row);
        [row, vacant] = [end - 1, count];
        continue;
      }
    }
    const was = left[row];
    const line = right[row];
    if (unified) {
      // A constant that only changed its place is shown once, where it is now.
      if (was >= 0 && (kindAt(row) || diff.now.lineOf(diff.old.id(was)) < 0)) put(was, -1, row);
      if (line >= 0) put(kindAt(row) ? -1 : was, line, row);
    } else if (was < 0 && vacant < count) {
      columns[1][vacant++] = line; // new lines stand beside the old ones that went
    } else {
      put(was, line, row);
      if (line >= 0) vacant = count;
    }
  }
  const [lefts, rights, rows] = columns.map((column) => column.subarray(0, count));
  return { count, left: lefts, right: rights, row: rows, firstChange: rows.findIndex((row) => row >= firstChange) };
}
