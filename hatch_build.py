"""Build the JupyterLab extension into the wheel. Where that cannot be done, build the rest and say what is lacking."""

import gzip
import hashlib
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

INSTALLED_AT = "share/jupyter/labextensions/qdlab-jupyterlab"
GRAPHVIZ = "qdlab/views/graphviz.js.gz"
LONGEST_COMMAND = 300
LACKING = (
    "qdlab is built without its JupyterLab extension, because {reason}. The magics, the widget and --html all work. "
    "Stepping through a saved output with no kernel, opening .qdtrace files, and MLIR and LLVM highlighting do not, "
    "and an exported page draws its graphs in one column. "
    "To get them, install Node.js 20.19 or later and then install qdlab again."
)


class ExtensionHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        extension = Path(self.root, "extensions", "jupyterlab")
        if reason := build(extension, Path(self.root, "qdlab", "views", "viewer"), Path(self.root, GRAPHVIZ)):
            self.app.display_warning(LACKING.format(reason=reason))
        else:
            build_data["shared_data"][str(extension / "labextension")] = INSTALLED_AT
            build_data["artifacts"].append(GRAPHVIZ)


def build(extension: Path, viewer: Path, graphviz: Path) -> str | None:
    """Bring `labextension`, and the exported page's copy of Graphviz, up to date; or say why that cannot be done."""
    sources = sorted([*extension.glob("*.json"), *extension.glob("src/*"), *viewer.glob("*.*")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    stamp = extension / "labextension" / "sources.sha256"
    if stamp.exists() and stamp.read_text() == digest and graphviz.exists():
        return None
    npm = shutil.which("npm")
    if npm is None or shutil.which("node") is None:
        return "node and npm are not both on the PATH"
    for words in (["ci", "--ignore-scripts"], ["run", "build"]):
        command = f"`npm {' '.join(words)}`"
        try:
            done = subprocess.run([npm, *words], cwd=extension, capture_output=True, text=True, timeout=LONGEST_COMMAND)
        except subprocess.TimeoutExpired:
            return f"{command} took more than {LONGEST_COMMAND} s"
        if done.returncode:
            return f"{command} failed:\n{(done.stdout + done.stderr).strip()[-2000:]}\n"
    # It names folders of the machine that built it, and nothing reads it.
    (extension / "labextension" / "build_log.json").unlink(missing_ok=True)
    module = extension / "node_modules" / "@viz-js" / "viz" / "dist" / "viz.js"
    graphviz.write_bytes(gzip.compress(module.read_bytes(), mtime=0))
    stamp.write_text(digest)
    return None
