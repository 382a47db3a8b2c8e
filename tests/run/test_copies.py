"""An asynchronous copy may land at any time until it is waited for."""

import numpy as np
import pytest

import qdlab

TWO_COPIES = """
.version 8.0
.target sm_80
.address_size 64
.visible .entry k(.param .u64 x) {
    .shared .align 4 .b8 slot[4];
    .reg .b64 %p;
    .reg .b32 %v;
    ld.param.u64 %p, [x];
    cp.async.ca.shared.global [slot], [%p], 4;
    cp.async.commit_group;
    cp.async.ca.shared.global [slot], [%p+4], 4;
    cp.async.commit_group;
    cp.async.wait_group PENDING;
    ld.shared.b32 %v, [slot];
    st.global.b32 [%p+8], %v;
    cp.async.wait_group 0;
    ret;
}
"""


@pytest.mark.parametrize(("pending", "verdict"), [(0, "agrees"), (1, "user-error")])
def test_a_target_is_undefined_until_its_last_copy_is_complete(tmp_path, pending, verdict):
    (path := tmp_path / "k.ptx").write_text(TWO_COPIES.replace("PENDING", str(pending)))
    trace = qdlab.explore(path, args=[np.array([5, 6, 0], np.int32)], arch="cpu")
    assert trace.verdict == verdict, trace.message
    assert ("cp.async" in trace.message) == bool(pending)
