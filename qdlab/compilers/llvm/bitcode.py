"""LLVM bitcode, as text."""

import time

from qdlab.compilers.adapter import Program
from qdlab.compilers.llvm import programs
from qdlab.compilers.llvm.stepping import Opt
from qdlab.errors import QdlabError
from qdlab.languages.llvm import process
from qdlab.options import Options
from qdlab.run.child import Died


def text_of(program: Program, options: Options) -> str:
    try:
        with process.borrow(time.monotonic() + options.timeout) as child:
            if options.get("opt") is None:
                return child.call(process.SERVER + "disassemble", program.contents(), program.name)
            opt = Opt(programs.named(options.get("opt")).path)
            return child.call("qdlab.compilers.llvm.stepping.opened", opt, program.contents())
    except (process.Refused, Died) as error:
        advice = "" if options.get("opt") else " If a later LLVM wrote it, give that release's opt with --opt."
        raise QdlabError(f"{program.name} cannot be read as LLVM bitcode: {process.reason(error)}.{advice}") from None
    except TimeoutError:
        raise QdlabError(f"{program.name} could not be read within --timeout.") from None
