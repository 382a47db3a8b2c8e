"""Every notebook runs, and says what its committed outputs say."""

import re
import runpy
import shutil
import tempfile
from pathlib import Path

import nbformat
import pytest
from nbclient.exceptions import CellExecutionError
from nbconvert import HTMLExporter

from qdlab.views import output, parcel, phrases

FOLDER = Path(__file__).parents[1] / "notebooks"
executed = runpy.run_path(str(FOLDER / "refresh.py"))["executed"]
each_notebook = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)


def traces(notebook):
    bundles = [each.get("data", {}) for cell in notebook.cells for each in cell.get("outputs", ())]
    return [parcel.unpack(data[output.MIME_TYPE]["trace"]) for data in bundles if output.MIME_TYPE in data]


def verdict(trace):
    return trace.verdict, trace.guilty and trace.guilty.name, [side.verdict for side in trace.sides]


def wording(trace):
    return [trace.message, *((kernel.message, phrases.advice(kernel)) for kernel in trace.kernels)]


@each_notebook
def test_it_runs_to_the_verdicts_that_it_shows(path, tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "notebooks")
    try:
        fresh = executed(path, folder)
    except CellExecutionError as error:
        if error.ename == "QdlabError" and "could not be fetched" in error.evalue:
            pytest.skip(error.evalue)
        raise
    advice = f"run: python notebooks/refresh.py notebooks/{path.name}"
    for now, committed in zip(traces(fresh), traces(nbformat.read(path, 4)), strict=True):
        assert verdict(now) == verdict(committed), advice
        if (now.version, now.ran_on) == (committed.version, committed.ran_on):  # a GPU or a release has its own words
            assert wording(now) == wording(committed), advice


@each_notebook
def test_its_links_stay_within_the_folder_that_jupyterlab_serves(path):
    """`jupyter lab notebooks/tour.ipynb` serves nothing above `notebooks/`."""
    text = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")
    for link in re.findall(r"\]\((?!https://)([^)#]+)", text):
        assert (FOLDER / link).is_file()
        assert (FOLDER / link).resolve().is_relative_to(FOLDER.resolve()), link


@each_notebook
def test_it_is_committed_with_outputs_that_read_anywhere(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    assert "widgets" not in notebook.metadata
    text = path.read_text("utf-8")
    assert not any(f"{folder}/" in text for folder in (FOLDER.parent, Path.home(), tempfile.gettempdir()))
    html, _ = HTMLExporter().from_notebook_node(notebook)
    assert len(re.findall('class="qd-summary', html)) == len(traces(notebook)) > 0
