"""The engine's process. It parses, runs passes, makes PTX and executes, and may abort or spin without harm."""

import functools
import importlib
import re
import resource
from typing import Any

from qdlab.compilers.llvm import passes
from qdlab.errors import Elsewhere
from qdlab.run import ptx
from qdlab.run.child import channel_to_parent
from qdlab.run.sandbox import Sandbox


class _Compiler:
    def __init__(self) -> None:
        self._llvm: Any = importlib.import_module("llvmlite.binding")
        self._llvm.initialize_all_targets()
        self._llvm.initialize_all_asmprinters()
        self._machine = functools.cache(self._new_machine)
        self._module: Any = None
        self._text = ""

    def _new_machine(self, triple: str) -> Any:
        try:
            target = self._llvm.Target.from_triple(triple)
        except RuntimeError:
            target = self._llvm.Target.from_default_triple()
        return target.create_target_machine(cpu=f"sm_{ptx.DEFAULT_SM}" if triple.startswith("nvptx") else "")

    def version(self) -> str:
        return ".".join(map(str, self._llvm.llvm_version_info))

    def parse(self, text: str, name: str) -> str:
        """Without a data layout, passes would place an `i64` field where no 64-bit target does."""
        if not re.search(r'^\s*target\s+datalayout\s*=\s*"[^"]', text, re.MULTILINE):
            triple = re.search(r'^\s*target\s+triple\s*=\s*"([^"]*)"', text, re.MULTILINE)
            layout = self._machine(triple[1] if triple else "").target_data
            text = f'target datalayout = "{layout}" ' + re.sub(r'target\s+datalayout\s*=\s*""', "", text)
        self._open(text.replace(", inrange i32 ", ", i32 "))  # a hint in the vtables of clang 18 and older
        self._module.verify()
        self._module.name = name
        self._text = str(self._module).replace('source_filename = "<string>"\n', "")
        return self._text

    def _open(self, text: str) -> None:
        self._module = self._llvm.parse_assembly(text, self._llvm.create_context())

    def apply(self, text: str, name: str) -> tuple[str, str]:
        """The module after one pass, and what the verifier has against it."""
        if text != self._text:
            self._open(text)
            self._module.name = text.partition("\n")[0].removeprefix("; ModuleID = ").strip("'")
        llvm, self._text = self._llvm, ""
        options = llvm.create_pipeline_tuning_options(speed_level=passes.LEVELS.get(name, 2))
        builder = llvm.create_pass_builder(self._machine(self._module.triple), options)
        manager = builder.getModulePassManager() if name in passes.LEVELS else llvm.create_new_module_pass_manager()
        if name not in passes.LEVELS:
            getattr(manager, f"add_{passes.METHODS[name]}_pass")()
        manager.run(self._module, builder)
        self._text = str(self._module).replace('source_filename = "<string>"\n', "")
        try:
            self._module.verify()
        except RuntimeError as error:
            return self._text, str(error)
        return self._text, ""

    def ptx(self, text: str, sm: int) -> tuple[str | None, str]:
        return ptx.compile_or_explain(text, sm)


def serve(descriptor: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    channel, compiler, sandbox = channel_to_parent(descriptor), _Compiler(), Sandbox()
    while True:
        verb, arguments = channel.recv()
        try:
            channel.send((None, getattr(compiler if hasattr(compiler, verb) else sandbox, verb)(*arguments)))
        except (RuntimeError, UnicodeError) as error:
            channel.send((str(error), None))
        except Exception as error:
            channel.send((None, Elsewhere.of(error)))
