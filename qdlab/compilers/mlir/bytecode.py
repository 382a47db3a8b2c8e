"""MLIR bytecode, as text."""

import time

from qdlab.compilers.adapter import Program
from qdlab.compilers.mlir.compiler import Compiler
from qdlab.errors import QdlabError
from qdlab.languages.mlir import process
from qdlab.languages.mlir.messages import Refused
from qdlab.options import Options
from qdlab.run.child import Died


def text_of(program: Program, options: Options) -> str:
    try:
        with process.borrow(time.monotonic() + options.timeout) as child:
            return Compiler(child, options.get("mlir_opt")).disassemble(program.contents())
    except (Refused, Died) as error:
        reason = error.diagnostics[0].message if isinstance(error, Refused) else f"MLIR {error.args[0]}"
        advice = "" if options.get("mlir_opt") else " For a dialect of your own, give your build with --mlir-opt."
        reason = reason.strip().partition("\n")[0][:300]
        raise QdlabError(f"{program.name} cannot be read as MLIR bytecode: {reason}.{advice}") from None
    except TimeoutError:
        raise QdlabError(f"{program.name} could not be read within --timeout.") from None
