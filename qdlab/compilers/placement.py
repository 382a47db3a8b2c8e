"""Which GPU a module's PTX is made for."""

from qdlab.options import SMS, Options
from qdlab.run import device, ptx


def sm_for(options: Options) -> int:
    """A driver compiles PTX for any GPU at least as new as its target."""
    gpu = None if options.sm or options.arch == "cpu" else device.here()
    return options.sm or (max((sm for sm in SMS if sm <= gpu.sm), default=SMS[0]) if gpu else ptx.DEFAULT_SM)
