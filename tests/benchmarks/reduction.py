"""Bury each shared miscompilation in 150 lines of unrelated code, and reduce it again.

    python tests/benchmarks/reduction.py [NAME ...]

Four fifths of the added lines go into the guilty kernel. Lines are counted without blank ones.
"""

import ast
import json
import random
import sys
import time
from pathlib import Path

import qdlab
from qdlab.hunt.reduction import count_lines

sys.path.append(str(Path(__file__).parents[1]))
from known import CASES


def chaff(draw, count, index):
    """About so many lines of well-defined work on a field of their own."""
    lines, names = [f"z0 = chaff[{index}] + 1"], ["z0"]
    while len(lines) < count:
        a, b, new = draw.choice(names), draw.choice(names), f"z{len(names)}"
        lines += draw.choice(
            [
                [f"{new} = ({a} * {draw.randint(2, 9)} + {b}) & 1023"],
                [f"{new} = {a} ^ ({b} >> 1)", f"if {new} > {b}:", f"    {new} -= {b}"],
                [f"{new} = 0", f"for _{new} in qd.static(range(2)):", f"    {new} += {a} & 7"],
                [f"{new} = qd.max({a}, {b})", f"qd.atomic_add(chaff_sum[None], {new})"],
            ]
        )
        names.append(new)
    return ast.parse("\n".join(lines)).body


def bury_python(source, kernel, draw):
    tree = ast.parse(source)
    function = next(node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == kernel)
    loops = [node for node in ast.walk(function) if isinstance(node, ast.For)]
    block = loops[0].body if loops else function.body
    added = chaff(draw, 120, 0)
    own = [*block[:-1], *block[-1:] * (not isinstance(block[-1], ast.Return))]
    places = sorted(draw.randint(0, len(added)) for _ in own)
    for place, statement in reversed(list(zip(places, own, strict=True))):
        added.insert(place, statement)
    block[: len(own)] = added
    other = ast.parse("@qd.kernel\ndef unrelated():\n    for k in range(1):\n        pass\nunrelated()").body
    other[0].body[0].body = chaff(draw, 24, "k")
    fields = ast.parse("chaff = qd.field(qd.i32, 4)\nchaff_sum = qd.field(qd.i32, ())").body
    at = tree.body.index(function)
    tree.body[at:at] = [*fields, *other]
    return ast.unparse(ast.fix_missing_locations(tree)) + "\n"


def bury_mlir(source, draw):
    lines = source.splitlines()
    start = next(at for at, line in enumerate(lines) if "func.func @main" in line) + 1
    added = ["%zm = memref.alloc() : memref<i32>", "%z0 = arith.constant 3 : i32"]
    for n in range(1, 119):
        added.append(f"%z{n} = arith.{draw.choice(['addi', 'xori', 'muli'])} %z{draw.randrange(n)}, %z{n - 1} : i32")
        added += [f"memref.store %z{n}, %zm[] : memref<i32>"] * (n % 4 == 0)
    return "\n".join([*lines[:start], *added, *lines[start:], ""])


def main():
    for folder, suffix in (("quadrants", ".py"), ("mlir", ".mlir")):
        for case in map(json.loads, (CASES / folder / "cases.jsonl").read_text().splitlines()):
            if case["verdict"] != "miscompiled" or (sys.argv[1:] and case["name"] not in sys.argv):
                continue
            source, draw = (CASES / folder / f"{case['name']}{suffix}").read_text(), random.Random(0)
            options = {"quadrants": case["release"]} if suffix == ".py" else {"passes": case["passes"]}
            start = time.perf_counter()
            kernel = qdlab.explore(source, **options).worst.name.partition(".")[0]
            once = time.perf_counter() - start
            buried = bury_python(source, kernel, draw) if suffix == ".py" else bury_mlir(source, draw)
            start = time.perf_counter()
            found = qdlab.reduce(buried, **options)
            seconds = time.perf_counter() - start
            if found.source is None:
                print(f"{case['name']}: {found.message}")
                continue
            own, left = count_lines(source), count_lines(found.source)
            print(
                f"{case['name']}: {count_lines(buried)} -> {left} lines, {left / own:.2f}x its own {own};"
                f" {seconds:.0f} s, {seconds / once:.0f}x one run; {found.trace.guilty.name}",
                flush=True,
            )
            print(found.source, file=sys.stderr)


if __name__ == "__main__":
    main()
