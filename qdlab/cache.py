"""The folder for what qdlab fetches or builds once."""

import os
from pathlib import Path


def folder() -> Path:
    import platformdirs

    return Path(os.environ.get("QDLAB_CACHE") or platformdirs.user_cache_path("qdlab"))
