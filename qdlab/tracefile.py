"""The `.qdtrace` file: gzipped JSON, which is only ever data. `docs/format.md` describes it."""

import math
import os
import re
import secrets
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Final, cast

import msgspec
import numpy as np
from msgspec import Raw, Struct

from qdlab.errors import QdlabError
from qdlab.ir import packed_store, packing
from qdlab.ir.model import Listing
from qdlab.ir.packed_store import PackedStore
from qdlab.trace import Array, Blob, Omission, Step, Trace

FORMAT: Final = "qdtrace"
VERSION: Final = 1
LARGEST_UNPACKED: Final = 512 << 20
_OMITTED: Final = re.compile(r"left out|(were|was) checked|not (fit|executed|checked|judged|compared)|still be wrong")
_GZIP: Final = b"\x1f\x8b"
_DTYPES: Final = {"bool", *(f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64))}


class _Header(Struct):
    format: str
    version: int


class _File(_Header):
    ir: Raw
    blobs: list[bytes]
    trace: Raw


_Piece = PackedStore | tuple[tuple[Listing, Listing | None], ...]
"""Listings that are packed together. Those that no store has come each with the one that it follows."""


def with_bases(steps: Sequence[Step], start: int = 0) -> Iterator[tuple[Listing, Listing | None]]:
    """Each part that a step does not share with its parent, with the parent's part that it resembles."""
    for step in steps[start:]:
        earlier = steps[step.parent].parts if step.parent is not None else ()
        for at, part in enumerate(step.parts):
            if at >= len(earlier) or part is not earlier[at]:
                yield part, earlier[min(at, len(earlier) - 1)] if earlier else None


def _packed(piece: _Piece) -> packing.PackedIR:
    if isinstance(piece, PackedStore):
        return piece.packed()
    packer = packing.Packer()
    for listing, base in piece:
        packer.add(listing, base)
    return packer.packed


@lru_cache(maxsize=1)
def _head(pieces: tuple[_Piece, ...]) -> tuple[bytes, Any]:
    """The file as far as the end of its IR, and the compressor that goes on from there.

    A cell sends its trace twice, before the verdict and with it, and the IR is most of the work.
    """
    compressor = zlib.compressobj(wbits=31)
    head = msgspec.json.encode({"format": FORMAT, "version": VERSION, "ir": packing.joined(map(_packed, pieces))})
    return compressor.compress(memoryview(head)[:-1]), compressor


def dumps(trace: Trace) -> bytes:
    firsts: dict[PackedStore, int] = {}
    loose: dict[Listing, Listing | None] = {}
    count = 0
    for kernel in trace.kernels:
        for part, base in with_bases(kernel.steps):
            if part.stored is None:
                loose.setdefault(part, base)
            elif part.stored[0] not in firsts:
                firsts[part.stored[0]], count = count, count + len(part.stored[0])
    places = {listing: at for at, listing in enumerate(loose, count)}
    blobs: dict[bytes, int] = {}

    def index_of(shared: Listing | Blob) -> int:
        if isinstance(shared, Blob):
            return blobs.setdefault(shared.data, len(blobs))
        return firsts[shared.stored[0]] + shared.stored[1] if shared.stored else places[shared]

    body = Raw(msgspec.json.encode(trace, enc_hook=index_of))
    head, compressor = _head((*firsts, tuple(loose.items())))
    compressor = compressor.copy()
    rest = b"," + msgspec.json.encode({"blobs": list(blobs), "trace": body})[1:]
    return head + compressor.compress(rest) + compressor.flush()


def loads(data: bytes, name: str = "The trace") -> Trace:
    text = _inflate(data, name)
    try:
        header = msgspec.json.decode(text, type=_Header)
    except (msgspec.DecodeError, RecursionError):
        header = None
    if header is None or header.format != FORMAT:
        advice = "; if it is a log or a program, unpack it first" if name.endswith(".gz") else ""
        raise QdlabError(f"{name} is not a qdlab trace{advice}.")
    if header.version > VERSION:
        versions = f"format version {header.version}, and this qdlab reads up to {VERSION}"
        raise QdlabError(f"{name} has {versions}; upgrade qdlab to open it.")
    try:
        file = msgspec.json.decode(text, type=_File)
        listings = packed_store.unpack(msgspec.json.decode(file.ir, type=packing.PackedIR))
        tables: dict[type, Sequence[object]] = {Listing: listings, Blob: [Blob(blob) for blob in file.blobs]}

        def shared(kind: type, index: Any) -> object:
            return tables[kind][cast(int, index)]

        trace = msgspec.json.decode(file.trace, type=Trace, dec_hook=shared)
        _check(trace)
    except (msgspec.DecodeError, ValueError, IndexError, TypeError, RecursionError) as error:
        raise QdlabError(f"{name} is damaged ({error}).") from None
    _migrate(trace)
    return trace


def _migrate(trace: Trace) -> None:
    """The first release kept a kernel's omissions only in its message, after the first sentence."""
    for kernel in trace.kernels:
        rest = kernel.message.removesuffix(trace.caveat).partition(". ")[2].rstrip()
        if kernel.verdict == "agrees" and _OMITTED.search(rest) and not kernel.omissions:
            kernel.omissions = [Omission("other", rest)]


def _inflate(data: bytes, name: str) -> bytes:
    if not data.startswith(_GZIP):
        raise QdlabError(f"{name} is not a qdlab trace.")
    too_large = QdlabError(f"{name} unpacks to more than {LARGEST_UNPACKED >> 20} MB, so it was not opened.")
    inflater = zlib.decompressobj(wbits=31)
    try:
        text = inflater.decompress(data, LARGEST_UNPACKED + 1)
    except zlib.error:
        raise QdlabError(f"{name} is damaged (it does not unpack).") from None
    if len(text) > LARGEST_UNPACKED:
        raise too_large
    if not inflater.eof:
        raise QdlabError(f"{name} is truncated; copy or save it again.")
    return text


def _check(trace: Trace) -> None:
    """Hold what the types cannot say, so that no view trips over a damaged file."""
    if len(trace.sides) not in (0, 2):
        raise ValueError("a comparison has two sides")
    for kernel in trace.kernels:
        steps = range(len(kernel.steps))
        for at, step in enumerate(kernel.steps):
            if step.number != at or not (step.parent is None or 0 <= step.parent < at):
                raise ValueError("its steps are out of order")
        named = [kernel.guilty, kernel.opens_at, kernel.edited, kernel.divergence and kernel.divergence.step]
        named += [each.step for each in (*kernel.findings, *kernel.snapshots)]
        if any(step is not None and step not in steps for step in named):
            raise ValueError("it names a step that it does not hold")
        if any(not -1 <= loop.parent < at for at, loop in enumerate(kernel.loops)):
            raise ValueError("its loops do not nest")
        arrays = [array for launch in kernel.launches for v in launch.values for array in (v.before, v.after)]
        arrays += [array for launch in kernel.launches for array in launch.memory]
        arrays += [array for each in kernel.snapshots for held in each.held for array in (*held.gives, *held.takes)]
        if kernel.mismatch:
            arrays += (kernel.mismatch.expected_array, kernel.mismatch.actual_array)
        if not all(_fits(array) for array in arrays if array is not None):
            raise ValueError("an array does not match its shape")


def _fits(array: Array) -> bool:
    if array.dtype not in _DTYPES or min(array.shape, default=0) < 0 or min(array.every, default=1) < 1:
        return False
    return math.prod(array.kept_shape) * np.dtype(array.dtype).itemsize == len(array.blob.data)


def read(path: str | os.PathLike[str]) -> Trace:
    try:
        data = Path(os.path.expanduser(path)).read_bytes()
    except OSError as error:
        raise QdlabError(f"Cannot read {path}: {error.strerror}.") from None
    return loads(data, os.fspath(path))


def write_whole(path: str | os.PathLike[str], data: bytes) -> None:
    """Write a file so that it is never seen half written, and an older one is never lost to a failed write."""
    path = os.path.expanduser(path)
    target = Path(os.path.realpath(path))
    draft = target.parent / f".qdlab-{secrets.token_hex(4)}"
    try:
        if target.exists() and not target.is_file():
            Path(path).write_bytes(data)  # a pipe or a device cannot be replaced
        else:
            draft.write_bytes(data)
            draft.replace(target)
    except OSError as error:
        raise QdlabError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if draft.exists():
            draft.unlink()
