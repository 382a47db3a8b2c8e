"""Every form of PTX's arithmetic that qdlab executes, edge values for them, and a kernel that applies one to many."""

import itertools
import random
from typing import NamedTuple

import ml_dtypes
import numpy as np

from qdlab.run.launch import Launch, Link, Region

HEADER = ".version 8.7\n.target sm_89\n.address_size 64\n"
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
MODES = ("rn", "rz", "rm", "rp")
INTEGERS = ("u16", "s16", "u32", "s32", "u64", "s64")
_AMOUNTS = (0, 1, 7, 8, 15, 16, 31, 32, 33, 63, 64, 200, 256 + 3, 0xFFFFFFFF)
_REALS = (0, 1, 0.5, 1.5, 2.5, 3, 0.1, 1 / 3, 255.5, 448, 464, 65504, 65520, 2**31, 2**32, 2**63, 1e-7, 3e-5, np.inf)


class Form(NamedTuple):
    spelled: str
    result: str
    sources: tuple
    """Types; `amount` is a `.u32` that counts bits, and an integer is a constant."""

    @property
    def is_approximate(self):
        return "approx" in self.spelled or "full" in self.spelled


def width(kind):
    """Of the register that holds it."""
    if kind in ("pred", "amount", "tf32") or kind.endswith("x2"):
        return {"pred": 1, "e4m3x2": 16, "e5m2x2": 16}.get(kind, 32)
    return max(int(kind.lstrip("bfsu")), 16)


def _integer_forms():
    for t in INTEGERS:
        wide = f"{t[0]}{2 * int(t[1:])}"
        yield from ((f"{op}.{t}", t, t, t) for op in ("add", "sub", "mul.lo", "mul.hi", "div", "rem", "min", "max"))
        yield from ((f"{op}.{t}", t, t, t, t) for op in ("mad.lo", "mad.hi", "sad"))
        yield from ((f"{op}.{t}", t, t) for op in ("abs", "neg") if t[0] == "s")
        yield from [(f"mul.wide.{t}", wide, t, t), (f"mad.wide.{t}", wide, t, t, wide)] * (t[1:] != "64")
        yield f"shr.{t}", t, t, "amount"
        yield from ((f"setp.{how}.{t}", "pred", t, t) for how in ("eq", "ne", "lt", "le", "gt", "ge"))
        yield from [(f"bfe.{t}", t, t, "amount", "amount")] * (t[1:] != "16")
        yield from ((f"bfind{how}.{t}", "u32", t) for how in ("", ".shiftamt") if t[1:] != "16")
    for t in ("b16", "b32", "b64"):
        yield from ((f"{op}.{t}", t, t, t) for op in ("and", "or", "xor"))
        yield from [(f"not.{t}", t, t), (f"cnot.{t}", t, t), (f"selp.{t}", t, t, t, "pred")]
        yield from ((f"{op}.{t}", t, t, "amount") for op in ("shl", "shr"))
    for t in ("b32", "b64"):
        yield from [(f"popc.{t}", "u32", t), (f"clz.{t}", "u32", t), (f"brev.{t}", t, t)]
        yield f"bfi.{t}", t, t, t, "amount", "amount"
    for t, half in itertools.product(("u32", "s32"), ("lo", "hi")):
        yield from [(f"mul24.{half}.{t}", t, t, t), (f"mad24.{half}.{t}", t, t, t, t)]
        yield from ((f"dp2a.{half}.{t}.{other}", t, t, other, t) for other in ("u32", "s32"))
    yield from ((f"dp4a.{a}.{b}", a, a, b, a) for a, b in itertools.product(("u32", "s32"), repeat=2))
    yield from ((f"{op}.sat.s32", "s32", "s32", "s32") for op in ("add", "sub"))
    yield from ((f"{op}.hi.sat.s32", *["s32"] * 4) for op in ("mad", "mad24"))
    for mode in ("clamp", "wrap"):
        yield from ((f"shf.{way}.{mode}.b32", "b32", "b32", "b32", "amount") for way in "lr")
        yield from ((f"szext.{mode}.{t}", t, t, "amount") for t in ("u32", "s32"))
        yield f"bmsk.{mode}.b32", "b32", "amount", "amount"
    yield from ((f"prmt.b32{mode}", *["b32"] * 4) for mode in ("", ".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16"))
    yield from (("lop3.b32", "b32", "b32", "b32", "b32", table) for table in (0x80, 0xFE, 0x1A, 0x96))
    yield from (("fns.b32", "b32", "b32", base, offset) for base in (0, 5, 31) for offset in (0, 1, 3, -1, -2))
    yield from ((f"setp.{how}.u32", "pred", "u32", "u32") for how in ("lo", "ls", "hi", "hs"))
    yield from ((f"setp.lt.{how}.s32", "pred", "s32", "s32", "pred") for how in ("and", "or", "xor"))
    yield from ((f"set.lt.{t}.s32", t, "s32", "s32") for t in ("u32", "f32"))
    yield from ((f"slct.b32.{t}", "b32", "b32", "b32", t) for t in ("s32", "f32"))
    yield from ((f"{op}.pred", "pred", "pred", "pred") for op in ("and", "or", "xor"))


def _float_forms():
    for t, ftz in (("f32", ""), ("f32", ".ftz"), ("f64", "")):
        for mode in MODES:
            yield from ((f"{op}.{mode}{ftz}.{t}", t, t, t) for op in ("add", "sub", "mul", "div"))
            yield from ((f"{op}.{mode}{ftz}.{t}", t, t) for op in ("sqrt", "rcp"))
            yield f"fma.{mode}{ftz}.{t}", t, t, t, t
        yield from ((f"{op}{ftz}.{t}", t, t, t) for op in ("min", "max"))
        yield from ((f"{op}{ftz}.{t}", t, t) for op in ("abs", "neg"))
        for how in ("eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"):
            yield f"setp.{how}{ftz}.{t}", "pred", t, t
    for t in ("f32", "f64"):
        yield f"copysign.{t}", t, t, t
        for how in ("finite", "infinite", "number", "notanumber", "normal", "subnormal"):
            yield f"testp.{how}.{t}", "pred", t
    yield from ((f"{op}.rn.sat.f32", "f32", "f32", "f32") for op in ("add", "mul"))
    yield from ((f"{op}.{how}.f32", "f32", "f32", "f32") for op in ("min", "max") for how in ("NaN", "xorsign.abs"))
    for t in ("f16", "f16x2"):
        yield from ((f"{op}.rn{how}.{t}", t, t, t) for op in ("add", "sub", "mul") for how in ("", ".ftz", ".sat"))
        yield f"set.lt.{t}.{t}", t, t, t
    for t in ("f16", "f16x2", "bf16", "bf16x2"):
        yield from ((f"fma.rn{how}.{t}", t, t, t, t) for how in ("", ".relu"))
        yield from ((f"{op}{how}.{t}", t, t, t) for op in ("min", "max") for how in ("", ".NaN"))
        yield from ((f"{op}.{t}", t, t) for op in ("abs", "neg"))
    yield from ((f"setp.{how}.f16", "pred", "f16", "f16") for how in ("lt", "geu", "nan"))
    for ftz in ("", ".ftz"):
        yield from (
            (f"{op}.approx{ftz}.f32", "f32", "f32") for op in ("rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2")
        )
        yield from ((f"div.{how}{ftz}.f32", "f32", "f32", "f32") for how in ("approx", "full"))
    yield from (
        (f"{op}.approx.{t}", t, t) for op, t in (("tanh", "f32"), ("tanh", "f16"), ("ex2", "f16"), ("rsqrt", "f64"))
    )
    yield from ((f"{op}.approx.ftz.f64", "f64", "f64") for op in ("rcp", "rsqrt"))


def _conversion_forms():
    whole = (*INTEGERS, "u8", "s8")
    for to, of in itertools.permutations(whole, 2):
        yield f"cvt.{to}.{of}", to, of
        can_overflow = int(to[1:]) < int(of[1:]) or (to[0] != of[0] and (of[0] == "s" or to[1:] == of[1:]))
        yield from [(f"cvt.sat.{to}.{of}", to, of)] * can_overflow
    for t, real, mode in itertools.product(whole, ("f16", "f32", "f64"), MODES):
        yield from [(f"cvt.{mode}.{real}.{t}", real, t), (f"cvt.{mode}i.{t}.{real}", t, real)]
    for mode in MODES:
        yield from ((f"cvt.{mode}i.{t}.{t}", t, t) for t in ("f16", "f32", "f64"))
        yield from ((f"cvt.{mode}.{to}.{of}", to, of) for to, of in (("f16", "f32"), ("f16", "f64"), ("f32", "f64")))
        yield from [(f"cvt.{mode}i.ftz.s32.f32", "s32", "f32"), (f"cvt.{mode}.ftz.f32.f64", "f32", "f64")]
    yield from (
        (f"cvt.{to}.{of}", to, of) for to, of in (("f32", "f16"), ("f64", "f16"), ("f64", "f32"), ("f32", "bf16"))
    )
    yield from [
        ("cvt.sat.f32.f32", "f32", "f32"),
        ("cvt.ftz.f64.f32", "f64", "f32"),
        ("cvt.rna.tf32.f32", "tf32", "f32"),
    ]
    for t, mode, how in itertools.product(("f16", "bf16"), ("rn", "rz"), ("", ".relu", ".satfinite")):
        yield f"cvt.{mode}{how}.{t}x2.f32", f"{t}x2", "f32", "f32"
        yield from [(f"cvt.{mode}{how}.{t}.f32", t, "f32")] * bool(how or t == "bf16")
    for t in ("e4m3x2", "e5m2x2"):
        yield from ((f"cvt.rn.satfinite{how}.{t}.f32", t, "f32", "f32") for how in ("", ".relu"))
        yield from [(f"cvt.rn.satfinite.{t}.f16x2", t, "f16x2"), (f"cvt.rn.f16x2.{t}", "f16x2", t)]
    yield from ((f"cvt.pack.sat.{t}.s32", "b32", "s32", "s32") for t in ("u16", "s16"))
    yield from ((f"cvt.pack.sat.{t}.s32.b32", "b32", "s32", "s32", "b32") for t in ("u8", "s8", "u4", "s4", "u2", "s2"))


FORMS = [
    Form(spelled, result, tuple(sources))
    for spelled, result, *sources in itertools.chain(_integer_forms(), _float_forms(), _conversion_forms())
]


def edges(kind):
    """As bits."""
    bits = width(kind)
    if kind in FLOATS:
        info = ml_dtypes.finfo(FLOATS[kind])
        special = (info.max, info.tiny, info.smallest_subnormal, float(info.tiny) * 0.75, 1 + float(info.eps), np.nan)
        with np.errstate(over="ignore"):
            sizes = np.array([*_REALS, *map(float, special)]).astype(FLOATS[kind]).view(f"u{bits // 8}").tolist()
        return sizes + [each ^ 1 << (bits - 1) for each in sizes]
    if kind in ("f16x2", "bf16x2"):
        halves = edges(kind[:-2])
        return [low | high << 16 for low, high in zip(halves, halves[7:] + halves[:7], strict=True)]
    if kind in ("pred", "amount"):
        return [0, 1] if kind == "pred" else list(_AMOUNTS)
    top = 1 << (bits - 1)
    patterns = (
        0x0123456789ABCDEF,
        0xF0E1D2C3B4A59687,
        0x7E7F7C7B7E7F7C7B,
        (1 << 24) + 1,
        (1 << 53) + 1,
        0x800000,
        2049,
    )
    return list(
        {each % (2 * top): 0 for each in (0, 1, 2, 7, -1, -2, -7, 127, 128, 300, top, top - 1, top + 1, *patterns)}
    )


def operands(form, most):
    """A seeded sample of the combinations of edge values, one to a row."""
    columns = [edges(each) if isinstance(each, str) else [each % (1 << 32)] for each in form.sources]
    rng = random.Random(form.spelled)
    if np.prod([len(each) for each in columns]) <= most:
        return list(itertools.product(*columns))
    return [tuple(map(rng.choice, columns)) for _ in range(most)]


def applied(form, fetch, put):
    """Statements. `fetch` and `put` give those that fill a register, by its number, and that store one."""
    lines, names = [], []
    for at, kind in enumerate((form.result, *form.sources)):
        if isinstance(kind, int):
            names.append(str(kind))
            continue
        names.append(f"%v{at}")
        lines.append(f".reg .{'pred' if kind == 'pred' else f'b{width(kind)}'} %v{at};")
        if at:
            narrowed = {1: f"setp.ne.u64 %v{at}, %w, 0;", 64: f"mov.b64 %v{at}, %w;"}
            lines += [fetch(at - 1), narrowed.get(width(kind), f"cvt.u{width(kind)}.u64 %v{at}, %w;")]
    widened = {1: "selp.u64 %w, 1, 0, %v0;", 64: "mov.b64 %w, %v0;"}
    lines += [
        f"{form.spelled} {', '.join(names)};",
        widened.get(width(form.result), f"cvt.u64.u{width(form.result)} %w, %v0;"),
    ]
    return "\n".join(["{", ".reg .b64 %w;", *lines, put, "}"])


def kernel(name, form):
    """Thread `i` of the grid takes words `5i + 1` and on for operands, and leaves its result in word `5i`."""
    body = applied(form, lambda at: f"ld.global.b64 %w, [%row+{8 * at + 8}];", "st.global.b64 [%row], %w;")
    return f""".visible .entry {name}(.param .u64 rows) {{
        .reg .b64 %row; .reg .b32 %i;
        ld.param.u64 %row, [rows]; mov.u32 %i, %ctaid.x; mad.wide.u32 %row, %i, 40, %row;
        {body}
    }}\n"""


def launch(name, rows):
    table = np.zeros((len(rows), 5), np.uint64)
    table[:, 1 : 1 + len(rows[0])] = np.array(rows, np.uint64)
    return Launch(
        name, (len(rows), 1, 1), (1, 1, 1), 0, [Region(bytes(8), (Link(0, 0, 0),))], [Region(table.tobytes())]
    )


def results(data):
    return np.frombuffer(data, np.uint64)[::5].tolist()


def emulated(forms, most):
    """For each form, its operands and the virtual GPU's results."""
    from qdlab.execute.virtual_gpu.processor import Processor

    kernels = Processor().load(HEADER + "".join(kernel(f"k{at}", form) for at, form in enumerate(forms)))
    for at, form in enumerate(forms):
        asked = launch(f"k{at}", rows := operands(form, most))
        table = np.frombuffer(asked.buffers[0].data, np.uint8).copy()
        kernels[asked.kernel](asked, [table.ctypes.data.to_bytes(8, "little")])
        yield form, rows, results(table)


def numbers(kind, bits):
    """The floats in a result, or None if it is an integer."""
    element = {"tf32": "f32", "e4m3x2": "e4m3", "e5m2x2": "e5m2"}.get(kind, kind.removesuffix("x2"))
    dtype = (FLOATS | {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}).get(element)
    with np.errstate(invalid="ignore"):
        return dtype and np.array([bits], f"u{width(kind) // 8}").view(dtype).astype(float)


def are_same(form, operands, first, second):
    """The bits of a NaN are open, and so is a quotient by zero. An approximation has its documented error."""
    if first == second or (form.spelled[:3] in ("div", "rem") and form.result[0] != "f" and operands[1] == 0):
        return True
    a, b = numbers(form.result, first), numbers(form.result, second)
    if a is None:
        return False
    if not form.is_approximate:
        return bool((((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b))).all())
    x = abs(numbers(form.sources[0], operands[0])[0])
    if form.spelled[:3] in ("sin", "cos"):
        return bool(x > 100 or np.allclose(a, b, 0, 2**-20.5 * max(x, 1), equal_nan=True))
    relative = (
        2**-9 if "tanh" in form.spelled or form.result == "f16" else 2**-19 if "ftz.f64" in form.spelled else 2**-21
    )
    absolute = 2**-22 if "lg2" in form.spelled else float(ml_dtypes.finfo(FLOATS[form.result]).smallest_subnormal)
    return np.allclose(a, b, relative, absolute, equal_nan=True)
