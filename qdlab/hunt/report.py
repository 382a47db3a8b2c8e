"""A bug report for the compiler's tracker: Markdown, with the reduced program, its trace and its page beside it."""

import importlib.metadata
import io
import os
import platform
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qdlab import tracefile
from qdlab.compilers.reproducer import Reproducer
from qdlab.errors import QdlabError
from qdlab.execute.recorded import telling
from qdlab.hunt import bisection, reduction
from qdlab.hunt.bisection import Bisection
from qdlab.hunt.reduction import Reduction
from qdlab.observer import Progress
from qdlab.text import printable
from qdlab.trace import Trace
from qdlab.views import excerpt, page, phrases, sharing

_MOST_CHANGES = 12
_ARGUMENTS = "arguments.npz"


@dataclass(repr=False)
class Report:
    folder: Path | None
    """None if there was nothing to report."""
    markdown: str
    message: str
    interrupted: bool = False

    def summary(self) -> dict[str, Any]:
        return vars(self) | {"folder": self.folder and str(self.folder)}

    def __repr__(self) -> str:
        return self.message

    def _repr_markdown_(self) -> str | None:
        return f"{_prose(self.message)}\n\n---\n\n{self.markdown}" if self.folder else None


def _prose(message: str) -> str:
    """A message's code stays code, and nothing else in it is read as markup."""
    pieces = phrases.spans(" ".join(printable(message).split()))
    return "".join(
        f"`{piece}`" if code else re.sub(r"([\\`*<>&|$#~@!]|\b_|_\b|\](?=[(\[:]))", r"\\\1", piece)
        for piece, code in pieces
    )


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def _workaround(option: str | None, call: str) -> str:
    if option is None:
        return f"No `{call}` option was found that avoids it." if call else "No option was found that avoids it."
    code = f"{call}({option})" if call else option
    return f"A real run with `{code}` gives the right results."


def _arguments(reduced: Reduction) -> dict[str, Any]:
    """Of the launch that goes wrong. A Python program has its own."""
    kernel = reduced.trace.worst
    if reduced.reproducer.is_python or not kernel or not (wrong := telling(kernel)):
        return {}
    values = (value for launch in kernel.launches if launch.number == wrong[0] for value in launch.values)
    return {each.name: each.before.numpy() for each in values if each.before and not each.before.every}


def _packed(arguments: dict[str, Any]) -> bytes:
    np.savez_compressed(file := io.BytesIO(), *arguments.values())
    return file.getvalue()


def _markdown(reduced: Reduction, releases: Bisection | None, file: str, arguments: dict[str, Any]) -> str:
    trace, compiler = reduced.trace, reduced.reproducer.compiler
    kernel = trace.worst or trace.kernel()
    culprit = f"`{trace.guilty.name}`" if trace.guilty else "Code generation"
    action = "changes float results under `fast_math` in" if trace.verdict == "imprecise" else "miscompiles"
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    builds = [flag for flag in compiler.flags if flag.kind == "path" and reduced.reproducer.options.get(flag.name)]
    own = "".join(f" It was run with the reporter's own `{flag.spelled}`." for flag in builds)
    parts = [
        "# " + _prose(f"{culprit} {action} `{kernel.name}`"),
        _prose(trace.message),
        "## Versions",
        _prose(f"{phrases.ran_on(trace)} {system}, qdlab {importlib.metadata.version('qdlab')}.{own}"),
        "## Program",
        _fenced(reduced.source or "", compiler.fence),
    ]
    if arguments:
        listed = (f"{name} = {np.array2string(each, 100, threshold=32)}" for name, each in arguments.items())
        parts += [f"Its arguments, which `{_ARGUMENTS}` holds in this order:", _fenced("\n".join(listed), "text")]
    if kernel.mismatch:
        parts += ["## Expected and actual", _prose(phrases.mismatch(kernel.mismatch))]
        if trace.stdout and (reduced.reproducer.is_python or kernel.mismatch.launch == 1):
            parts += ["The program prints:", _fenced(trace.stdout[-2000:], "text")]
    if trace.guilty and (found := excerpt.of_guilty(trace, kernel, _MOST_CHANGES)):
        said = f"The IR gives the right results before {phrases.title(trace.guilty)}, and wrong ones after it."
        lines = [f"{line.sign} {line.text}" for line in found.lines]
        if found.left_out:
            lines.append(f"… {found.left_out} more changes")
        parts += ["## The guilty pass", _prose(said), _fenced("\n".join(lines), "diff")]
    if releases:
        parts += ["## Releases affected", _prose(releases.message), _fenced(repr(releases).rpartition("\n")[0], "text")]
    if (call := compiler.settings_call) is not None:
        parts += ["## Workaround", _prose(_workaround(kernel.workaround, call))]
    parts += [
        "## Attached",
        f"`{file}` is the program. `trace.html` steps through every pass, and so does `trace.qdtrace` in qdlab.",
    ]
    return "\n\n".join(parts) + "\n"


def _write(folder: Path, files: dict[str, bytes]) -> None:
    """All of them or none."""
    draft = None
    try:
        draft = Path(tempfile.mkdtemp(prefix=".qdlab-", dir=folder.parent))
        (draft / "report").mkdir()
        for name, data in files.items():
            (draft / "report" / name).write_bytes(data)
        os.rename(draft / "report", folder)
    except OSError as error:
        raise QdlabError(f"Cannot write {folder}: {error.strerror}.") from None
    finally:
        if draft:
            shutil.rmtree(draft, ignore_errors=True)


def report(
    reproducer: Reproducer, folder: Path, reduced: Reduction | None, progress: Progress, *, no_arrays: bool
) -> Report:
    """`reduced` is an earlier reduction of this very program, if there is one."""
    if not folder.parent.is_dir():
        raise QdlabError(f"Cannot write {folder}: its folder does not exist.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise QdlabError(f"{folder} is already there; choose another folder for the report.")
    reduced = reduced or reduction.reduce(reproducer, progress)
    if reduced.source is None:
        return Report(None, "", reduced.message.replace("to reduce", "to report"))
    can_bisect = reproducer.compiler.releases and not reduced.interrupted
    releases = bisection.bisect(reduced.reproducer, progress) if can_bisect else None
    file = f"reduced{reproducer.program.suffix}"
    arguments = {} if no_arrays else _arguments(reduced)
    markdown = _markdown(reduced, releases, file, arguments)
    trace: Trace = sharing.without_arrays(reduced.trace) if no_arrays else reduced.trace
    texts = {"report.md": markdown, file: reduced.source, "trace.html": page.render(trace)}
    files = {name: text.encode() for name, text in texts.items()} | {"trace.qdtrace": tracefile.dumps(trace)}
    _write(folder, files | ({_ARGUMENTS: _packed(arguments)} if arguments else {}))
    interrupted = reduced.interrupted or bool(releases and releases.interrupted)
    partly = ", as far as it got before the interrupt" if interrupted else ""
    message = f"The report is in `{folder}`{partly}. Nothing was sent."
    return Report(folder, markdown, message, interrupted)
