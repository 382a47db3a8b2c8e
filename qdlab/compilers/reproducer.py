"""A program that can be run again and again, with no effect on the notebook that it came from."""

import os
import tokenize
from dataclasses import dataclass, replace
from typing import Any, Protocol

from qdlab.compilers import Compiler, as_text, compiler_for
from qdlab.compilers.adapter import Program
from qdlab.compilers.options import changed
from qdlab.errors import QdlabError
from qdlab.observer import Progress
from qdlab.options import Options


@dataclass(frozen=True)
class Reproducer:
    program: Program
    options: Options

    @classmethod
    def of(cls, program: Program, options: Options) -> "Reproducer":
        if program.notebook:
            source = program.notebook.standalone(program.source or "")
            program = replace(program, source=source, notebook=None)
        program = as_text(program, options)
        variables = program.variables and dict(program.variables)
        return cls(replace(program, reads_stdin=False, writes_back=False, variables=variables), options.quiet)

    @property
    def compiler(self) -> Compiler:
        return compiler_for(self.program)

    @property
    def is_python(self) -> bool:
        return self.program.suffix == ".py"

    @property
    def source(self) -> str:
        if not self.is_python:
            return self.program.text()
        if self.program.source is not None:
            return self.program.source
        if self.program.path is None:
            raise QdlabError(f"Give the file that holds the kernel, and not -m {self.program.module}.")
        with tokenize.open(self.program.path) as file:
            return file.read()

    def under(self, **options: Any) -> "Reproducer":
        return replace(self, options=changed(self.options, options))

    def rewritten(self, source: str) -> "Reproducer":
        program = self.program
        home = os.path.dirname(program.path) if program.path else program.home
        name = f"reduced{program.suffix}"
        # Python would take the text of a source with no file from any file of its name.
        return replace(
            self,
            program=replace(program, name="<reduced>" if self.is_python else name, source=source, path=None, home=home),
        )


class Releases(Protocol):
    """Of a compiler that can be bisected."""

    OPTION: str
    """The one that chooses a release."""

    def finals(self, progress: Progress) -> tuple[list[str], bool]:
        """Oldest first, and whether the package index was reached."""
        ...

    def is_local(self, choice: object) -> bool: ...
