"""A launch as data, against the PTX's own `.param` list."""

import ctypes

import pytest

from qdlab.run.cuda import cuda_errors, ptx, ptx_text
from qdlab.run.cuda.device import Gpu
from qdlab.run.launch import Link, Parameters, Region, Unfit, require_fit


def test_parameters_are_read_from_the_ptx():
    kinds = "i1, i8, half, i32, ptr addrspace(1), double, { i8, i64 }, <3 x float>"
    text = f'define ptx_kernel void @k({kinds}) "nvvm.maxntid"="8,4" {{ ret void }}\n'
    found = ptx_text.entries(
        ptx.compile_module(text + "define ptx_kernel void @none() { ret void }") + "// .entry x() {"
    )
    assert found == {"k": ((1, 1, 2, 4, 8, 8, 16, 16), 32), "none": ((), None)}


@pytest.mark.parametrize("declared", [(8, 8), (8,), None])
def test_what_the_ptx_does_not_declare_is_never_launched(declared):
    require_fit("k", [8, 4], (8, 4))
    with pytest.raises(Unfit):
        require_fit("k", [8, 4], declared)


def test_the_table_points_to_each_parameter():
    elsewhere = ctypes.create_string_buffer(b"xyz")
    parameters = Parameters([b"a", bytes(range(24)), ctypes.addressof(elsewhere), b"bc"])
    table = (ctypes.c_void_p * 4).from_address(parameters.address)
    assert list(map(ctypes.string_at, table, (1, 24, 3, 2))) == [b"a", bytes(range(24)), b"xyz", b"bc"]


def test_links_survive_a_move():
    region, addresses = Region(bytes(range(33)), (Link(8, 0, 16), Link(24, 1, 0))), [9 << 40, 5 << 40]
    assert Region.found(region.placed(addresses), addresses, [16, 4]).links == region.links
    assert Region.found(region.placed(addresses), addresses, [15, 4]).links == region.links[1:]


@pytest.mark.parametrize(
    ("version", "driver", "is_too_old"),
    [
        ("8.0", (12, 0), False),
        ("8.5", (12, 4), True),
        ("8.7", (12, 7), True),
        ("8.7", (12, 8), False),
        ("9.0", (12, 9), True),
    ],
)
def test_each_ptx_version_needs_its_driver(version, driver, is_too_old):
    assert bool(cuda_errors.obstacle(f".version {version}\n.target sm_80\n", Gpu("card", 90, driver))) == is_too_old
