"""The folder for what qdlab fetches or builds once."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Final

_MOST_KEPT: Final = 2000
"""Files of one topic."""


def folder() -> Path:
    import platformdirs

    return Path(os.environ.get("QDLAB_CACHE") or platformdirs.user_cache_path("qdlab"))


def kept(topic: str, key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` gave for this key before, if that is still there. A cache that cannot be written is done without."""
    file = folder() / topic / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    with contextlib.suppress(OSError):
        return file.read_bytes()
    made = make()
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with open(draft := file.with_suffix(f".{os.getpid()}"), "wb") as stream:
            stream.write(made)
            stream.flush()
            os.fsync(stream)
        draft.replace(file)
        if len(files := list(os.scandir(file.parent))) > _MOST_KEPT:
            for old in sorted(files, key=lambda each: each.stat().st_atime)[: _MOST_KEPT // 2]:
                os.unlink(old)
    return made
