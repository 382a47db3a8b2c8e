"""What the hooks are asked to do, wherever they run."""

import math
from typing import Final

from qdlab.compilers.python.messages import Invocation
from qdlab.compilers.quadrants import releases
from qdlab.compilers.quadrants.destination import Destination
from qdlab.compilers.quadrants.messages import Allowance, Request
from qdlab.compilers.quadrants.skipping import Skipping
from qdlab.options import Options

_SLOWDOWN: Final = 4
_LEAST_ALLOWANCE: Final = 60.0
"""Every launch is checked until that has cost so many times the program's own time, and at least so many seconds."""


def request_for(invocation: Invocation, options: Options, destination: Destination, version: str) -> Request:
    """`version` is what the package says of itself."""
    if releases.is_local(options.get("quadrants")):
        version += releases.LOCAL
    settings = [(options.get("init") or "").rstrip(", "), *Skipping(options.skip, version).options]
    least = math.inf if options.launches == "all" else _LEAST_ALLOWANCE
    return Request(
        **vars(invocation),
        version=version,
        kernel=options.kernel,
        arch=destination.arch,
        init=", ".join(filter(None, settings)),
        budget=0 if options.no_check else int(options.budget * (1 << 20)),
        allowance=Allowance(_SLOWDOWN, least, options.timeout / 3),
        virtual_sm=destination.virtual_sm,
    )
