"""Run notebooks and store their outputs: `python notebooks/refresh.py [NOTEBOOK ...]`, by default all of them."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

_WIDGET = "application/vnd.jupyter.widget-view+json"


def executed(path: Path, folder: Path) -> nbformat.NotebookNode:
    """The notebook, run in `folder`, with nothing that only a live kernel can show."""
    notebook = nbformat.read(path, 4)
    options = {"timeout": 600, "record_timing": False, "store_widget_state": False, "coalesce_streams": True}
    NotebookClient(notebook, resources={"metadata": {"path": str(folder)}}, **options).execute()
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop(_WIDGET, None)
    notebook.metadata.language_info.pop("version", None)
    return notebook


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb"))):
        nbformat.write(executed(path, path.parent), path)
        print(f"{path}: {path.stat().st_size // 1000} kB")
