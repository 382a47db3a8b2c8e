import nbclient
import nbformat

SCALE = """func.func @scale(%a: f32, %x: memref<?xf32>) -> index {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  affine.for %i = 0 to %n {
    %v = affine.load %x[%i] : memref<?xf32>
    %w = arith.mulf %a, %v : f32
    affine.store %w, %x[%i] : memref<?xf32>
  }
  return %n : index
}"""


def test_a_notebook():
    cells = [
        "%load_ext qdlab\nimport numpy as np, qdlab\nx = np.arange(6, dtype='f4'); size = 4",
        f"%%qdmlir --args 2,x[::2] --out n --passes 'affine-loop-tile{{tile-size=$size}}'\n{SCALE}",
        "print(x.tolist(), repr(n), qdlab.last().verdict, 'step 4' in qdlab.last().kernel().steps[-1].text)",
        f"%%qdmlir\n{SCALE.replace('mulf %a', 'mulf %b')}",
        f"%%qdmlir --args x,x\n{SCALE}",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook, timeout=120, allow_errors=True).execute()
    _, shown, checked, unparsed, refused = (cell.outputs for cell in notebook.cells)
    assert shown[0].text == "x = [0.0 4.0 8.0]\n3\n"
    assert "agrees" in shown[-1].data["text/html"]
    assert checked[0].text.startswith("[0.0, 1.0, 4.0, 3.0, 8.0, 5.0] np.int64(3) agrees True")
    quoted, caret, message = unparsed[-1].traceback
    assert quoted.startswith("    7 |") and caret.index("^") == quoted.index("%b") and "line 7" in message
    assert refused[-1].traceback == ["qdlab: `x` has rank 1, but %a is f32."]
