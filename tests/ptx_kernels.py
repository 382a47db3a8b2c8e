"""Small PTX kernels, and running one both checked and as native code."""

import numpy as np
from ptx_forms import HEADER

import qdlab
from qdlab.execute.virtual_gpu.processor import Processor
from qdlab.run.launch import Launch

FIRST_LINE = 10
"""That of a body, if nothing comes before the kernel."""


def kernel(body, before=""):
    """`%out` and `%data` point to the thread's own words, and `%own` to its word of `tile`. `%r0` is its result."""
    return f"""{HEADER}{before}.visible .entry k(.param .u64 out, .param .u64 data) {{
    .reg .b64 %out, %data, %d<9>; .reg .b32 %i, %own, %tile, %r<20>; .reg .f32 %f<9>; .reg .pred %p<9>;
    .shared .align 16 .b32 tile[64];
    ld.param.u64 %out, [out]; ld.param.u64 %data, [data]; mov.u32 %i, %tid.x; mov.u32 %r0, 0;
    mad.wide.u32 %out, %i, 4, %out; mad.wide.u32 %data, %i, 4, %data;
    mov.u32 %tile, tile; mad.lo.u32 %own, %i, 4, %tile;
    {body.strip()}
    st.global.b32 [%out], %r0;
}}"""


def checked(text, data=None, block=64, **options):
    out, data = np.zeros(block, np.int32), np.arange(block, dtype=np.int32) if data is None else data
    return qdlab.explore(text, args=[out, data], block=block, arch="cpu", **options), out


def both_ways(text, data=None, block=64, shared=0):
    """Gives what it leaves in `out`, once that is the same with the checks and without."""
    data = np.arange(block, dtype=np.int32) if data is None else data
    trace, out = checked(text, data.copy(), block, shared=shared)
    assert trace.verdict == "agrees", trace.message
    arrays = np.zeros_like(out), data.copy()
    launch = Launch("k", (1, 1, 1), (block, 1, 1), shared, [], [])
    Processor().load(text)["k"](launch, [each.ctypes.data.to_bytes(8, "little") for each in arrays])
    assert arrays[0].tolist() == out.tolist()
    return out.tolist()
