"""Compile instrumented LLVM IR, unoptimised, and run it. Each run is a fork, which can stop at any depth by exiting.

LLVM itself may abort, so this too belongs in a child process.
"""

import ctypes
import importlib
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Final, NoReturn

from qdlab.errors import own_bug
from qdlab.run import gathering, image, printf
from qdlab.run.grid import Grid
from qdlab.run.image import Image, Report, Request, Site, Snapshot
from qdlab.run.launch import Launch, Result, Shape

_WORD: Final = ctypes.c_uint64
_FOUR_WORDS: Final = ctypes.CFUNCTYPE(_WORD, _WORD, _WORD, _WORD, _WORD)
_DATA, _SIZE, _MODE, _, _WRITER, _READER, _BORN = range(7)
_JUNK: Final = (0, (1 << 64) - 1, 0x5555555555555555)
_LIMITS: Final = {
    3: ("endless", "is still running{at} after {work:,} loop iterations and calls"),
    4: ("endless", "recurses more than 100,000 calls deep{at}"),
    5: ("unknown", "allocates more than 2 GB, or a million objects,{at}"),
    6: ("undefined", "frees{at} what `malloc` did not give, or frees it twice"),
    7: ("race", "has a data race{at}: a thread reads and then writes what another thread has written"),
}
_STACK: Final = 256 << 20
_MOST_PRINTED: Final = 4 << 20
_MOST_BLOCKS: Final = 1 << 20
_MOST_THREADS: Final = 1024
_WATCHED_LAUNCHES: Final = 32


class Sandbox:
    def __init__(self) -> None:
        self._llvm: Any = importlib.import_module("llvmlite.binding")
        self._llvm.initialize_native_target()
        self._llvm.initialize_native_asmprinter()
        self._runtime = self._compile([Path(__file__).with_suffix(".ll").read_text()], 1)
        for line in image.DECLARATIONS.strip().splitlines():
            name = line[line.index("@") + 1 : line.index("(")]
            self._llvm.add_symbol(name, self._runtime.get_function_address(name))
        self._loaded: dict[int, tuple[Any, Image]] = {}
        self._running: tuple[int, Connection] | None = None

    def _compile(self, texts: list[str], level: int) -> Any:
        llvm = self._llvm
        machine = llvm.Target.from_default_triple().create_target_machine(
            features=llvm.get_host_cpu_features().flatten(), opt=level, reloc="pic", codemodel="small"
        )
        context, head = llvm.create_context(), f'target datalayout = "{machine.target_data}"\n'
        module, *others = [llvm.parse_assembly(head + text, context) for text in texts]
        for other in others:
            module.link_in(other)
        module.verify()
        if level:
            builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=level))
            builder.getModulePassManager().run(module, builder)
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return engine

    def load(self, key: int, made: Image) -> None:
        self._loaded[key] = self._compile(made.modules, 0), made

    def forget(self) -> None:
        self._end()
        self._loaded.clear()

    def run(self, key: int, request: Request) -> Report | Launch:
        """After a Launch, the run waits for `resume`."""
        self._end()
        engine, made = self._loaded[key]

        def symbol(name: str) -> int:
            return engine.get_global_value_address(name) or self._runtime.get_global_value_address(name)

        ours, theirs = Pipe()
        if (child := os.fork()) == 0:
            try:
                threading.stack_size(_STACK)
                thread = threading.Thread(target=_Run(made, request, symbol, theirs).start)
                thread.start()
                thread.join()
            finally:
                os._exit(1)
        theirs.close()
        self._running = child, ours
        return self.resume(None)

    def resume(self, result: Result | None) -> Report | Launch:
        assert self._running
        try:
            if result:
                self._running[1].send(result)
            answer = self._running[1].recv()
        except (EOFError, OSError):
            status = self._end(kills=False)
            how = signal.Signals(-status).name if status < 0 else "an error"
            return Report(Site(-1, "unknown", f"crashes with {how}"))
        if isinstance(answer, Report):
            self._end()
        return answer

    def _end(self, *, kills: bool = True) -> int:
        """Gives the exit status of the run, if there was one."""
        if self._running is None:
            return 0
        (child, channel), self._running = self._running, None
        if kills:
            os.kill(child, signal.SIGKILL)
        channel.close()
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


class _Run:
    def __init__(self, made: Image, request: Request, symbol: Callable[[str], int], pipe: Connection) -> None:
        self._image, self._request, self._symbol, self._pipe = made, request, symbol, pipe
        self._report = Report()
        self._printed: list[str] = []
        self._printed_size = 0
        calloc = ctypes.CDLL(None).calloc
        calloc.restype, calloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t] * 2
        self._objects: Any = (_WORD * 7 * image.MOST_OBJECTS).from_address(calloc(image.MOST_OBJECTS, 56))
        self._writes = _WORD.from_address(calloc(1 << 20, 24))
        self._noted = ctypes.create_string_buffer(len(made.sites))
        self._words: Any = (_WORD * image.MOST_ARGUMENTS).from_address(symbol("qd.words"))
        self._callback = _FOUR_WORDS(self._answer)
        self._fuel = ctypes.c_int64.from_address(symbol("qd.fuel"))
        self._grid = Grid(symbol, request.order, has_barriers=made.has_waits)
        self._names = dict(enumerate((each.name for each in made.variables), 1))
        self._buffers: list[int] = []
        self._at_launch: list[tuple[bytes, bytes]] = []
        self._is_starting = bool(request.kernel)
        hosts = {each.name: number for number, each in enumerate(made.variables, 1) if each.side == "host"}
        self._twins = [
            (each, hosts[each.name], number)
            for number, each in enumerate(made.variables, 1)
            if each.side == "device" and each.name in hosts and not (each.is_constant or each.is_shared)
        ]
        self._shared = [number for number, each in enumerate(made.variables, 1) if each.is_shared]

    def start(self) -> None:
        request = self._request
        settings = {"objects": ctypes.addressof(self._objects), "noted": ctypes.addressof(self._noted)}
        settings |= {"fuel": request.most_work, "junk": _JUNK[request.junk], "only": request.only}
        settings |= {"units": request.jitter, "random": request.seed}
        settings["writes"] = ctypes.addressof(self._writes) if request.watches_races else 0
        settings["python"] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        for name, value in settings.items():
            _WORD.from_address(self._symbol(f"qd.{name}")).value = value
        create = _FOUR_WORDS(self._symbol("qd.create"))
        for each in self._image.variables:
            row = self._objects[create(each.size, 2 if each.is_constant else 1, 0, 0)]
            if each.symbol:
                ctypes.memmove(row[_DATA], self._symbol(each.symbol), each.size)
        for name, data in request.buffers:
            self._buffers.append(number := create(len(data), 1, 0, 0))
            self._names[number] = name
            self._write(number, data)
        for number, each in enumerate(self._image.variables, 1):
            self._objects[number][_MODE] *= each.is_known
        ctypes.CFUNCTYPE(None)(self._symbol("qd.start"))()
        self._enter()

    def _enter(self) -> NoReturn:
        self._is_starting = False
        ctypes.CFUNCTYPE(None)(self._symbol(image.ENTRY))()
        self._finish(None)

    def _read(self, number: int) -> bytes:
        return ctypes.string_at(self._objects[number][_DATA], self._objects[number][_SIZE])

    def _write(self, number: int, data: bytes) -> None:
        ctypes.memmove(self._objects[number][_DATA], data, min(len(data), self._objects[number][_SIZE]))

    def _finish(self, stop: Site | None) -> NoReturn:
        self._note_stale()
        report = self._report
        report.stop, report.printed = stop, "".join(self._printed)
        report.work = self._request.most_work - self._fuel.value
        report.buffers = [self._read(number) for number in self._buffers]
        report.undefined = [site for site, mark in enumerate(self._noted.raw) if mark]
        self._pipe.send(report)
        os._exit(0)

    def _answer(self, reason: int, number: int, pointer: int, size: int) -> int:
        site = self._image.sites[number]
        try:
            if reason == 0:
                return getattr(self, f"_serve_{site.kind}")(site) or 0
            if reason == 2:
                return self._refuse(site, pointer, size)
        except printf.Unprintable as error:
            self._finish(Site(site.line, "unknown", f"prints with `{error}`{{at}}"))
        except Exception as error:  # ctypes would swallow it, and the program would run on
            self._finish(Site(site.line, "unknown", f"stops{{at}}: {own_bug(error, 'serving a call')}"))
        kind, text = _LIMITS.get(reason, site[1:])
        return self._finish(Site(site.line, kind, text.replace("{work:,}", f"{self._request.most_work:,}")))

    def _refuse(self, site: Site, pointer: int, count: int) -> NoReturn:
        number, offset = image.located(pointer)
        size, mode, kind = self._objects[number][_SIZE], self._objects[number][_MODE], "undefined"
        verb = {"read": "reads", "write": "writes"}.get(site.kind, "accesses")
        name = f"`{self._names[number]}`" if number in self._names else "an allocation"
        if not number:
            text = f"{verb} through a {'null' if pointer < 4096 else 'wild'} pointer{{at}}"
        elif not mode and number in self._names:
            kind, text = "unknown", f"{verb} {name}{{at}}, which another module defines"
        elif not mode:
            text = f"{verb} memory{{at}} that was freed, or whose function has returned"
        elif 0 <= offset <= size - count:
            text = f"writes the constant {name}{{at}}"
        elif count and not offset % count and not size % count:
            text = f"{verb} element {offset // count} of {name}{{at}}, which has {size // count}"
        else:
            text = f"{verb} {count} bytes at offset {offset} of {name}{{at}}, which has {size}"
        self._finish(Site(site.line, kind, text))

    def _bytes_at(self, site: Site, pointer: int, count: int) -> bytes:
        number, offset = image.located(pointer)
        row = self._objects[number]
        if not row[_MODE] or not 0 <= offset <= row[_SIZE] - count:
            self._refuse(site, pointer, count)
        return ctypes.string_at(row[_DATA] + offset, count)

    def _string(self, site: Site, pointer: int) -> str:
        found = bytearray()
        while (byte := self._bytes_at(site, pointer + len(found), 1)) != b"\0":
            found += byte
        return found.decode("latin-1")

    def _print(self, site: Site, text: str) -> int:
        self._printed.append(text)
        self._printed_size += len(text)
        if self._printed_size > _MOST_PRINTED:
            self._finish(Site(site.line, "endless", "prints more than 4 MB{at}"))
        return len(text)

    def _format(self, site: Site, take: Callable[[int], int]) -> int:
        template = self._string(site, self._words[0])
        return self._print(site, printf.formatted(template, take, lambda pointer: self._string(site, pointer)))

    def _serve_printf(self, site: Site) -> int:
        words = iter(self._words[1:])
        return self._format(site, lambda _: next(words))

    def _serve_vprintf(self, site: Site) -> int:
        """CUDA's, whose arguments lie in one buffer, each aligned to its size."""
        end = self._words[1]

        def take(size: int) -> int:
            nonlocal end
            end += -end % size + size
            return int.from_bytes(self._bytes_at(site, end - size, size), "little")

        return self._format(site, take)

    def _serve_puts(self, site: Site) -> int:
        return self._print(site, self._string(site, self._words[0]) + "\n")

    def _serve_putchar(self, site: Site) -> int:
        self._print(site, chr(self._words[0] & 255))
        return self._words[0] & 255

    def _serve_strlen(self, site: Site) -> int:
        return len(self._string(site, self._words[0]))

    def _serve_exit(self, _: Site) -> None:
        self._report.results = [self._words[0]]
        self._finish(None)

    def _serve_barrier(self, _: Site) -> None:
        self._fuel.value = max(self._fuel.value - self._request.wait_cost, 1)
        self._grid.barrier()

    def _serve_shuffle(self, site: Site) -> int:
        self._fuel.value = max(self._fuel.value - 2 * self._request.wait_cost, 1)
        value, valid = self._grid.shuffle(site.text, *self._words[:3])
        return value | valid << 32

    def _serve_lane(self, _: Site) -> int:
        return self._grid.thread & 31

    def _serve_input(self, _: Site) -> int:
        at: int = self._words[0]
        word = self._request.words[at]
        return image.address(self._buffers[word]) if at in self._request.pointers else word

    def _serve_result(self, _: Site) -> None:
        self._report.results.append(self._words[0])

    def _serve_entry(self, site: Site) -> None:
        self._launch(site, self._request.kernel, self._words[0], self._request.grid, self._request.block)

    def _serve_launch(self, site: Site) -> None:
        if self._is_starting and site.text == self._request.kernel:
            self._enter()
        count, thread, grid, block = self._words[:4]
        arguments = self._words[4 : 4 + count]
        self._launch(site, site.text, thread, (grid, 1, 1), (block, 1, 1))
        if self._report.launches <= _WATCHED_LAUNCHES:
            for at, pointer in enumerate(arguments):
                self._snapshot(site.text, at, pointer)

    def _launch(self, site: Site, kernel: str, thread: int, grid: Shape, block: Shape) -> None:
        blocks, threads = (x * y * z for x, y, z in (grid, block))
        if not 0 < threads <= _MOST_THREADS or not 0 < blocks < 1 << 31:
            text = (
                f"launches{{at}} a grid of {ctypes.c_int64(blocks).value} and blocks of {ctypes.c_int64(threads).value}"
            )
            self._finish(Site(site.line, "undefined", f"{text}; CUDA needs 1 or more, and blocks of at most 1024"))
        if blocks > _MOST_BLOCKS and not self._request.hands_over:
            self._finish(Site(site.line, "unknown", "launches more than a million blocks{at}"))
        self._report.launches += 1
        self._report.shapes.setdefault(kernel, (grid, block))
        for variable, host, device in self._twins:
            if variable.is_copied:
                self._write(device, self._read(host))
            self._objects[device][_READER] = 0
        self._at_launch = [(self._read(host), self._read(device)) for _, host, device in self._twins]
        if self._request.hands_over:
            self._hand_over(site, kernel, thread, grid, block)
        else:
            self._grid.launch(thread, grid, block, self._new_block)
        self._note_stale()
        for (variable, host, device), (_, was) in zip(self._twins, self._at_launch, strict=True):
            if variable.is_copied and self._read(device) != was:
                self._write(host, self._read(device))

    def _hand_over(self, site: Site, kernel: str, thread: int, grid: Shape, block: Shape) -> None:
        passed = next(each for name, each in self._image.threads.items() if self._symbol(name) == thread)
        given = [ctypes.string_at(self._symbol(each.symbol), each.size) for each in passed]
        given = [
            self._bytes_at(site, int.from_bytes(data, "little"), each.copied) if each.copied else data
            for each, data in zip(passed, given, strict=True)
        ]
        variables = {
            number: each.name
            for number, each in enumerate(self._image.variables, 1)
            if each.side == "device" and each.is_known and not (each.is_constant or each.is_shared)
        }
        parameters, buffers = gathering.gather(
            given, variables, lambda number: self._read(number) if self._objects[number][_MODE] else None
        )
        self._pipe.send(Launch(kernel, grid, block, 0, parameters, list(buffers.values()), stores_pointers=True))
        result: Result = self._pipe.recv()
        addresses = [image.address(number) for number in buffers]
        for number, region in zip(buffers, result.buffers, strict=True):
            self._write(number, region.placed(addresses))
            data, size = self._objects[number][:2]
            ctypes.memset(data + size, 0, size)  # a device does not say what it left unwritten
        self._print(site, result.printed.decode("latin-1"))

    def _note_stale(self) -> None:
        for (variable, _, device), values in zip(self._twins, self._at_launch, strict=False):
            if values[0] != values[1] and self._objects[device][_READER]:
                self._report.stale.setdefault(variable.name, values)

    def _new_block(self, now: int) -> None:
        for number in self._shared:
            data, size = self._objects[number][:2]
            ctypes.memset(data + size, 1, size)
            self._objects[number][_BORN] = now

    def _snapshot(self, kernel: str, argument: int, pointer: int) -> None:
        """A small object that holds a pointer is taken for the header of a list, and that pointer is followed."""
        number = image.located(pointer)[0]
        if self._objects[number][_MODE] and self._objects[number][_SIZE] <= 32:
            data = self._read(number)
            words = (int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data), 8))
            number = next((found for word in words if (found := image.located(word)[0])), number)
        row = self._objects[number]
        if row[_MODE] and 1 not in ctypes.string_at(row[_DATA] + row[_SIZE], row[_SIZE]):
            kind = self._image.sites[int(row[_WRITER])].text
            self._report.snapshots.append(Snapshot(self._report.launches, kernel, argument, kind, self._read(number)))
